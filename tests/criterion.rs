//! `cargo bench`, on this machine and with the lab as cargo's runner.

mod common;
use common::*;
use std::process::Command;

fn bench(place: &Place, run: &str, args: &str) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["bench", "--quiet", "--bench", "registration", "--"]).args(shlex::split(args).unwrap());
    cargo.args(["--warm-up-time", "0.01", "--measurement-time", "0.05"]);
    cargo.env("MRBENCH_OUT", place.path(run)).env("CRITERION_HOME", place.path("criterion"));
    cargo
}

#[test]
fn listing_and_testing_write_nothing() {
    let place = Place::new();
    let listed = Done::of(bench(&place, "run", "--list").env("MRBENCH_DEVICE", "absent"))
        .exits(0)
        .prints("reg/plain/4KiB:");
    assert_eq!(listed.out.lines().filter(|line| line.ends_with(": benchmark")).count(), 186);
    Done::of(bench(&place, "run", "--test plain/4KiB").env("MRBENCH_DEVICE", "io_uring"))
        .exits(0)
        .prints("Success");
    assert!(!place.path("run").exists());
    Done::of(bench(&place, "run", "").env("MRBENCH_SIZES", "0")).exits(2).says("MRBENCH_SIZES");
    Done::of(bench(&place, "run", "").env("MRBENCH_DEVICE", "absent")).exits(2).says("no device named");
}

#[test]
fn filters_and_baselines_work_and_an_unsupported_mode_gets_no_number() {
    let place = Place::new();
    let mut command = bench(&place, "run", "'^reg/(plain|odp)/4KiB' --save-baseline before");
    let done =
        Done::of(command.env("MRBENCH_DEVICE", "io_uring")).exits(0).prints("thrpt").says("saved the run in");
    assert_eq!(done.out.matches("time:").count(), 1);
    assert!(place.path("criterion/reg/plain/4KiB/before/estimates.json").exists());
    assert_eq!(place.rows("run", "status=ok").len(), 1);
    place.expect("run", "mode=odp", "unsupported", "on-demand");
    Done::of(&mut command).exits(2).says("MRBENCH_FORCE");
}

#[test]
fn the_lab_is_a_cargo_runner() {
    let place = Place::new();
    let mut command = bench(&place, "run", "");
    command.env("CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER", format!("{MRBENCH} lab --"));
    Done::of(command.env("MRBENCH_SIZES", "1,1M").env("MRBENCH_OFFSET", "7"))
        .exits(0)
        .prints("dereg/odp/1MiB");
    assert_eq!(place.rows("run", "device=rxe0 clock=emulated offset=7 status=ok").len(), 12);
}
