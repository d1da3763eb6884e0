//! `cargo bench` on this machine.

use crate::common::*;

#[test]
fn listing_and_testing_write_nothing() {
    let dir = Scratch::new();
    let listed = Done::of(
        dir.cargo_bench("run", "--list")
            .env("MRBENCH_DEVICE", "absent"),
    )
    .exits(0)
    .prints("reg/plain/4KiB:");
    assert_eq!(
        listed
            .out
            .lines()
            .filter(|line| line.ends_with(": benchmark"))
            .count(),
        186
    );
    Done::of(
        dir.cargo_bench("run", "--test plain/4KiB")
            .env("MRBENCH_DEVICE", "io_uring"),
    )
    .exits(0)
    .prints("Success");
    assert!(!dir.path("run").exists());
    Done::of(dir.cargo_bench("run", "").env("MRBENCH_SIZES", "0"))
        .exits(2)
        .says("MRBENCH_SIZES");
    Done::of(dir.cargo_bench("run", "").env("MRBENCH_DEVICE", "absent"))
        .exits(2)
        .says("no device named");
}

#[test]
fn filters_and_baselines_work_and_an_unsupported_mode_gets_no_number() {
    let dir = Scratch::new();
    let mut command = dir.cargo_bench("run", "'^reg/(plain|odp)/4KiB' --save-baseline before");
    let done = Done::of(command.env("MRBENCH_DEVICE", "io_uring"))
        .exits(0)
        .prints("thrpt")
        .says("saved the run in");
    assert_eq!(done.out.matches("time:").count(), 1);
    assert!(
        dir.path("criterion/reg/plain/4KiB/before/estimates.json")
            .exists()
    );
    assert_eq!(dir.rows("run", "status=ok").len(), 1);
    dir.expect("run", "mode=odp", "unsupported", "on-demand");
    Done::of(&mut command).exits(2).says("MRBENCH_FORCE");
}

#[test]
fn with_a_log_it_shows_progress_and_ends_on_one_screen() {
    let dir = Scratch::new();
    let mut command = dir.cargo_bench("run", "");
    command
        .env("MRBENCH_CRITERION_LOG", dir.path("log"))
        .env("COLUMNS", "80");
    command.envs([
        ("MRBENCH_DEVICE", "io_uring"),
        ("MRBENCH_SIZES", "1K..1M"),
        ("MRBENCH_MODES", "plain"),
    ]);
    let done = Done::of(&mut command)
        .exits(0)
        .fits(80)
        .says("measuring io_uring")
        .says("% done");
    let done = done
        .says("run/chart.svg")
        .says("mrbench explain")
        .prints("These are medians");
    assert!(
        done.out.lines().count() < 20 && !done.out.contains("thrpt"),
        "{}",
        done.out
    );
    assert_eq!(dir.read("log").matches("thrpt").count(), 22);
    assert!(dir.read("run/chart.svg").contains("io_uring, kernel"));
}
