//! The gate's promise, tested on many shapes of slow-down: a pass means that no band's median or
//! trimmed mean, as tables show them, rose by more than the rule-out.

use super::bands::band_of;
use super::compare::compare;
use super::verdict::{Criteria, Verdict};
use crate::analysis::runs::PooledRuns;
use crate::model::{Cell, Clock, Facts, Row, Run, Stats, Tally, group_by, stats};
use fastrand::Rng;
use std::ops::Range;

/// Which calls are slower, and by how much.
struct Shape {
    powers_of_two: Range<u32>,
    share_of_calls: f64,
    share_of_runs: f64,
    factor: f64,
}

impl Shape {
    const NONE: Self = Self {
        powers_of_two: 0..0,
        share_of_calls: 0.0,
        share_of_runs: 0.0,
        factor: 1.0,
    };

    fn random(random: &mut Rng) -> Self {
        let start = random.u32(10..30);
        Self {
            powers_of_two: if random.bool() {
                0..31
            } else {
                start..random.u32(start + 1..=31)
            },
            share_of_calls: [1.0, 0.9, 0.5, 0.3, 0.1][random.usize(..5)],
            share_of_runs: [1.0, 1.0, 0.6][random.usize(..3)],
            factor: 1.0 + 1.5 * random.f64().powi(2),
        }
    }

    fn side(&self, clock: Clock, random: &mut Rng) -> PooledRuns {
        let has_loop = clock.is_time() && random.u8(..4) > 0;
        let runs: Vec<_> = (0..random.usize(1..5))
            .map(|_| self.run(clock, has_loop, random))
            .collect();
        PooledRuns::pool("".as_ref(), &runs)
    }

    fn run(&self, clock: Clock, has_loop: bool, random: &mut Rng) -> Run {
        let spread = 1.0 + 0.3 * random.f64().powi(6) * f64::from(has_loop);
        let is_slower = random.f64() < self.share_of_runs;
        let rows = (10..=30).step_by(2).map(|power| {
            let mut calls = Tally::default();
            for _ in 0..40 {
                let is_hit = is_slower
                    && self.powers_of_two.contains(&power)
                    && random.f64() < self.share_of_calls;
                let factor = if is_hit { self.factor } else { 1.0 };
                calls.add(
                    (f64::from(1000 * power)
                        * factor
                        * spread.powi(2)
                        * (1.0 + 0.04 * random.f64())) as u64,
                );
            }
            Row {
                cell: Cell {
                    size: 1 << power,
                    ..Cell::default()
                },
                clock,
                stats: calls.stats(),
                best_round: calls
                    .stats()
                    .trimmed_mean
                    .filter(|_| has_loop)
                    .map(|ns| ns * 0.97),
                ..Row::default()
            }
        });
        Run {
            rows: rows.collect(),
            facts: Facts {
                control_ns: has_loop.then_some(5000.0 * spread),
                boot_id: random.bool().then(String::new),
                ..Facts::default()
            },
            ..Run::default()
        }
    }
}

fn greatest_rise(base: &Run, new: &Run) -> f64 {
    let averages: [fn(&Stats) -> Option<f64>; 2] = [|it| it.median, |it| it.trimmed_mean];
    let bands = group_by(base.rows.iter().zip(&new.rows), |(row, _)| {
        band_of(row.cell.size)
    });
    let rises = itertools::iproduct!(bands.values(), averages).map(|(rows, average)| {
        let ratios = rows
            .iter()
            .map(|(base, new)| average(&new.stats).unwrap() / average(&base.stats).unwrap());
        stats::geometric_mean(&ratios.collect::<Vec<_>>())
    });
    rises.fold(0.0, f64::max)
}

#[test]
fn a_pass_and_a_regression_both_agree_with_the_figures_shown() {
    let mut random = Rng::with_seed(1);
    let (mut passes, mut rises) = (0, 0);
    for case in 0..1500 {
        let clock = if case % 5 == 0 {
            Clock::Counted
        } else {
            Clock::Native
        };
        let (base, new) = (
            Shape::NONE.side(clock, &mut random),
            Shape::random(&mut random).side(clock, &mut random),
        );
        let criteria = Criteria::new(5.0, Some([8.0, 15.0, 30.0][case % 3]));
        let verdict = compare(&base, &new, &criteria).unwrap().verdict;
        let has_risen = greatest_rise(&base.run, &new.run) > criteria.limit();
        assert!(
            !has_risen || verdict != Verdict::NoRegression,
            "case {case}"
        );

        let mut rows = base.run.rows.iter().zip(&new.run.rows);
        let is_level = rows.all(|(base, new)| new.stats.mean < base.stats.mean.map(|ns| ns * 1.01));
        assert!(!is_level || verdict != Verdict::Regression, "case {case}");
        passes += usize::from(verdict == Verdict::NoRegression);
        rises += usize::from(has_risen);
    }
    assert!(
        passes > 300 && rises > 300,
        "{passes} passes, {rises} rises"
    );
}
