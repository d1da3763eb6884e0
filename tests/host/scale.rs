//! threads, held, churn and ceiling on this machine, through io_uring.

use crate::common::*;
use rustix::process::Signal;
use std::process::Stdio;

const HERE: &str = "-d io_uring -q --modes plain --rounds 1";

fn chart(dir: &Scratch, run: &str) -> String {
    dir.mrbench(&format!("report {run} -o chart.svg")).exits(0);
    dir.read("chart.svg")
}

#[test]
fn threads_share_a_buffer() {
    let dir = Scratch::new();
    dir.mrbench(&format!("threads {HERE} -s 33M --threads 3,1 -n 2 -o warm"))
        .exits(0)
        .prints("GiB/s")
        .prints("(1.00×)");
    assert_eq!(dir.rows("warm", "status=ok threads=3").len(), 4);
    let json = dir
        .mrbench(&format!(
            "threads {HERE} -s 1M --threads 1 -n 1 --format json"
        ))
        .json();
    assert_eq!(
        json["runs"][0]["findings"]["speed_ups"][0]["over_one_thread"],
        1.0
    );
    assert!(chart(&dir, "warm").contains(">threads</text>"));
    dir.mrbench(&format!(
        "threads {HERE} -s 80M --threads 1 --chunk 4K --cold -n 1 -o cold"
    ))
    .exits(0);
    assert_eq!(dir.rows("cold", "status=ok").len(), 3);
    dir.expect("cold", "", "ok", "--cold; --chunk 4KiB");
    dir.mrbench(&format!("threads {HERE} -s 4K --threads 2"))
        .exits(2)
        .prints("smaller --chunk");
    dir.mrbench(&format!("threads {HERE} -s 60T"))
        .exits(2)
        .says("does not fit");
}

#[test]
fn one_table_compares_chunks_and_what_a_bystander_waits() {
    let dir = Scratch::new();
    let done = dir
        .mrbench(&format!(
            "threads {HERE} -s 64M --threads 1 --chunk 1M,64M -n 1 -o run"
        ))
        .exits(0);
    let table = done.out.split_once("worst wait\n").unwrap().1;
    assert!(
        table.lines().count() == 2 && table.contains("1MiB") && table.contains("64MiB"),
        "{table}"
    );
    for regions in [1, 64] {
        assert!(dir.median("run", &format!("op=bystander held={regions} gib_per_s=")) > 0.0);
    }
    dir.mark_quiet("run");
    dir.copy_run(&dir.path("run"), "stalled", |row| {
        if row["op"] == "bystander" {
            scale(row, EVERY_CALL, 99.0)
        }
    });
    dir.mrbench("compare run stalled").exits(0);
}

#[test]
fn a_signal_to_the_measuring_process_alone_leaves_the_run_incomplete() {
    let dir = Scratch::new();
    let mut command = dir.mrbench_command(&format!("churn {HERE} --duration 60 -o run"));
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let worker = wait_for("a worker", || child_of(child.id()));
    wait_for("its calls", || cpu_ticks(worker).filter(|&ticks| ticks > 5));
    signal(worker, Signal::TERM);
    assert_eq!(child.wait().unwrap().code(), Some(1));
    dir.expect("run", "", "failed", "a signal stopped");
    assert_eq!(dir.environment("run")["complete"], "false");
}

#[test]
fn held_regions_are_counted() {
    let dir = Scratch::new();
    dir.mrbench(&format!("held {HERE} --held 0,10,300 -o run"))
        .exits(0);
    assert_eq!(dir.rows("run", "status=ok held=300").len(), 4);
    assert!(chart(&dir, "run").contains("regions held"));
    dir.mrbench(&format!("held {HERE} --held-size 60T"))
        .exits(2)
        .says("lower --held");
}

#[test]
fn churn_has_windows_and_ends() {
    let dir = Scratch::new();
    dir.mrbench(&format!("churn {HERE} -n 2000 -o count"))
        .exits(0)
        .prints("reg drift")
        .prints("pinned growth");
    assert_eq!(dir.rows("count", "samples=2000").len(), 2);
    assert_eq!(dir.rows("count", "samples=100").len(), 4);
    let timeline = dir.table("count/timeline.csv");
    assert_eq!(timeline.len(), 21);
    assert_eq!(
        number(&timeline[1], "reg_median_ns"),
        dir.median("count", "op=reg-early")
    );
    assert_eq!(
        number(&timeline[20], "dereg_median_ns"),
        dir.median("count", "op=dereg-late")
    );
    assert!(timeline.iter().all(|window| window["pinned_bytes"] == "0"));
    assert!(chart(&dir, "count").contains("time elapsed"));
    let started = std::time::Instant::now();
    dir.mrbench(&format!("churn {HERE} --duration 100ms -o time"))
        .exits(0);
    // A busy host can take the last windows away, but cannot end the run sooner.
    assert!(started.elapsed().as_millis() >= 100);
    assert!((2..=21).contains(&dir.table("time/timeline.csv").len()));
}

#[test]
fn a_crash_in_a_long_churn_keeps_the_windows_so_far() {
    let dir = Scratch::new();
    let mut command = dir.mrbench_command(&format!("churn {HERE} --duration 8 -o run"));
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let worker = wait_for("a worker", || child_of(child.id()));
    let writes = || {
        std::fs::read_to_string(format!("/proc/{worker}/io"))
            .ok()?
            .lines()
            .find_map(|line| line.strip_prefix("wchar: ")?.parse::<u64>().ok())
    };
    wait_for("a checkpoint", || writes().filter(|&bytes| bytes > 1000));
    signal(worker, Signal::KILL);
    assert_eq!(child.wait().unwrap().code(), Some(1));
    dir.expect("run", "", "failed", "SIGKILL");
    assert!(dir.table("run/timeline.csv").len() >= 2);
}

#[test]
fn the_ceiling_stops_at_the_size_asked_for() {
    let dir = Scratch::new();
    dir.mrbench(&format!("ceiling {HERE} -s 5M --chunk 2M -o run"))
        .exits(0)
        .prints("the size asked for");
    assert_eq!(dir.rows("run", "size_bytes=5242880 status=ok").len(), 2);
    assert_eq!(dir.rows("run", "op=total")[0]["held"], "3");
    dir.mrbench("ceiling -s 1M,2M").exits(2).says("one size");
}

#[test]
fn io_uring_times_the_phases_that_it_has() {
    let dir = Scratch::new();
    let ops = |run| {
        dir.rows(run, "status=ok")
            .iter()
            .map(|row| row["op"].clone())
            .collect::<Vec<_>>()
            .join(" ")
    };
    dir.mrbench("remap -d io_uring --modes plain -s 64K --rounds 1 -o remap")
        .exits(0)
        .prints("no data was checked");
    assert_eq!(ops("remap"), "map fill reg dereg dontneed unmap total");
    dir.mrbench("reopen -d io_uring --modes plain --rounds 1 -n 3 -o reopen")
        .exits(0);
    assert_eq!(ops("reopen"), "open reg dereg close total");
    for command in ["pingpong --loopback", "first-access", "remap --reuse"] {
        dir.mrbench(&format!("{command} -d io_uring"))
            .exits(2)
            .says("has no queue pairs");
    }
    dir.mrbench("pingpong -o -c")
        .exits(2)
        .says("contiguous+odp");
}

#[test]
fn threads_touch_the_last_page_of_an_unaligned_buffer() {
    let dir = Scratch::new();
    let line = "threads -d io_uring --unaligned --offset 100 --modes contiguous -s 8M -n 1 -o run";
    dir.mrbench(line).exits(0);
    dir.expect("run", "huge_percent=100", "ok", "--unaligned");
}
