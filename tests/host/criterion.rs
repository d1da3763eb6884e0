//! `cargo bench` on this machine.

use crate::common::*;
use std::process::Command;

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

/// On io_uring, which has no ODP. `variables` is as in `SIZES=4K CPU=0`.
fn bench(dir: &Scratch, run: &str, variables: &str, args: &str) -> Command {
    let mut command = dir.cargo_bench(run, args);
    let pairs = variables
        .split_whitespace()
        .map(|pair| pair.split_once('=').unwrap());
    command
        .env("MRBENCH_DEVICE", "io_uring")
        .env("MRBENCH_NO_WAIT", "1")
        .env("MRBENCH_GIVE_UP_AFTER", "1ms");
    command.envs(pairs.map(|(name, value)| (format!("MRBENCH_{name}"), value)));
    command
}

fn criterions(dir: &Scratch, row: &Row, size: &str, file: &str) -> serde_json::Value {
    let name = format!("criterion/{}/{}/{size}/new/{file}", row["op"], row["mode"]);
    serde_json::from_str(&dir.read(&name)).unwrap()
}

#[test]
fn the_stored_mean_is_criterions_and_has_no_warm_up_call() {
    let dir = Scratch::new();
    // At 64 MiB the warm-up and each sample are all of one call, so only the phase tells them apart.
    Done::of(&mut bench(&dir, "run", "SIZES=4K,64M RAW=1", "--noplot")).exits(0);
    assert!(number(&dir.environment("run"), "natural_factor") > 0.0);
    for (bytes, size) in [(4096, "4KiB"), (64 << 20, "64MiB")] {
        let mut rows = dir.rows("run", &format!("size_bytes={bytes} status=ok"));
        rows.retain(|row| row["mode"] != "natural");
        assert_eq!(rows.len(), 4);
        for row in rows {
            let mean = &criterions(&dir, &row, size, "estimates.json")["mean"]["point_estimate"];
            assert!(
                (number(&row, "mean_ns") - mean.as_f64().unwrap()).abs() <= 0.051,
                "{mean} {row:?}"
            );
            assert!(number(&row, "best_round_ns") <= number(&row, "trimmed_mean_ns"));
            let samples = criterions(&dir, &row, size, "sample.json");
            let calls = samples["iters"].as_array().unwrap().iter();
            assert_eq!(
                number(&row, "samples"),
                calls.map(|it| it.as_f64().unwrap()).sum::<f64>()
            );
        }
    }
    let calls: f64 = dir
        .rows("run", "status=ok")
        .iter()
        .map(|row| number(row, "samples"))
        .sum();
    assert_eq!(dir.table("run/samples.csv").len() as f64, calls);
}

#[test]
fn a_baseline_works_on_a_device_without_odp_and_ends_on_a_verdict() {
    let dir = Scratch::new();
    let run = |run, variables: &str, args: &str| {
        Done::of(&mut bench(
            &dir,
            run,
            &format!("SIZES=4K,8K {variables}"),
            &format!("--noplot {args}"),
        ))
    };
    run("none", "", "--baseline before")
        .exits(2)
        .says("no baseline 'before'");
    let saved = run("a", "", "'^reg/(plain|odp)/4KiB' --save-baseline before")
        .exits(0)
        .says("saved the run in");
    assert_eq!(saved.out.matches("time:").count(), 1);
    assert!(
        !saved.err.contains("reg/odp") && !saved.out.contains("Verdict"),
        "{saved:?}"
    );
    assert!(
        dir.path("criterion/reg/plain/4KiB/before/estimates.json")
            .exists()
    );
    assert_eq!(dir.rows("a", "status=ok").len(), 1);
    dir.expect("a", "mode=odp", "unsupported", "on-demand");
    dir.mrbench("sweep -q -d io_uring -s 4K --rounds 1 -o other")
        .exits(0);
    run("other", "", "").exits(2).says("MRBENCH_FORCE");

    // The baseline lacks most of these benchmarks. Each call is now several times slower.
    let slower = run("b", "COLD=1", "-b before").exits(0).prints("change:");
    let last = slower
        .out
        .split_once("Against the baseline 'before'")
        .unwrap()
        .1;
    assert!(
        last.contains("Verdict: ") && last.contains("BASE before") && !last.contains("thrpt"),
        "{last}"
    );
    assert_eq!(
        dir.read("criterion/mrbench/before/summary.csv"),
        dir.read("a/summary.csv")
    );

    run("c", "", "--save-baseline after").exits(0);
    run("none", "", "--load-baseline after --baseline before")
        .exits(0)
        .prints("NEW  after");
    assert!(!dir.path("none").exists());
    // With no name, criterion compares each run with the one before it.
    run("d", "MODES=plain", "").exits(0);
    let again = run("e", "MODES=plain", "")
        .exits(0)
        .prints("Against the baseline 'base'");
    // The command on the screen must not set the run against itself, now that it is the baseline.
    let command = again
        .out
        .lines()
        .find_map(|line| line.trim().strip_prefix("mrbench compare "));
    let sides = shlex::split(command.unwrap()).unwrap();
    let summary = |folder: &str| dir.read(&format!("{folder}/summary.csv"));
    assert_eq!(
        [
            summary(&sides[0]),
            summary(&sides[1]),
            summary("criterion/mrbench/base")
        ],
        ["d", "e", "e"].map(summary)
    );
}

#[test]
fn the_report_has_a_curve_over_the_sizes_for_each_call() {
    for args in ["", "--plotting-backend plotters"] {
        let dir = Scratch::new();
        Done::of(&mut bench(&dir, "run", "SIZES=4K,1M MODES=plain,odp", args))
            .exits(0)
            .says("criterion/report/index.html");
        let index = dir.read("criterion/report/index.html");
        for op in ["reg", "dereg"] {
            assert!(
                index.contains(&format!("../{op}/report/index.html")),
                "{index}"
            );
            assert!(
                dir.read(&format!("criterion/{op}/report/lines.svg"))
                    .contains("plain")
            );
        }
        assert!(!index.contains("odp"));
    }
    let dir = Scratch::new();
    let discarded = Done::of(&mut bench(&dir, "run", "SIZES=4K,1M", "--discard-baseline")).exits(0);
    assert!(!discarded.out.contains("ERROR") && !dir.path("criterion/mrbench").exists());
}

#[test]
fn in_benchers_format_stdout_has_nothing_else() {
    let dir = Scratch::new();
    for run in ["first", "second"] {
        let mut command = bench(&dir, run, "SIZES=4K", "--noplot --output-format bencher");
        command.env("MRBENCH_CRITERION_LOG", dir.path("log"));
        let done = Done::of(&mut command).exits(0).says("These are medians");
        let lines: Vec<_> = done.out.lines().filter(|line| !line.is_empty()).collect();
        let is_a_result = |line: &&str| line.starts_with("test ") && line.contains(" ... bench: ");
        assert!(
            lines.len() == 4 && lines.iter().all(is_a_result),
            "{}",
            done.out
        );
        assert_eq!(done.err.contains("Verdict: "), run == "second");
    }
}

#[test]
fn every_flag_of_the_sweep_is_a_variable() {
    let dir = Scratch::new();
    let run = |variables: &str| {
        Done::of(&mut bench(
            &dir,
            "run",
            &format!("SIZES=4K MODES=plain {variables}"),
            "--noplot",
        ))
    };
    run("CPU=0 UNALIGNED=1 OFFSET=0,64,8K SEED=7 COLD=0 LABEL=")
        .exits(0)
        .prints("dereg/plain@8KiB/4KiB")
        .prints("reg/plain/4KiB");
    let record = dir.environment("run");
    assert_eq!(
        ["option.cpu", "option.unaligned", "option.cold", "seed"].map(|key| &*record[key]),
        ["0", "true", "false", "7"]
    );
    assert_eq!(dir.rows("run", "offset=8192 status=ok").len(), 2);
    dir.mrbench("sweep -q -d io_uring -s 4K --rounds 1 --force -o run")
        .exits(0);
    for (variables, cause) in [
        ("ACCESS=remote-read", "no access rights"),
        ("ACCESS=all", "MRBENCH_ACCESS"),
        ("CPU=x", "MRBENCH_CPU"),
        ("UNALIGNED=flase", "MRBENCH_UNALIGNED"),
        ("OFSET=8K", "MRBENCH_OFSET is ignored"),
        ("ITERS=5", "criterion chooses"),
        ("DEVICE=io_uring,cuda", "cuda"),
        ("FORCE=false", "already holds a run"),
    ] {
        let done = run(variables).exits(2);
        assert!(
            done.err.to_lowercase().contains(&cause.to_lowercase()),
            "{}",
            done.err
        );
    }
}

#[test]
fn a_call_that_hangs_or_crashes_costs_only_its_own_rows() {
    let dir = Scratch::new();
    dir.build_interposer();
    let mut hanging = bench(
        &dir,
        "hung",
        "SIZES=8K,16K MODES=plain STUCK_AFTER=1",
        "--noplot",
    );
    hanging
        .env("LD_PRELOAD", dir.path("interpose.so"))
        .env("HANG_AT", "16384");
    Done::of(&mut hanging).exits(1);
    dir.expect(
        "hung",
        "size_bytes=16384",
        "failed",
        "made no progress for 1s",
    );
    assert_eq!(dir.rows("hung", "status=ok").len(), 2);

    // The process dies among the samples, after criterion has begun the benchmark's line.
    let mut dying = bench(
        &dir,
        "dead",
        "SIZES=4K MODES=plain",
        "--noplot --output-format bencher --sample-size 20000",
    );
    dying
        .env("LD_PRELOAD", dir.path("interpose.so"))
        .env("DIE_AT", "19000");
    let done = Done::of(&mut dying).exits(2);
    assert_eq!(done.out.trim(), "test reg/plain/4KiB ... FAILED");
    dir.expect("dead", "", "failed", "died");
}

#[test]
fn with_a_log_it_shows_progress_and_ends_on_one_screen() {
    let dir = Scratch::new();
    let mut command = dir.cargo_bench("run", "--noplot");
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

#[test]
fn a_second_run_into_one_folder_keeps_the_first_and_gnuplot_can_draw() {
    let dir = Scratch::new();
    let run = |args: &str| {
        Done::of(&mut bench(
            &dir,
            "run",
            "SIZES=4K MODES=plain",
            &format!("^reg {args}"),
        ))
    };
    run("--noplot --save-baseline before").exits(0);
    dir.write("run/notes.txt", "mine");
    let first = dir.read("run/summary.csv");
    let second = run("--plotting-backend gnuplot --baseline before")
        .exits(0)
        .prints("Verdict: ");
    let copy = second
        .err
        .split_once(" is now in ")
        .unwrap()
        .1
        .lines()
        .next()
        .unwrap();
    let copy = std::path::Path::new(ROOT).join(copy);
    let kept = std::fs::read_to_string(copy.join("summary.csv"));
    std::fs::remove_dir_all(copy).unwrap();
    assert!(kept.unwrap() == first && dir.read("run/summary.csv") != first);
    assert_eq!(dir.read("run/notes.txt"), "mine");
    assert!(
        dir.read("criterion/reg/plain/4KiB/report/pdf.svg")
            .contains("GNUPLOT")
    );
}
