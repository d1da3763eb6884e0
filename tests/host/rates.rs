//! The gate's error rates on real sweeps. With `--nocapture`, the tests print them.

use crate::common::*;
use itertools::{Itertools, iproduct};
use std::path::{Path, PathBuf};

/// Each stored set of identical sweeps, or only the one that `MRBENCH_TEST_SWEEPS` names.
fn sets() -> Vec<Vec<PathBuf>> {
    let mut sets = vec![sweeps()];
    if !is_a_new_set() {
        let busy = runs_in(&format!("{ROOT}/tests/busy-sweeps"));
        sets.extend(busy.iter().map(|set| runs_in(set.to_str().unwrap())));
    }
    sets
}

fn is_a_new_set() -> bool {
    std::env::var_os("MRBENCH_TEST_SWEEPS").is_some()
}

fn name(sweeps: &[PathBuf]) -> String {
    sweeps[0]
        .parent()
        .unwrap()
        .file_name()
        .unwrap()
        .to_string_lossy()
        .into()
}

fn recorded(run: &Path, key: &str) -> Option<String> {
    let record = std::fs::read_to_string(run.join("environment.csv")).unwrap();
    let mut lines = record.lines();
    lines.find_map(|line| Some(line.strip_prefix(key)?.strip_prefix(',')?.into()))
}

fn is_calm(run: &Path) -> bool {
    recorded(run, "control_spread").is_none_or(|spread| spread.parse::<f64>().unwrap() <= 1.10)
}

/// Whether the runs of two sides are as far apart as a quick reboot would put them.
fn are_apart(one: &[PathBuf], other: &[PathBuf]) -> bool {
    let second = |run: &PathBuf| {
        recorded(run, "time")
            .unwrap()
            .parse::<jiff::Timestamp>()
            .unwrap()
            .as_second()
    };
    iproduct!(one, other).all(|(one, other)| second(one).abs_diff(second(other)) > 210)
}

/// All pairs of sides that are apart, each side being runs in a row.
struct Pairs<'a> {
    dir: Scratch,
    sides: Vec<&'a [PathBuf]>,
    all: Vec<(usize, usize)>,
}

impl<'a> Pairs<'a> {
    fn of(sweeps: &'a [PathBuf], runs_a_side: usize) -> Self {
        let step = if sweeps.len() > 30 { runs_a_side } else { 1 };
        let (dir, sides) = (
            Scratch::new(),
            sweeps.windows(runs_a_side).step_by(step).collect_vec(),
        );
        for (number, runs) in sides.iter().enumerate() {
            dir.copy_runs(runs, &format!("base/{number}"), |_| {});
        }
        let all = iproduct!(0..sides.len(), 0..sides.len());
        let all = all
            .filter(|&(base, new)| are_apart(sides[base], sides[new]))
            .collect();
        Self { dir, sides, all }
    }

    /// Each side has a calm run, and the control loops of the calm runs are within 5% of the other side's.
    fn are_calm(&self, (base, new): (usize, usize)) -> bool {
        let [base, new] = [base, new].map(|side| {
            let calm = self.sides[side].iter().filter(|run| is_calm(run));
            let loops = calm.map(|run| recorded(run, "pacing_ns").unwrap().parse::<f64>().unwrap());
            let loops = loops.sorted_by(f64::total_cmp).collect_vec();
            loops
                .get(loops.len() / 2)
                .map(|upper| upper.midpoint(loops[(loops.len() - 1) / 2]))
        });
        base.zip(new)
            .is_some_and(|(base, new)| base.max(new) <= 1.05 * base.min(new))
    }

    fn compare(&self, pairs: &[(usize, usize)], edit: impl Fn(&mut Row)) -> Vec<Done> {
        for (number, runs) in self.sides.iter().enumerate() {
            self.dir.copy_runs(runs, &format!("new/{number}"), &edit);
        }
        let compare = |(base, new): &_| {
            self.dir.mrbench(&format!(
                "compare base/{base} new/{new} --strict --format csv"
            ))
        };
        pairs
            .iter()
            .map(compare)
            .inspect(|done| assert!([0, 1, 3].contains(&done.code), "{done:?}"))
            .collect()
    }
}

/// Prints how often each exit code came, and returns the share of `wanted`. `None` if there is no code.
fn share(what: &str, codes: &[i32], wanted: i32) -> Option<f64> {
    let count = |wanted| codes.iter().filter(|&&code| code == wanted).count();
    println!("{what}: {} / {} / {}", count(0), count(3), count(1));
    (!codes.is_empty()).then(|| count(wanted) as f64 / codes.len() as f64)
}

/// The targets: how often identical calm sides pass, and the slow-down that calm sides find 9 times in 10.
fn check_rates(runs_a_side: usize, passes: f64, factor: f64) {
    let mut missed = Vec::new();
    for (place, sweeps) in sets().iter().enumerate() {
        let (pairs, set) = (
            Pairs::of(sweeps, runs_a_side),
            format!("{}, {runs_a_side} a side", name(sweeps)),
        );
        let calm = pairs
            .all
            .iter()
            .copied()
            .filter(|&pair| pairs.are_calm(pair))
            .collect_vec();
        let codes = |pairs_: &[_], factor| {
            let all = pairs.compare(pairs_, |row| scale(row, EVERY_CALL, factor));
            all.iter().map(|done| done.code).collect_vec()
        };
        let same = codes(&pairs.all, 1.0);
        let of_calm = pairs
            .all
            .iter()
            .zip(&same)
            .filter(|(pair, _)| calm.contains(pair));
        let false_alarms = share(&format!("{set}, identical"), &same, 1);
        let passed = share(
            &format!("{set}, identical and calm"),
            &of_calm.map(|(_, &code)| code).collect_vec(),
            0,
        );
        let found = share(
            &format!("{set}, calm, times {factor}"),
            &codes(&calm, factor),
            1,
        );
        // How often identical sides pass is a matter of the host: the promise forbids a pass once the figures differ.
        let targets = [
            (
                "false alarms",
                false_alarms.is_none_or(|share| share <= 0.01),
            ),
            ("slow-downs found", found.is_none_or(|share| share >= 0.9)),
            (
                "passes",
                place > 0 || passed.is_none_or(|share| share >= passes),
            ),
        ];
        missed.extend(
            targets
                .iter()
                .filter(|(_, met)| !met)
                .map(|(what, _)| format!("{set}: {what}")),
        );
    }
    assert!(missed.is_empty(), "{missed:?}");
}

#[test]
fn one_run_a_side() {
    check_rates(1, 0.75, 1.25);
}

#[test]
fn three_runs_a_side() {
    check_rates(3, 0.9, 1.15);
}

/// The greatest ratio of any band's medians, from the cells that `compare` prints.
fn greatest_rise(done: &Done) -> f64 {
    let mut reader = csv::Reader::from_reader(done.out.as_bytes());
    let cells = reader.deserialize::<Row>().map(Result::unwrap);
    let bands = cells
        .filter(|row| row["workload"] == "sweep")
        .into_group_map_by(|row| {
            let band = [4096.0, 1048576.0, 33554432.0]
                .partition_point(|&end| end < number(row, "size_bytes"));
            (row["mode"].clone(), row["op"].clone(), band)
        });
    let logs = |rows: &Vec<Row>| {
        rows.iter()
            .map(|row| (number(row, "new_ns") / number(row, "base_ns")).ln())
            .sum::<f64>()
    };
    bands
        .values()
        .map(|rows| (logs(rows) / rows.len() as f64).exp())
        .fold(0.0, f64::max)
}

#[test]
fn no_rise_of_a_fifth_in_the_averages_passes() {
    let averages = ["median_ns", "trimmed_mean_ns", "mean_ns"];
    type Edit<'a> = &'a dyn Fn(&mut Row);
    let shapes: [(&str, Edit); 3] = [
        ("every call", &|row| scale(row, EVERY_CALL, 1.2)),
        ("all but the fastest calls", &|row| {
            scale(row, &averages, 1.2)
        }),
        ("one range of one call", &|row| {
            if row["mode"] == "plain"
                && row["op"] == "dereg"
                && (8192.0..=1048576.0).contains(&number(row, "size_bytes"))
            {
                scale(row, EVERY_CALL, 1.2)
            }
        }),
    ];
    for (sweeps, runs_a_side) in iproduct!(&sets(), [1, 3]) {
        let pairs = Pairs::of(sweeps, runs_a_side);
        // The stored sets have thousands of pairs, and the rule that forbids these passes is the same for all.
        let step = if is_a_new_set() {
            1
        } else {
            pairs.all.len().div_ceil(25).max(1)
        };
        let some = pairs.all.iter().copied().step_by(step).collect_vec();
        for (shape, edit) in shapes {
            let risen = pairs
                .compare(&some, edit)
                .into_iter()
                .filter(|done| greatest_rise(done) >= 1.2);
            let what = format!("{}, {runs_a_side} a side, {shape}", name(sweeps));
            assert!(
                share(&what, &risen.map(|done| done.code).collect_vec(), 0)
                    .is_none_or(|share| share == 0.0)
            );
        }
    }
}

#[test]
fn a_busy_base_lets_no_slow_down_of_thirty_percent_pass() {
    for sweeps in sets() {
        let pairs = Pairs::of(&sweeps, 1);
        let busy = pairs
            .all
            .iter()
            .copied()
            .filter(|&(base, new)| !is_calm(&sweeps[base]) && is_calm(&sweeps[new]));
        let all = pairs.compare(&busy.collect_vec(), |row| scale(row, EVERY_CALL, 1.3));
        let what = format!("{}, busy BASE, times 1.3", name(&sweeps));
        assert!(
            share(&what, &all.iter().map(|done| done.code).collect_vec(), 0)
                .is_none_or(|share| share == 0.0)
        );
    }
}

#[test]
fn fleet_seldom_flags_one_of_eight_identical_hosts() {
    for sweeps in sets() {
        let (dir, mut random) = (Scratch::new(), fastrand::Rng::with_seed(1));
        let codes = (0..40).map(|_| {
            let hosts = random.choose_multiple(&sweeps, 8);
            Done::of(dir.mrbench_command("fleet").args(hosts)).code
        });
        assert!(
            share(
                &format!("{}, fleets", name(&sweeps)),
                &codes.collect_vec(),
                1
            ) <= Some(0.05)
        );
    }
}

#[test]
fn history_seldom_raises_a_false_alarm() {
    for sweeps in sets() {
        let dir = Scratch::new();
        let codes = sweeps.iter().enumerate().map(|(night, run)| {
            dir.copy_run(run, &format!("nights/{night}"), |_| {});
            dir.mrbench("history nights --strict").code
        });
        assert!(
            share(
                &format!("{}, history", name(&sweeps)),
                &codes.skip(1).collect_vec(),
                1
            ) <= Some(0.05)
        );
    }
}

#[test]
fn history_places_a_step_of_fifteen_percent() {
    let sets =
        ["sweeps", "busy-sweeps/held-out"].map(|set| runs_in(&format!("{ROOT}/tests/{set}")));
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
