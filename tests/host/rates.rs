//! The gate's error rates on real sweeps. With `--show-output`, the tests print them.

use crate::common::*;
use itertools::{Itertools, iproduct};
use std::path::PathBuf;

/// The exit codes of `compare` for every pair of sides that share no run, with `edit` applied to NEW. A side is runs in a row.
fn codes(sweeps: &[PathBuf], runs_a_side: usize, edit: impl Fn(&mut Row)) -> Vec<i32> {
    let (dir, sides) = (Scratch::new(), sweeps.windows(runs_a_side).collect_vec());
    for (first, runs) in sides.iter().enumerate() {
        dir.copy_runs(runs, &format!("base/{first}"), |_| {});
        dir.copy_runs(runs, &format!("new/{first}"), &edit);
    }
    // One command for each BASE is several times faster than one for each pair.
    let of_base = |base: usize| {
        let apart = (0..sides.len()).filter(|new| base.abs_diff(*new) >= runs_a_side);
        let news = apart.map(|new| format!("new/{new}")).collect_vec();
        let done = dir.mrbench(&format!("compare base/{base} {} --strict", news.join(" ")));
        let code = |number| {
            let verdict = done.out.split_once(&format!("\nNEW {number}: ")).unwrap().1;
            let codes = [("no regression", 0), ("too noisy", 3), ("regression", 1)];
            codes
                .into_iter()
                .find(|(name, _)| verdict.starts_with(name))
                .unwrap()
                .1
        };
        (1..=news.len()).map(code).collect_vec()
    };
    (0..sides.len()).flat_map(of_base).collect()
}

/// Prints how many of the codes are a pass, too noisy and a regression. Returns those shares.
fn shares(what: &str, codes: &[i32]) -> [f64; 3] {
    let counts = [0, 3, 1].map(|wanted| codes.iter().filter(|&&code| code == wanted).count());
    println!("{what}: {}", counts.iter().join(" / "));
    assert!(
        !codes.is_empty() && counts.iter().sum::<usize>() == codes.len(),
        "{what}: {codes:?}"
    );
    counts.map(|count| count as f64 / codes.len() as f64)
}

/// The targets: how often identical sides pass, and the slow-down of every call that is found 9 times in 10.
fn check_rates(sweeps: &[PathBuf], runs_a_side: usize, least_passes: f64, factor: f64) {
    let averages = &EVERY_CALL[..4];
    let found = |what: &str, edit: &dyn Fn(&mut Row)| {
        shares(
            &format!("{runs_a_side} a side, {what}"),
            &codes(sweeps, runs_a_side, edit),
        )
    };
    let times = |factor| {
        found(&format!("times {factor}"), &|row| {
            scale(row, EVERY_CALL, factor)
        })
    };
    let ([passes, _, regressions], slower) = (found("identical", &|_| {}), times(factor));
    // This is within what may pass, so its rate is only reported.
    times(1.1);
    let large = |row: &mut Row| {
        if row["mode"] == "plain" && row["op"] == "reg" && number(row, "size_bytes") > 4e7 {
            scale(row, EVERY_CALL, 1.25)
        }
    };
    for [passes, _, regressions] in [
        found("+25% in plain reg over 32 MiB", &large),
        found("+25% but for the fastest calls", &|row| {
            scale(row, averages, 1.25)
        }),
    ] {
        assert!(passes == 0.0 && regressions >= 0.9);
    }
    assert!(passes >= least_passes && regressions <= 0.02 && slower[2] >= 0.9);
}

#[test]
fn one_run_a_side() {
    check_rates(&sweeps(), 1, 0.75, 1.25);
    check_rates(&other_sweeps("unseen"), 1, 0.75, 1.25);
}

#[test]
fn three_runs_a_side() {
    check_rates(&sweeps(), 3, 0.9, 1.15);
    check_rates(&other_sweeps("unseen"), 3, 0.9, 1.15);
}

#[test]
fn a_side_that_was_measured_beside_other_work_hides_nothing_and_is_no_regression() {
    check_beside_other_work(sweeps(), other_sweeps("loaded"));
    check_beside_other_work(other_sweeps("unseen"), other_sweeps("unseen-loaded"));
}

fn check_beside_other_work(idle: Vec<PathBuf>, loaded: Vec<PathBuf>) {
    let dir = Scratch::new();
    dir.copy_runs(&idle, "slower", |row| scale(row, EVERY_CALL, 1.25));
    let code = |base: &PathBuf, new: &PathBuf| {
        Done::of(dir.mrbench_command("compare").args([base, new])).code
    };
    let slower = runs_in(dir.path("slower").to_str().unwrap());
    let all = |bases, news| {
        iproduct!(bases, news)
            .map(|(base, new)| code(base, new))
            .collect_vec()
    };
    assert_eq!(shares("loaded BASE, +25%", &all(&loaded, &slower))[0], 0.0);
    assert!(shares("loaded NEW, identical", &all(&idle, &loaded))[2] == 0.0);
}

#[test]
fn fleet_seldom_flags_one_of_eight_identical_hosts() {
    let (dir, sweeps, mut random) = (Scratch::new(), sweeps(), fastrand::Rng::with_seed(1));
    let codes = (0..40).map(|_| {
        let hosts = random.choose_multiple(&sweeps, 8);
        Done::of(dir.mrbench_command("fleet").args(hosts)).code
    });
    assert!(shares("fleets", &codes.collect_vec())[2] <= 0.05);
}

#[test]
fn history_seldom_raises_a_false_alarm() {
    let (dir, sweeps) = (Scratch::new(), sweeps());
    let codes = sweeps.iter().enumerate().map(|(night, run)| {
        dir.copy_run(run, &format!("nights/{night}"), |_| {});
        dir.mrbench("history nights --strict").code
    });
    assert!(shares("history", &codes.skip(1).collect_vec())[2] <= 0.05);
}

#[test]
fn history_places_a_step_of_fifteen_percent() {
    let sweeps = sweeps();
    assert!(sweeps.len() > 12);
    for step in (6..sweeps.len() - 3).step_by(3) {
        let dir = Scratch::new();
        dir.copy_runs(&sweeps[..step], "nights/before", |_| {});
        dir.copy_runs(&sweeps[step..], "nights/after", |row| {
            scale(row, EVERY_CALL, 1.15)
        });
        let found = dir.mrbench("history nights --format json").exits(1).json();
        let points = found["series"][0]["change_points"]
            .as_array()
            .unwrap()
            .iter();
        let largest = points.max_by_key(|point| point["steps"].as_array().unwrap().len());
        let placed = largest.unwrap()["run"].as_u64().unwrap();
        println!("a step at run {step} is placed at run {placed}");
        assert!(placed.abs_diff(step as u64) <= 1);
    }
}
