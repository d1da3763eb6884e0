//! The verdict agrees with the averages under default settings, and in every command that gives one.

use crate::common::*;
use std::path::PathBuf;

const AVERAGES: &[&str] = &["median_ns", "trimmed_mean_ns", "mean_ns"];

/// Three runs of a calm host, which have no best round.
fn calm() -> [PathBuf; 3] {
    ["12", "13", "14"].map(|run| format!("{ROOT}/tests/other-sweeps/older/{run}").into())
}

fn edited(runs: usize, edit: impl Fn(&mut Row)) -> Scratch {
    let dir = Scratch::new();
    dir.copy_runs(&calm()[..runs], "base", |_| {});
    dir.copy_runs(&calm()[..runs], "new", edit);
    dir
}

#[test]
fn a_slow_down_that_spares_the_fastest_calls_does_not_pass() {
    let nine_in_ten = |row: &mut Row| scale(row, AVERAGES, 1.3);
    let dir = edited(3, nine_in_ten);
    dir.mrbench("compare base new")
        .exits(1)
        .prints("30% slower");
    dir.mrbench("report base new").exits(0);
    assert!(dir.read("report.html").contains("Verdict: regression"));
    edited(1, nine_in_ten).mrbench("compare base new").exits(1);
    // Fewer than half of the calls are slower, so the median stays.
    dir.copy_runs(&sweeps()[..3], "base", |_| {});
    dir.copy_runs(&sweeps()[..3], "new", |row| {
        scale(row, &["trimmed_mean_ns", "mean_ns", "best_round_ns"], 1.3)
    });
    dir.mrbench("compare base new")
        .exits(1)
        .prints("(the trimmed mean)");
}

#[test]
fn one_calm_run_a_side_shows_a_slow_down_of_every_call() {
    for (factor, code) in [(1.0, 0), (1.2, 1), (1.5, 1), (1.7, 1)] {
        edited(1, |row| scale(row, EVERY_CALL, factor))
            .mrbench("compare base new")
            .exits(code);
    }
}

#[test]
fn a_busy_run_gives_no_figures_if_its_boot_has_a_faster_one() {
    let dir = edited(1, |_| {});
    for run in ["new/busy", "new/busier"] {
        dir.copy_run(&calm()[0], run, |row| scale(row, EVERY_CALL, 1.6));
        dir.set_fact(run, "control_spread", 1.3);
    }
    let json = dir
        .mrbench("compare base new --format json")
        .exits(0)
        .json();
    assert!(every_ratio_is_one(&json));
    dir.mrbench("compare base new").prints("3 runs combined");
    let charts = ["base", "new"].map(|side| {
        dir.mrbench(&format!("advise {side} --format json"))
            .exits(0)
            .json()["advice"][0]["fits"]
            .clone()
    });
    assert!(charts[0] == charts[1] && !charts[0].is_null());
}

#[test]
fn another_tools_table_is_taken_at_its_word() {
    let dir = Scratch::new();
    for (name, factor) in [("old.csv", 1.0), ("same.csv", 1.04), ("slow.csv", 1.5)] {
        let rows = [1u64 << 26, 1 << 30]
            .map(|size| format!("{size},plain,{:.0}\n", size as f64 / 50.0 * factor));
        dir.write(name, format!("size_bytes,mode,mean_ns\n{}", rows.concat()));
    }
    dir.mrbench("compare old.csv same.csv").exits(0);
    dir.mrbench("compare old.csv slow.csv")
        .exits(1)
        .prints("50% slower (the mean)");
}

#[test]
fn a_copy_decides_nothing_in_a_file_without_workloads() {
    let dir = Scratch::new();
    for (name, copy) in [("a.csv", 100), ("b.csv", 900)] {
        dir.write(
            name,
            format!("size_bytes,mode,op,mean_ns\n4096,plain,reg,500\n4096,plain,copy,{copy}\n"),
        );
    }
    dir.mrbench("compare a.csv b.csv").exits(0);
}

#[test]
fn a_run_says_that_it_is_no_baseline_exactly_if_the_host_was_not_calm() {
    let dir = Scratch::new();
    let done = dir
        .mrbench("-q -d io_uring --modes plain --no-wait -s 1..4M -o run")
        .exits(0);
    let spread = number(&dir.environment("run"), "control_spread");
    assert_eq!(
        done.err.contains("too noisy to be a good baseline"),
        spread > 1.05,
        "{spread}"
    );
    dir.mark_quiet("run");
    dir.copy_run(&dir.path("run"), "idle", |_| {});
    dir.set_fact(
        "run",
        "pacing_ns",
        1.2 * number(&dir.environment("idle"), "pacing_ns"),
    );
    dir.mrbench("compare run idle")
        .exits(3)
        .prints("busy or slow during BASE");
}

#[test]
fn the_report_names_the_worst_regression_first() {
    let dir = Scratch::new();
    dir.mrbench(&format!("report {ROOT}/results/recorded/kernels"))
        .exits(0);
    let html = dir.read("report.html");
    let first = html
        .split_once("Verdict: regression")
        .unwrap()
        .1
        .split("<li>")
        .nth(1)
        .unwrap();
    assert!(
        first.starts_with("contiguous reg") && first.contains("49%"),
        "{first}"
    );
}

#[test]
fn a_profile_of_one_size_has_the_labs_verdict() {
    let dir = Scratch::new();
    for (side, kernel) in ["6.1.0-59-amd64", "6.12.122+deb13-amd64"]
        .into_iter()
        .enumerate()
    {
        let run = PathBuf::from(format!("{ROOT}/results/recorded/explain/{kernel}"));
        dir.copy_run(&run, &format!("why/{side}"), |row| {
            if row["size_bytes"] != "16777216" {
                row.clear()
            }
        });
    }
    dir.mrbench("compare why").exits(1);
    dir.mrbench("report why").exits(0);
    assert!(dir.read("report.html").contains("Verdict: regression"));
}

#[test]
fn of_two_hosts_the_one_that_is_half_as_slow_again_never_passes() {
    let dir = edited(1, |row| scale(row, EVERY_CALL, 1.5));
    dir.mrbench("fleet base new")
        .exits(1)
        .prints("Outliers: 1 of 2")
        .prints("(base/0)  ");
    dir.set_fact(
        "new/0",
        "pacing_ns",
        1.3 * number(&dir.environment("base/0"), "pacing_ns"),
    );
    dir.mrbench("fleet base new")
        .exits(3)
        .prints("too noisy to tell: 1")
        .prints("busy or slow during NEW");
}

#[test]
fn fleet_and_history_read_a_folder_of_csv_files() {
    let dir = Scratch::new();
    // The newest night is written first.
    for (day, ns) in [(5, 1500), (1, 1000), (2, 1010), (3, 990), (4, 1000)] {
        dir.write(
            &format!("files/n-2026-01-0{day}.CSV"),
            format!("size_bytes,mode,median_ns\n4096,plain,{ns}\n"),
        );
    }
    dir.mrbench("fleet files")
        .exits(1)
        .prints("Outliers: 1 of 5")
        .prints("n-2026-01-05.CSV (files/");
    dir.mrbench("history files")
        .exits(1)
        .prints("2026-01-01 to 2026-01-05");
    std::fs::rename(
        dir.path("files/n-2026-01-05.CSV"),
        dir.path("files/undated.csv"),
    )
    .unwrap();
    dir.mrbench("history files")
        .says("ordered by when they were last written");
}

#[test]
fn whole_samples_are_never_called_cut_short_and_a_lost_line_always_is() {
    let dir = Scratch::new();
    dir.mrbench("-q -d io_uring --modes plain --no-copy -s 4K --rounds 1 -n 100 -o run")
        .exits(0);
    // The stored calls of a round with two humps can have another median than all its calls.
    dir.copy_run(&dir.path("run"), "run", |row| {
        scale(row, &["median_ns"], 1.1)
    });
    assert_eq!(
        dir.mrbench("report run").exits(0).err,
        "wrote report.html\n"
    );
    let samples = dir.read("run/samples.csv");
    dir.write(
        "run/samples.csv",
        format!("{}\n", samples.trim_end().rsplit_once('\n').unwrap().0),
    );
    dir.mrbench("report run").exits(0).says("is cut short");
}
