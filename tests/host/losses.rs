//! Ways in which a result, or a file of the user's, could be lost.

use crate::common::*;
use std::process::Stdio;

const QUICK: &str = "-d io_uring -q --modes plain --rounds 1 -n 3";

#[test]
fn the_users_files_stay_even_if_a_run_could_have_their_names() {
    let dir = Scratch::with_released_runs();
    let mine = [
        ("run/timeline.csv", dir.read("churn/timeline.csv")),
        ("run/profile.csv", "name,age\n".into()),
        ("run/chart.svg", "<svg/>".into()),
    ];
    mine.iter().for_each(|(name, text)| dir.write(name, text));
    for force in ["", "--force", "--force"] {
        dir.mrbench(&format!("{QUICK} -s 4K -o run {force}"))
            .exits(0);
    }
    dir.mrbench("report run -o run.html").exits(0);
    dir.mrbench(&format!("churn {QUICK} -o run --force"))
        .exits(2)
        .says("run/timeline.csv is in the way");
    dir.mrbench(&format!("explain {QUICK} -o run --force"))
        .exits(2)
        .says("run/profile.csv is in the way");
    let mut bench = dir.cargo_bench("run", "");
    Done::of(bench.envs([("MRBENCH_FORCE", "1"), ("MRBENCH_DEVICE", "io_uring")]))
        .exits(2)
        .says("run/chart.svg is in the way");
    assert!(mine.iter().all(|(name, text)| dir.read(name) == *text));

    dir.write("other/summary.csv", "size_bytes,mode,mean_ns\n1,plain,5\n");
    dir.mrbench(&format!("{QUICK} -s 4K -o other --force"))
        .exits(2)
        .says("move that file");
}

#[test]
fn force_removes_all_that_the_earlier_run_wrote() {
    let dir = Scratch::new();
    dir.mrbench(&format!("churn {QUICK} -o run")).exits(0);
    dir.mrbench(&format!("{QUICK} -s 4K -o run --force"))
        .exits(0);
    assert_eq!(std::fs::read_dir(dir.path("run")).unwrap().count(), 5);
    assert!(!dir.read("run/samples.csv").contains("churn"));
}

#[test]
fn a_run_is_replaced_only_once_the_new_one_has_a_figure() {
    let dir = Scratch::new();
    dir.mrbench(&format!("{QUICK} -s 4K -o run")).exits(0);
    let files =
        || ["summary", "samples", "environment"].map(|name| dir.read(&format!("run/{name}.csv")));
    let before = files();
    for nothing in ["--modes file --path ./typo -s 4K", "-s 64T", "--modes odp"] {
        let done = dir
            .mrbench(&format!(
                "-d io_uring {nothing} -o run --force --format json"
            ))
            .exits(2);
        assert_eq!(
            done.says("the earlier run is kept").json()["runs"][0]["folder"],
            ""
        );
        assert_eq!(files(), before);
    }
    // Whichever comes first, the case that failed is stored with the one that did not.
    for seed in 1..=4 {
        dir.mrbench(&format!(
            "{QUICK} -s 8K,64T --no-copy --no-natural --seed {seed} -o run --force"
        ))
        .exits(1);
        assert_eq!(dir.rows("run", "status=failed").len(), 2);
        assert_eq!(dir.table("run/samples.csv").len(), 6);
    }

    let ab = "ab -q -d io_uring -s 4K --rounds 4 -n 3 --modes plain -o sides --force --a ''";
    dir.mrbench(&format!("{ab} --b ''"));
    dir.mrbench(&format!("{ab} --b '--modes odp'"))
        .exits(2)
        .says("a side was not saved");
}

#[test]
fn a_run_whose_folder_is_removed_never_writes_into_the_next_one() {
    let dir = Scratch::new();
    let mut command = dir.mrbench_command("churn -d io_uring --modes plain --duration 1h -o run");
    let first = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let worker = wait_for("a worker", || child_of(first.id()));
    wait_for("some calls", || {
        (cpu_ticks(worker) > Some(10)).then_some(())
    });
    std::fs::remove_dir_all(dir.path("run")).unwrap();
    dir.mrbench(&format!("{QUICK} -s 4K -o run")).exits(0);
    signal(first.id(), rustix::process::Signal::TERM);

    let first = Done::from(first.wait_with_output().unwrap());
    assert!(
        !first
            .says("the folder was removed")
            .prints("reg drift")
            .err
            .contains("saved")
    );
    assert!(
        !dir.read("run/samples.csv").contains("churn") && !dir.path("run/timeline.csv").exists()
    );
    assert_eq!(dir.environment("run")["complete"], "true");
}

#[test]
fn a_page_that_cannot_be_written_whole_leaves_the_earlier_one() {
    let dir = Scratch::with_released_runs();
    for command in ["report sweep-a", "history kernels"] {
        dir.write("pages/page.html", "good");
        let line = format!("trap '' XFSZ; ulimit -f 1; exec \"$0\" {command} -o pages/page.html");
        Done::of(dir.command("sh").args(["-c", &line, MRBENCH]))
            .exits(2)
            .says("cannot write");
        assert_eq!(dir.read("pages/page.html"), "good");
        assert_eq!(std::fs::read_dir(dir.path("pages")).unwrap().count(), 1);
    }
}

#[test]
fn a_run_never_hides_the_runs_below_it() {
    let dir = Scratch::new();
    let as_rank = |rank: u32, flags: &str| {
        let mut command = dir.mrbench_command(&format!("{QUICK} -s 4K -o job {flags}"));
        Done::of(command.env("PALS_RANKID", rank.to_string()))
    };
    dir.mrbench(&format!("{QUICK} -s 4K -o job")).exits(0);
    as_rank(0, "").exits(2).says("job already holds a run");
    (0..3).for_each(|rank| drop(as_rank(rank, "--force").exits(0)));
    assert!(!dir.path("job/summary.csv").exists());
    dir.mrbench("fleet job").prints("of 3 runs");

    dir.mrbench(&format!("{QUICK} -s 4K -o job")).exits(0);
    dir.mrbench("fleet job").prints("of 4 runs");
    dir.mrbench("compare job job")
        .says("to read a run inside it");
}

#[test]
fn a_stuck_case_fails_and_a_long_one_does_not() {
    let dir = Scratch::new();
    dir.build_interposer();
    let mut command = dir.mrbench_command(&format!(
        "{QUICK} -s 8K,16K,32K --no-copy --stuck-after 2 -o run"
    ));
    command
        .env("LD_PRELOAD", dir.path("interpose.so"))
        .env("HANG_AT", "16384");
    Done::of(&mut command).exits(1).says("--stuck-after");
    dir.expect(
        "run",
        "size_bytes=16384",
        "failed",
        "made no progress for 2s",
    );
    assert_eq!(dir.rows("run", "status=ok").len(), 4);

    dir.mrbench("reopen -d io_uring --modes plain --rounds 1 -n 1 --pause 1.5 --stuck-after 2")
        .exits(0);
}

#[test]
fn samples_that_are_cut_short_or_damaged_are_named() {
    let dir = Scratch::with_released_runs();
    let samples = dir.read("sweep-a/samples.csv");
    dir.write("cut/summary.csv", dir.read("sweep-a/summary.csv"));
    for length in [samples.len() / 2, 0] {
        dir.write("cut/samples.csv", &samples[..length]);
        dir.mrbench("report cut")
            .exits(0)
            .says("cut/samples.csv is cut short");
    }
    for start in ["", &samples] {
        dir.write("cut/samples.csv", start);
        let file = std::fs::File::options()
            .write(true)
            .open(dir.path("cut/samples.csv"));
        file.unwrap().set_len(1 << 30).unwrap();
        let line = "ulimit -v 200000; exec \"$0\" report cut";
        Done::of(dir.command("sh").args(["-c", line, MRBENCH]))
            .exits(2)
            .says("the file is damaged");
    }
}

#[test]
fn a_long_file_is_read_whole_and_its_errors_have_the_right_line() {
    let dir = Scratch::new();
    dir.mrbench("-d io_uring -q --modes plain --no-copy -s 1 --rounds 2 -n 40000 --raw -o run")
        .exits(0);
    let samples = dir.read("run/samples.csv");
    assert!(samples.len() > 5 << 20);
    assert_eq!(
        dir.mrbench("report run").exits(0).err,
        "wrote report.html\n"
    );
    dir.write(
        "run/samples.csv",
        samples + "sweep,plain,1,0,1,0,reg,2,soon,1\n",
    );
    dir.mrbench("report run")
        .exits(2)
        .says("line 160002: ns 'soon'");
}

#[test]
fn the_loader_finds_the_real_verbs_when_libibverbs_is_linked_too() {
    let dir = Scratch::new();
    let main = "int main(void) { ibv_get_device_list(NULL); return real_get_device_list == ibv_get_device_list; }";
    let loader = include_str!("../../src/device/backends/verbs/loader.c");
    // Without optimisation, a function that finds itself overflows its stack and does not spin.
    dir.build_program(
        "linked",
        &format!("{loader}\n{main}"),
        "-Wl,--no-as-needed -libverbs -ldl -lpthread",
    );
    Done::of(&mut dir.command(dir.path("linked"))).exits(0);
}

#[test]
fn a_series_keeps_its_folder_between_its_runs() {
    let dir = Scratch::new();
    let mut command =
        dir.mrbench_command(&format!("{QUICK} -s 4K --runs 2 --interval 3000 -o side"));
    let mut first = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    wait_for("the first run", || {
        let record = std::fs::read_to_string(dir.path("side/1/environment.csv")).ok()?;
        let is_free = std::fs::File::open(dir.path("side/1"))
            .ok()?
            .try_lock()
            .is_ok();
        (record.contains("complete,true") && is_free).then_some(())
    });
    for place in ["side --runs 2 --interval 1", "side", "side/1", "side/2"] {
        dir.mrbench(&format!("{QUICK} -s 8K --force -o {place}"))
            .exits(2)
            .says("another mrbench is still writing in side");
    }
    signal(first.id(), rustix::process::Signal::TERM);
    first.wait().unwrap();
    dir.rows("side/1", "size_bytes=4096");
}
