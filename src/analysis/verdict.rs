//! Which changes to believe. The rules and their reasons are in docs/compare.md.

use super::pairing::{Change, Pair};
use super::rank::{Interval, RankTest, Ratios, holm};
use crate::model::{Clock, Run};

/// The chance of any false alarm in one comparison, on a host that does not drift.
const ALPHA: f64 = 0.05;
/// A change of this factor is believed without a test if the next size shows it too.
const GROSS: f64 = 2.0;
/// And one of this factor even if it stands alone.
const GROSS_ALONE: f64 = 3.0;

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    NoRegression,
    TooNoisy,
    Regression,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoRegression => "no regression",
            Self::Regression => "regression",
            Self::TooNoisy => "too noisy to tell",
        }
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Slower,
    Cheaper,
}

/// How far the control loops moved from BASE to NEW: the lowest and highest ratio, taking in 1.
pub fn drift(base: &Run, new: &Run) -> Option<Interval> {
    let ratios = base
        .control
        .iter()
        .filter_map(|(name, rounds)| Ratios::new(rounds, new.control.get(name)?).median());
    Interval::around(ratios).map(|drift| drift.including(1.0))
}

pub struct Judge {
    /// 1 + the threshold.
    pub margin: f64,
    pub drift: Interval,
    pub clock: Clock,
    /// The step between the times that the coarser side can hold.
    pub resolution_ns: f64,
}

impl Judge {
    /// Sets each pair's interval and change. `pairs` is sorted by line, then size.
    pub fn decide(&self, pairs: &mut [Pair]) {
        let mut test = RankTest::default();
        let ratios: Vec<_> = pairs
            .iter()
            .map(|pair| Ratios::new(&pair.base_rounds, &pair.new_rounds))
            .collect();
        let level = ALPHA / pairs.len() as f64;
        for (pair, ratios) in pairs.iter_mut().zip(&ratios) {
            pair.interval = test
                .interval(ratios)
                .map(|interval| interval.including(pair.ratio()));
            pair.tested = !self.clock.is_time() || test.best_p(ratios) <= level;
        }
        let (up, down) = (
            self.bar(Direction::Slower),
            1.0 / self.bar(Direction::Cheaper),
        );
        let slower = holm(ratios.iter().map(|ratios| test.p_above(ratios, up)), ALPHA);
        let cheaper = holm(
            ratios.iter().map(|ratios| test.p_below(ratios, down)),
            ALPHA,
        );
        let slower_but_for_drift = holm(
            ratios
                .iter()
                .map(|ratios| test.p_above(ratios, self.margin)),
            ALPHA,
        );
        for at in 0..pairs.len() {
            let beside = [at.wrapping_sub(1), at + 1]
                .into_iter()
                .filter_map(|at| pairs.get(at));
            let evidence = Evidence {
                judge: self,
                pair: &pairs[at],
                neighbours: beside
                    .filter(|other| other.line == pairs[at].line)
                    .collect(),
                passes_as_slower: slower[at],
                passes_as_cheaper: cheaper[at],
                passes_but_for_drift: slower_but_for_drift[at],
            };
            pairs[at].change = evidence.change();
        }
    }

    /// The factor that a change must pass: the threshold, and the host's drift on top.
    fn bar(&self, direction: Direction) -> f64 {
        match direction {
            Direction::Slower => self.margin * self.drift.high,
            Direction::Cheaper => self.margin / self.drift.low,
        }
    }

    /// The factor by which a pair has changed at the least, given its interval and its coarseness.
    fn least_change(&self, pair: &Pair, direction: Direction) -> f64 {
        let (coarse, sure) = match direction {
            Direction::Slower => (
                (pair.new - self.resolution_ns) / pair.base,
                pair.interval.map(|it| it.low),
            ),
            Direction::Cheaper => (
                (pair.base - self.resolution_ns) / pair.new,
                pair.interval.map(|it| 1.0 / it.high),
            ),
        };
        sure.map_or(coarse, |sure| sure.min(coarse))
    }
}

/// What is known of one pair.
struct Evidence<'a> {
    judge: &'a Judge,
    pair: &'a Pair,
    /// The next smaller and larger size.
    neighbours: Vec<&'a Pair>,
    // The rank test's answers, after Holm's correction.
    passes_as_slower: bool,
    passes_as_cheaper: bool,
    passes_but_for_drift: bool,
}

impl Evidence<'_> {
    fn change(&self) -> Change {
        if self.is_believed(Direction::Slower) {
            Change::Slower
        } else if self.is_believed(Direction::Cheaper) {
            Change::Cheaper
        } else if self.judge.clock.is_time() && self.looks_slower() {
            Change::Unsure
        } else {
            Change::None
        }
    }

    fn is_believed(&self, direction: Direction) -> bool {
        if self.judge.clock.is_time() {
            self.is_significant(direction) || self.is_gross(direction)
        } else {
            self.judge.least_change(self.pair, direction) > self.judge.margin
        }
    }

    fn is_significant(&self, direction: Direction) -> bool {
        let (passes, factor) = match direction {
            Direction::Slower => (self.passes_as_slower, self.pair.ratio()),
            Direction::Cheaper => (self.passes_as_cheaper, 1.0 / self.pair.ratio()),
        };
        self.pair.tested && passes && factor > self.judge.bar(direction)
    }

    /// Too large to need a test. The factors take in a threshold of up to 50%.
    fn is_gross(&self, direction: Direction) -> bool {
        let unit = self.judge.bar(direction) / self.judge.margin.min(1.5);
        self.least_shared_change(direction) >= unit * GROSS
            || self.judge.least_change(self.pair, direction) >= unit * GROSS_ALONE
    }

    fn looks_slower(&self) -> bool {
        self.passes_but_for_drift
            || self.least_shared_change(Direction::Slower) > self.judge.margin
            || (!self.pair.tested && self.pair.ratio() > self.judge.margin)
    }

    /// The least change that this size and one of its neighbours both show. An only size needs none.
    fn least_shared_change(&self, direction: Direction) -> f64 {
        let own = self.judge.least_change(self.pair, direction);
        let beside = self
            .neighbours
            .iter()
            .map(|pair| self.judge.least_change(pair, direction));
        beside
            .reduce(f64::max)
            .map_or(own, |beside| beside.min(own))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cell, Row, Stats, stats};

    /// Rounds that lie evenly within `scatter` of `median`.
    fn row(median: f64, rounds: u32, scatter: f64) -> Row {
        let step = 2.0 * scatter / f64::from(rounds);
        let round_medians: Vec<_> = (0..rounds)
            .map(|i| median * (1.0 - scatter + step * (f64::from(i) + 0.5)))
            .collect();
        let stats = Stats {
            median: stats::median(round_medians.iter().copied()),
            ..Stats::default()
        };
        Row {
            stats,
            round_medians,
            ..Row::default()
        }
    }

    const QUIET: Judge = Judge {
        margin: 1.05,
        drift: Interval::ONE,
        clock: Clock::Native,
        resolution_ns: 0.0,
    };

    /// `ratios` are those of neighbouring sizes.
    fn changes(judge: Judge, ratios: &[f64], rounds: u32, scatter: f64) -> Vec<Change> {
        let base = row(1000.0, rounds, scatter);
        let pairs = ratios.iter().map(|ratio| {
            Pair::of(
                &Cell::default(),
                &base,
                &row(1000.0 * ratio, rounds, scatter),
            )
        });
        let mut pairs: Vec<_> = pairs.flatten().collect();
        judge.decide(&mut pairs);
        pairs.iter().map(|pair| pair.change).collect()
    }

    #[test]
    fn a_significant_change_is_past_the_threshold_and_clear_of_the_scatter() {
        assert_eq!(
            changes(QUIET, &[1.1, 1.04, 0.9], 10, 0.01),
            [Change::Slower, Change::None, Change::Cheaper]
        );
        assert_ne!(changes(QUIET, &[1.1], 10, 0.3), [Change::Slower]);
    }

    #[test]
    fn drift_raises_the_bar() {
        let drifting = Judge {
            drift: Interval {
                low: 1.0,
                high: 1.2,
            },
            ..QUIET
        };
        assert_eq!(
            changes(drifting, &[1.2, 1.4], 10, 0.01),
            [Change::Unsure, Change::Slower]
        );
    }

    #[test]
    fn a_gross_change_needs_a_neighbour_or_to_be_threefold() {
        assert_eq!(changes(QUIET, &[2.1, 2.1], 1, 0.0), [Change::Slower; 2]);
        assert_eq!(changes(QUIET, &[2.1], 1, 0.0), [Change::Slower]);
        assert_eq!(changes(QUIET, &[2.1, 1.0], 1, 0.0)[0], Change::Unsure);
        assert_eq!(changes(QUIET, &[3.1, 1.0], 1, 0.0)[0], Change::Slower);
        assert_eq!(
            changes(
                Judge {
                    resolution_ns: 1000.0,
                    ..QUIET
                },
                &[2.1],
                1,
                0.0
            ),
            [Change::Unsure]
        );
    }

    #[test]
    fn counts_need_no_test() {
        let counted = Judge {
            clock: Clock::Counted,
            ..QUIET
        };
        assert_eq!(
            changes(counted, &[1.06, 1.04, 0.94], 1, 0.0),
            [Change::Slower, Change::None, Change::Cheaper]
        );
    }
}
