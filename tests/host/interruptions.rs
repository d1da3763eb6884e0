//! Signals, crashes, and two runs that want one folder.

use crate::common::*;
use rustix::process::Signal;
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::time::Duration;

fn start_long_run(dir: &Scratch) -> Child {
    let mut command = dir
        .mrbench_command("-d io_uring -q --modes plain -s 1..64K -n 20000 --rounds 10000 -o run");
    let child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_for("a row", || {
        std::fs::read_to_string(dir.path("run/summary.csv"))
            .ok()
            .filter(|text| text.contains(",ok,"))
    });
    child
}

#[test]
fn a_signal_leaves_a_readable_incomplete_run_and_no_worker() {
    for (sent, code) in [
        (Signal::INT, Some(130)),
        (Signal::TERM, Some(143)),
        (Signal::KILL, None),
    ] {
        let dir = Scratch::new();
        let mut child = start_long_run(&dir);
        let worker = wait_for("a worker", || child_of(child.id()));
        signal(child.id(), sent);
        assert_eq!(child.wait().unwrap().code(), code);
        wait_for("the worker to end", || {
            running_parent(worker).is_none().then_some(())
        });
        dir.expect("run", "", "ok", "");
        assert!(!dir.table("run/samples.csv").is_empty());
        assert_eq!(dir.environment("run")["complete"], "false");
    }
}

#[test]
fn a_crashed_round_fails_one_case_and_the_run_goes_on() {
    let dir = Scratch::new();
    let line = "-d io_uring -q --modes plain --no-copy -s 1..16 -n 200000 --rounds 1 -o run";
    let mut command = dir.mrbench_command(line);
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    signal(wait_for("a worker", || child_of(child.id())), Signal::KILL);
    assert_eq!(child.wait().unwrap().code(), Some(1));
    let failed = dir.rows("run", "status=failed");
    assert_eq!(failed.len(), 2, "the reg and dereg of one case");
    dir.expect(
        "run",
        &format!("size_bytes={}", failed[0]["size_bytes"]),
        "failed",
        "SIGKILL",
    );
    assert_eq!(dir.rows("run", "status=ok samples=200000").len(), 8);
    assert_eq!(dir.environment("run")["complete"], "false");
}

#[test]
fn a_signal_at_any_moment_leaves_every_finished_round() {
    let mut random = fastrand::Rng::with_seed(1);
    let commands = [
        "sweep -s 1..64K",
        "held --held 50",
        "churn -n 100",
        "threads -s 1M",
        "ceiling -s 1M",
    ];
    for (command, attempt) in commands.into_iter().cycle().zip(0..20) {
        let dir = Scratch::new();
        let line = format!("{command} -q -d io_uring --modes plain --rounds 10000 -o run");
        let mut command = dir.mrbench_command(&line);
        let mut child = command
            .process_group(0)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        std::thread::sleep(Duration::from_micros(1 << random.u32(10..20)));
        signal(child.id(), [Signal::KILL, Signal::TERM][attempt % 2]);
        assert!(!child.wait().unwrap().success());
        wait_for("the workers to end", || {
            (!group_is_running(child.id())).then_some(())
        });
        if !dir.path("run/summary.csv").exists() {
            continue;
        }
        assert_eq!(dir.environment("run")["complete"], "false");
        let samples = std::fs::read_to_string(dir.path("run/placement.csv")).unwrap_or_default();
        let begun = samples
            .lines()
            .filter_map(|line| line.split(',').nth(6)?.parse().ok())
            .fold(0.0, f64::max);
        if begun > 1.0 {
            assert!(
                dir.rows("run", "")
                    .iter()
                    .all(|row| row["op"] == "first-pile" || number(row, "rounds") >= begun - 1.0),
                "{line}"
            );
            dir.mrbench("report run -o run.html").exits(0);
        }
    }
}

#[test]
fn a_folder_that_is_being_written_is_refused_even_with_force() {
    let dir = Scratch::new();
    let mut first = start_long_run(&dir);
    let second = "-q -d io_uring -s 3 --rounds 1 -o run";
    let refusals = [second.to_owned(), format!("{second} --force")].map(|line| dir.mrbench(&line));
    signal(first.id(), Signal::KILL);
    first.wait().unwrap();
    let [plain, forced] = refusals;
    plain.exits(2).says("already holds a run");
    forced.exits(2).says("still writing");
    assert!(!dir.read("run/samples.csv").contains("plain,3,"));
    dir.mrbench(&format!("{second} --force")).exits(0);
}
