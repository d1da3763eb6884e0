//! What makes the averages repeat: calls that are made again, the best round, and natural memory beside the fixed layout.

use crate::common::*;
use itertools::Itertools;
use std::process::Command;

const SWEEP: &str = "-q -d io_uring --modes plain --no-copy -s 8K --rounds 1 --no-wait -o run";

/// Runs a command under `scheduler.c`, which explains the three numbers.
fn scheduled(dir: &Scratch, mut command: Command, [every, sleep, waited]: [u32; 3]) -> Done {
    dir.build_library("scheduler", include_str!("scheduler.c"));
    let settings = [("EVERY", every), ("SLEEP", sleep), ("WAITED", waited)];
    command
        .env("LD_PRELOAD", dir.path("scheduler.so"))
        .envs(settings.map(|(name, value)| (name, value.to_string())));
    Done::of(&mut command).exits(0)
}

/// Returns the row of `reg`, and whether the run warned of waits.
fn swept(settings: [u32; 3]) -> (Row, bool) {
    let dir = Scratch::new();
    let done = scheduled(&dir, dir.mrbench_command(SWEEP), settings);
    let warned = done.err.contains("of 2 rows waited for a CPU") && done.err.contains("--cpu");
    (dir.rows("run", "op=reg").remove(0), warned)
}

#[test]
fn a_call_that_waited_for_a_cpu_is_made_again() {
    let (row, warned) = swept([2, 300_000, 100]);
    assert!(number(&row, "samples") >= 3.0 && number(&row, "max_ns") < 3e8);
    assert!(number(&row, "queued_percent") <= 5.0, "{row:?}");
    // The one round has shared its CPU all the same.
    assert!(number(&row, "best_round_queued_percent") > 50.0 && warned);
}

#[test]
fn a_slow_call_is_kept_even_if_it_also_waited() {
    for (waited, queued) in [(0, 0.0..=0.0), (50, 6.0..=51.0)] {
        let (row, warned) = swept([2, 300_000, waited]);
        assert!(number(&row, "max_ns") >= 3e8, "{row:?}");
        assert!(queued.contains(&number(&row, "queued_percent")), "{row:?}");
        assert_eq!(warned, waited > 0);
    }
}

#[test]
fn calls_that_always_wait_are_kept_and_the_run_says_so() {
    let (row, warned) = swept([1, 20_000, 100]);
    assert!(number(&row, "min_ns") >= 2e7 && number(&row, "queued_percent") > 50.0 && warned);
}

#[test]
fn the_brief_wait_after_each_sleep_does_not_count() {
    let (row, warned) = swept([1, 1000, 30]);
    assert!(
        number(&row, "best_round_queued_percent") == 0.0 && !warned,
        "{row:?}"
    );
}

#[test]
fn a_wait_in_criterions_warm_up_does_not_cost_its_samples_their_calls() {
    let dir = Scratch::new();
    let mut command = dir.cargo_bench("run", "--noplot '^reg'");
    let variables = [
        ("DEVICE", "io_uring"),
        ("MODES", "plain"),
        ("SIZES", "8K"),
        ("NO_WAIT", "1"),
    ];
    command.envs(variables.map(|(name, value)| (format!("MRBENCH_{name}"), value)));
    scheduled(&dir, command, [1_000_000, 100_000, 100]);
    // Planned from that wait, each of the 20 samples would have one call.
    assert!(number(&dir.rows("run", "")[0], "samples") > 20.0);
}

#[test]
fn the_best_round_is_the_lowest_trimmed_mean_of_the_stored_rounds() {
    let dir = Scratch::new();
    dir.mrbench("-q -d io_uring --modes plain --no-copy -s 64K -n 20 -o run")
        .exits(0);
    let samples = dir.table("run/samples.csv");
    for row in dir.rows("run", "") {
        let own = samples.iter().filter(|it| it["op"] == row["op"]);
        let rounds = own.into_group_map_by(|it| &it["round"]);
        let means = rounds.values().map(|calls| {
            let times = calls
                .iter()
                .map(|it| number(it, "ns"))
                .sorted_by(f64::total_cmp);
            times.skip(1).take(18).sum::<f64>() / 18.0
        });
        let best = means.fold(f64::MAX, f64::min);
        assert!((number(&row, "best_round_ns") - best).abs() < 0.051);
        assert!((10..=50).contains(&rounds.len()));
    }
}

#[test]
fn rounds_that_disagree_lead_to_more_unless_the_fewest_are_asked_for() {
    // The first process to measure is fast, and all later ones are ten times slower.
    let first_is_fast = r#"
        #include <stdlib.h>
        #include <string.h>
        #include <sys/stat.h>
        __attribute__((constructor(101))) static void choose(int argc, char **argv)
        {
            if (argc > 1 && !strcmp(argv[1], "internal-round") && mkdir("measured", 0700))
                setenv("STRETCH", "900", 1);
        }
    "#;
    let stretch = include_str!("../../scripts/targets/stretch.c");
    for (flags, has_more) in [("", true), ("--no-wait", false), ("--rounds 10", false)] {
        let dir = Scratch::new();
        dir.build_library("uneven", &[stretch, first_is_fast].concat());
        let line = format!("-q -d io_uring --modes plain --no-copy -s 8K -n 20 -o run {flags}");
        Done::of(
            dir.mrbench_command(&line)
                .env("LD_PRELOAD", dir.path("uneven.so")),
        )
        .exits(0);
        let rounds = number(&dir.rows("run", "")[0], "rounds");
        assert!(rounds >= 10.0 && (rounds > 10.0) == has_more, "{flags}");
    }
}

#[test]
fn natural_memory_gives_a_factor_that_advice_uses_and_no_verdict_does() {
    let dir = Scratch::new();
    let sweep = "-q -d io_uring --modes plain -s 4M..64M --rounds 1 -n 3";
    let done = dir.mrbench(&format!("{sweep} -o run")).exits(0);
    assert_eq!(done.out.matches("natural").count(), 1, "{}", done.out);
    let [natural, plain] = ["natural", "plain"]
        .map(|mode| dir.median("run", &format!("mode={mode} size_bytes=67108864 op=reg")));
    let record = dir.environment("run");
    assert!((number(&record, "natural_factor") - natural / plain).abs() < 0.001);
    assert_eq!(dir.rows("run", "mode=natural").len(), 2);

    let projected = |factor| {
        dir.copy_run(&dir.path("run"), "edited", |row| {
            if row["mode"] == "natural" {
                scale(row, EVERY_CALL, factor)
            }
        });
        let found = dir.mrbench("advise edited --format json").exits(0).json();
        found["advice"][0]["projection"]["plain_ns"]
            .as_f64()
            .unwrap()
    };
    assert!((projected(1.0) * 10.0 / projected(10.0) - 1.0).abs() < 1e-6);
    dir.mark_quiet("run");
    dir.mark_quiet("edited");
    dir.mrbench("compare run edited --strict").exits(0);

    for flags in ["--no-natural", "--cold"] {
        dir.mrbench(&format!("{sweep} {flags} --force -o run"))
            .exits(0);
        assert_eq!(dir.environment("run")["natural_factor"], "");
    }
}

#[test]
fn base_pages_of_an_older_run_cannot_pass_against_the_fixed_layout() {
    let (dir, run) = (
        Scratch::new(),
        format!("{ROOT}/tests/released/format-1/sweep-a"),
    );
    for side in ["base", "new"] {
        dir.copy_run(run.as_ref(), side, |_| {});
    }
    dir.mrbench("compare base new").exits(0);
    dir.set_fact("new", "layout", "fixed");
    dir.write("alone.csv", dir.read("base/summary.csv"));
    for base in ["base", "alone.csv"] {
        dir.mrbench(&format!("compare {base} new"))
            .exits(3)
            .prints("measure BASE again");
    }
    dir.mrbench("compare base new --modes contiguous").exits(0);
}
