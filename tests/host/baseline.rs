//! `sweep --baseline`, against baselines that are edited so far that no load on the host can change the verdict.

use crate::common::*;
use std::process::Command;

/// Makes `base` far slower than this host, or far faster at the sizes in `faster`.
fn edit_baseline(dir: &Scratch, base: &str, faster: &[&str]) {
    dir.copy_run(&dir.path(base), base, |row| {
        let is_faster = faster.contains(&&*row["size_bytes"]) && row["mode"] == "plain";
        scale(row, EVERY_CALL, if is_faster { 0.01 } else { 1e5 });
    });
    dir.mark_quiet(base);
    dir.set_fact(base, "cpu", "another");
}

fn with_baseline(faster: &[&str]) -> Scratch {
    let dir = Scratch::new();
    dir.mrbench(
        "-q -d io_uring --modes plain,shm -s 4K,8K,16K --offset 64 --unaligned --rounds 2 -o base",
    )
    .exits(0);
    edit_baseline(&dir, "base", faster);
    dir
}

/// Runs a command that never sees a wait for a CPU, because a NEW that has waited gives no regression.
fn unhindered(dir: &Scratch, command: &mut Command) -> Done {
    dir.build_library("scheduler", include_str!("scheduler.c"));
    command.env("LD_PRELOAD", dir.path("scheduler.so"));
    Done::of(command.envs([("EVERY", "1000000000"), ("SLEEP", "0"), ("WAITED", "0")]))
}

fn cells(dir: &Scratch, run: &str) -> Vec<String> {
    let rows = dir.rows(run, "workload=sweep op=reg").into_iter();
    rows.map(|row| format!("{} {}", row["mode"], row["size_bytes"]))
        .collect()
}

#[test]
fn what_is_not_given_is_taken_from_base_and_a_pass_needs_no_repeat() {
    let dir = with_baseline(&[]);
    let done = dir
        .mrbench("sweep --baseline base --strict -o new")
        .exits(0);
    assert!(done.out.starts_with("Verdict: no regression") && !done.out.contains("Warning"));
    assert_eq!(cells(&dir, "new/1"), cells(&dir, "base"));
    let record = dir.environment("new/1");
    let options = ["option.offset", "option.unaligned", "device_choice"].map(|key| &*record[key]);
    assert_eq!(options, ["64", "true", "named"]);
    assert!(!dir.path("new/2").exists());

    dir.mrbench("--baseline base -s 8K --format mail -o fewer")
        .exits(0)
        .prints("mrbench: no regression");
    assert_eq!(cells(&dir, "fewer/1"), ["plain 8192", "shm 8192"]);
    dir.mrbench("--baseline base -s 8K --strict --force -o fewer")
        .exits(1);
}

#[test]
fn only_what_is_slower_is_measured_again_and_compare_agrees_afterwards() {
    let dir = with_baseline(&["8192", "16384"]);
    let sweep = "sweep --baseline base --rounds 2 -o new";
    let done = unhindered(
        &dir,
        &mut dir.mrbench_command(&format!("{sweep} --give-up-after 20s")),
    )
    .exits(1)
    .says("slower 2, in doubt 0; measuring those again");
    assert_eq!(cells(&dir, "new/2"), ["plain 8192", "plain 16384"]);
    assert!(
        !done.out.contains("Warning") && done.out.contains("repeat"),
        "{}",
        done.out
    );
    assert_eq!(dir.mrbench("compare base new").exits(1).out, done.out);

    dir.mrbench(sweep).exits(2).says("already holds a run");
    dir.mrbench(&format!("{sweep} --force --ops dereg --modes shm"))
        .exits(0);
    assert!(!dir.path("new/2").exists());
}

#[test]
fn a_doubt_lasts_until_the_deadline_and_one_that_no_repeat_can_end_stops_at_once() {
    let dir = with_baseline(&[]);
    let sweep = "sweep --rounds 2 --give-up-after 20s --force -o new --baseline";
    // NEW's best round is far above BASE's, and far below BASE's average.
    dir.copy_run(&dir.path("base"), "noisy", |row| {
        scale(row, &["best_round_ns"], 1e-7)
    });
    dir.mrbench(&format!("{sweep} noisy --bisect"))
        .exits(125)
        .prints("--give-up-after");
    assert!(dir.path("new/2").exists());
    dir.copy_run(&dir.path("base"), "waited", |row| {
        drop(row.insert("queued_percent".into(), "50".into()))
    });
    dir.mrbench(&format!("{sweep} waited"))
        .exits(3)
        .prints("measure BASE again");
    assert!(!dir.path("new/2").exists());
}

#[test]
fn a_request_that_cannot_end_on_a_verdict_is_refused_before_it_measures() {
    let dir = Scratch::with_released_runs();
    dir.copy_run(&dir.path("sweep-a"), "runs/base", |_| {});
    for (flags, cause) in [
        ("--baseline nowhere -o new", "ENOENT"),
        ("--baseline held -o new", "held"),
        (
            "--baseline kernels/6.1.0-59-amd64 -o new",
            "counted clock with the native",
        ),
        (
            "--baseline runs/base --force -o runs/base",
            "inside the other",
        ),
        ("--baseline runs -o runs/new", "inside the other"),
        (
            "--baseline runs/base --runs 2 -o new",
            "cannot be used with",
        ),
        ("--baseline runs/base --format bmf -o new", "no format bmf"),
        ("--threshold 3 -o new", "--baseline"),
        ("--format mail -o new", "add --baseline"),
    ] {
        dir.mrbench(&format!("sweep {flags}")).exits(2).says(cause);
        assert!(!dir.path("new").exists() && !dir.path("runs/new").exists());
    }
}

#[test]
fn cargo_bench_repeats_in_the_same_way_and_keeps_its_exit_code() {
    let dir = Scratch::new();
    let bench = |run, args: &str| {
        let variables = [
            ("DEVICE", "io_uring"),
            ("MODES", "plain"),
            ("SIZES", "4K,8K"),
            ("NO_WAIT", "1"),
            ("FORCE", "1"),
            ("GIVE_UP_AFTER", "30s"),
        ];
        let mut command = dir.cargo_bench(run, &format!("--noplot {args}"));
        unhindered(
            &dir,
            command.envs(variables.map(|(name, value)| (format!("MRBENCH_{name}"), value))),
        )
        .exits(0)
    };
    bench("first", "--save-baseline before");
    edit_baseline(&dir, "criterion/mrbench/before", &["8192"]);
    let done = bench("run", "--baseline before").prints("Verdict: regression");
    assert_eq!(cells(&dir, "run/repeats/2"), ["plain 8192"]);
    let compared = dir.mrbench("compare criterion/mrbench/before run").exits(1);
    assert!(
        done.out.ends_with(&compared.out) && compared.err.is_empty(),
        "{compared:?}"
    );
    bench("run", "--discard-baseline");
    assert!(!dir.path("run/repeats/2").exists());
}
