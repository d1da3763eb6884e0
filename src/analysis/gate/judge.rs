//! Which changes in time to believe. The rules and their reasons are in docs/compare.md.

use super::estimate::Estimate;
use super::pairing::Pair;
use super::rank::{RankTest, holm};
use super::verdict::{Change, Criteria, Direction};
use crate::model::group_by;
use itertools::Itertools;

/// The chances of any false alarm among the cells and among the bands, on a steady host.
const CELL_ALPHA: f64 = 0.04;
const BAND_ALPHA: f64 = 0.01;
/// A change of this factor is believed without a test if the next size shows it too.
const GROSS: f64 = 2.0;
/// And one of this factor even if it stands alone.
const GROSS_ALONE: f64 = 3.0;

pub struct Judge<'a> {
    pub criteria: &'a Criteria,
    /// The step between the times that the coarser side can hold.
    pub resolution_ns: f64,
}

/// The rank test's answers, after Holm's correction.
#[derive(Clone, Copy, Default)]
pub struct Test {
    /// False where there were too few rounds for it to have a chance.
    pub was_possible: bool,
    slower: bool,
    cheaper: bool,
    slower_but_for_drift: bool,
}

impl Judge<'_> {
    /// `pairs` is sorted by line, then size, and has an estimate each.
    pub fn cells(&self, pairs: &[Pair], estimates: &[Estimate]) -> Vec<(Change, Test)> {
        let tests = self.test(estimates, CELL_ALPHA);
        let cell = |at: usize| CellEvidence {
            judge: self,
            pair: &pairs[at],
            estimate: &estimates[at],
        };
        let changes = tests.iter().enumerate().map(|(at, &test)| {
            let neighbours = neighbours(pairs, at).map(cell).collect_vec();
            (cell(at).change(test, &neighbours), test)
        });
        changes.collect()
    }

    pub fn bands(&self, estimates: &[Estimate]) -> Vec<(Change, Test)> {
        let tests = estimates.iter().zip(self.test(estimates, BAND_ALPHA));
        let changes = tests.map(|(estimate, test)| {
            let looks_slower = estimate.interval.is_some()
                && (estimate.low() > self.criteria.margin() * estimate.drift.high
                    || estimate.ratio / estimate.drift.low > self.criteria.limit());
            let called = self.significant_change(estimate, test);
            (
                called.unwrap_or(self.uncalled(estimate, test, looks_slower)),
                test,
            )
        });
        changes.collect()
    }

    /// The smallest slow-down of a band that would have forbidden a pass, 19 times in 20.
    pub fn caught_in_band(&self, estimate: &Estimate) -> Option<f64> {
        let reach = reach(estimate)?;
        let by_interval = self.criteria.margin() * estimate.drift.high * reach / estimate.drift.low;
        let by_ratio = self.criteria.limit();
        Some((by_interval.min(by_ratio) * reach).min(self.criteria.band_limit()))
    }

    /// The same for one size alone.
    pub fn caught_in_cell(&self, estimate: &Estimate) -> Option<f64> {
        let drift = estimate.drift.high / estimate.drift.low;
        Some(self.criteria.limit() * drift * reach(estimate)?.powi(2))
    }

    /// Those with the most rounds and the rest are corrected apart, at half of `alpha` each, so that
    /// a few with fewer rounds still have a chance.
    fn test(&self, estimates: &[Estimate], alpha: f64) -> Vec<Test> {
        let most = estimates.iter().map(|it| it.ratios.rounds()).max();
        let families = group_by(0..estimates.len(), |&at| {
            Some(estimates[at].ratios.rounds()) == most
        });
        let alpha = alpha / families.len() as f64;
        let mut rank = RankTest::default();
        let mut tests = vec![Test::default(); estimates.len()];
        for family in families.values() {
            let members = || family.iter().map(|&at| &estimates[at]);
            let slower = holm(
                members().map(|it| rank.p_above(&it.ratios, self.bar(it, Direction::Slower))),
                alpha,
            );
            let cheaper = holm(
                members()
                    .map(|it| rank.p_below(&it.ratios, 1.0 / self.bar(it, Direction::Cheaper))),
                alpha,
            );
            let but_for_drift = holm(
                members().map(|it| rank.p_above(&it.ratios, self.criteria.margin())),
                alpha,
            );
            for (index, &at) in family.iter().enumerate() {
                tests[at] = Test {
                    was_possible: rank.best_p(&estimates[at].ratios) <= alpha / family.len() as f64,
                    slower: slower[index],
                    cheaper: cheaper[index],
                    slower_but_for_drift: but_for_drift[index],
                };
            }
        }
        tests
    }

    /// The factor that a change must pass: the threshold, and the host's drift on top.
    fn bar(&self, estimate: &Estimate, direction: Direction) -> f64 {
        match direction {
            Direction::Slower => self.criteria.margin() * estimate.drift.high,
            Direction::Cheaper => self.criteria.margin() / estimate.drift.low,
        }
    }

    fn significant_change(&self, estimate: &Estimate, test: Test) -> Option<Change> {
        if test.slower && estimate.ratio > self.bar(estimate, Direction::Slower) {
            Some(Change::Slower)
        } else if test.cheaper && 1.0 / estimate.ratio > self.bar(estimate, Direction::Cheaper) {
            Some(Change::Cheaper)
        } else {
            None
        }
    }

    /// What is said where no change is believed.
    fn uncalled(&self, estimate: &Estimate, test: Test, looks_slower: bool) -> Change {
        let margin = self.criteria.margin();
        let is_past_threshold_untested = match estimate.interval {
            None => estimate.worst_case() > margin,
            Some(interval) => !test.was_possible && interval.low > margin,
        };
        let is_shown_to_be_the_same = estimate.interval.is_some()
            && estimate.high() / estimate.drift.low <= margin
            && estimate.low() / estimate.drift.high >= 1.0 / margin;
        if looks_slower || test.slower_but_for_drift || is_past_threshold_untested {
            Change::Unsure
        } else if is_shown_to_be_the_same {
            Change::None
        } else {
            Change::Unsettled
        }
    }
}

/// How far the interval reaches to each side, as a factor.
fn reach(estimate: &Estimate) -> Option<f64> {
    estimate
        .interval
        .map(|interval| (interval.high / interval.low).sqrt())
}

/// The places of the next smaller and larger size of the same line.
pub fn neighbours(pairs: &[Pair], at: usize) -> impl Iterator<Item = usize> {
    let beside = [at.wrapping_sub(1), at + 1].into_iter();
    beside.filter(move |&other| pairs.get(other).is_some_and(|it| it.line == pairs[at].line))
}

/// What is known of one cell.
struct CellEvidence<'a> {
    judge: &'a Judge<'a>,
    pair: &'a Pair,
    estimate: &'a Estimate,
}

impl CellEvidence<'_> {
    fn change(&self, test: Test, neighbours: &[Self]) -> Change {
        if let Some(change) = self.judge.significant_change(self.estimate, test) {
            change
        } else if self.is_gross(Direction::Slower, neighbours) {
            Change::Slower
        } else if self.is_gross(Direction::Cheaper, neighbours) {
            Change::Cheaper
        } else {
            self.judge
                .uncalled(self.estimate, test, self.looks_slower(neighbours))
        }
    }

    /// Too large to need a test. The factors take in a threshold of up to 50%.
    fn is_gross(&self, direction: Direction, neighbours: &[Self]) -> bool {
        let margin = self.judge.criteria.margin();
        let unit = margin / margin.min(1.5);
        self.least_shared_change(direction, neighbours) >= unit * GROSS
            || self.least_change(direction) >= unit * GROSS_ALONE
    }

    fn looks_slower(&self, neighbours: &[Self]) -> bool {
        self.least_shared_change(Direction::Slower, neighbours) > self.judge.criteria.margin()
            || self.least_change(Direction::Slower) > self.judge.criteria.limit()
    }

    /// The factor by which it has changed at the least, given its interval, drift and coarseness.
    fn least_change(&self, direction: Direction) -> f64 {
        let (Pair { base, new, .. }, step) = (self.pair, self.judge.resolution_ns);
        let Estimate { drift, .. } = self.estimate;
        match direction {
            Direction::Slower => self.estimate.low().min((new - step) / base) / drift.high,
            Direction::Cheaper => (1.0 / self.estimate.high()).min((base - step) / new) * drift.low,
        }
    }

    /// The least change that this size and one of its neighbours both show. An only size needs none.
    fn least_shared_change(&self, direction: Direction, neighbours: &[Self]) -> f64 {
        let own = self.least_change(direction);
        let beside = neighbours.iter().map(|other| other.least_change(direction));
        beside
            .reduce(f64::max)
            .map_or(own, |beside| beside.min(own))
    }
}
