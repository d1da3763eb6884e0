//! The gate's error rates on real sweeps. With `--nocapture`, the tests print them.

use crate::common::*;
use itertools::{Itertools, iproduct};
use std::path::PathBuf;

/// The shares of the exit codes 0 and 1, among all pairs of sides that are 4 minutes apart or more.
fn rates(sweeps: &[PathBuf], runs_a_side: usize, factor: f64) -> (f64, f64) {
    let dir = Scratch::new();
    let sides = sweeps.chunks_exact(runs_a_side).collect_vec();
    for (number, runs) in sides.iter().enumerate() {
        dir.copy_runs(runs, &format!("base/{number}"), |_| {});
        dir.copy_runs(runs, &format!("new/{number}"), |row| {
            scale(row, EVERY_CALL, factor)
        });
    }
    let pairs = iproduct!(0..sides.len(), 0..sides.len());
    let apart = pairs.filter(|(base, new)| base.abs_diff(*new) * runs_a_side >= runs_a_side + 3);
    let codes = apart
        .map(|(base, new)| {
            dir.mrbench(&format!(
                "compare base/{base} new/{new} --strict --format csv"
            ))
            .code
        })
        .collect_vec();
    let count = |wanted| codes.iter().filter(|&&code| code == wanted).count();
    let (passes, regressions, all) = (count(0), count(1), codes.len());
    println!(
        "{runs_a_side} a side, times {factor}: of {all}, {passes} passes and {regressions} regressions"
    );
    assert!(all >= 20 && passes + regressions + count(3) == all);
    (passes as f64 / all as f64, regressions as f64 / all as f64)
}

/// The sets on which every target is met, or the one that `MRBENCH_TEST_SWEEPS` names.
fn sets() -> Vec<Vec<PathBuf>> {
    let mut sets = vec![sweeps()];
    if std::env::var_os("MRBENCH_TEST_SWEEPS").is_none() {
        sets.push(busy_set("held-out"));
    }
    sets
}

fn busy_set(name: &str) -> Vec<PathBuf> {
    runs_in(&format!("{ROOT}/tests/busy-sweeps/{name}"))
}

#[test]
fn three_runs_a_side_pass_what_is_the_same_and_find_ten_percent() {
    for sweeps in sets() {
        let [same, ten, twenty] = [1.0, 1.1, 1.2].map(|factor| rates(&sweeps, 3, factor));
        assert!(same.0 >= 0.9 && same.1 <= 0.01);
        assert!(ten.1 >= 0.9);
        assert_eq!(twenty.0, 0.0);
    }
}

#[test]
fn one_run_a_side_claims_only_what_it_can_show() {
    for sweeps in sets() {
        let [same, twenty] = [1.0, 1.2].map(|factor| rates(&sweeps, 1, factor));
        assert!(same.0 >= 0.6 && same.1 <= 0.03);
        assert_eq!(twenty.0, 0.0);
    }
}

#[test]
fn a_very_busy_host_seldom_gives_a_wrong_answer() {
    for (set, most_false_alarms) in [("after-a-build", 3.0), ("no-wait", 1.0)] {
        println!("the set {set}:");
        assert!(rates(&busy_set(set), 3, 1.0).1 <= most_false_alarms / 90.0);
        assert_eq!(rates(&busy_set(set), 3, 1.16).0, 0.0);
    }
}

#[test]
fn history_seldom_raises_a_false_alarm() {
    for sweeps in sets() {
        let dir = Scratch::new();
        let codes = sweeps.into_iter().enumerate().map(|(night, run)| {
            dir.copy_run(&run, &format!("nights/{night}"), |_| {});
            dir.mrbench("history nights --strict").code
        });
        let codes = codes.skip(1).collect_vec();
        println!("history after each run: {:?}", codes.iter().counts());
        assert!(20 * codes.iter().filter(|&&code| code == 1).count() <= codes.len());
    }
}

#[test]
fn history_places_a_step_of_fifteen_percent() {
    let sets = sets();
    for (sweeps, step) in iproduct!(&sets, (6..sets[0].len() - 3).step_by(3)) {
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
