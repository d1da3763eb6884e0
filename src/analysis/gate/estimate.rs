//! The ratio of NEW to BASE, for one cell or for several sizes taken together.

use super::drift::Drift;
use super::pairing::Pair;
use super::rank::{Interval, RankTest, Ratios};
use crate::model::{RoundMedian, stats};
use itertools::Itertools;
use std::collections::BTreeMap;

/// Rounds at the shared pace are used alone only if each side has this many.
const ENOUGH_ALIKE: usize = 6;

pub struct Estimate {
    pub ratio: f64,
    /// The 95% interval. None with too few rounds to have one.
    pub interval: Option<Interval>,
    /// The factors by which the host may have changed the cost.
    pub drift: Interval,
    /// The one-sided 95% bound, or without an interval the ratio itself.
    upper_bound: f64,
    pub(super) ratios: Ratios,
}

impl Estimate {
    /// The least that the ratio can be, if the host had no part in it.
    pub fn low(&self) -> f64 {
        self.interval.map_or(self.ratio, |interval| interval.low)
    }

    pub fn high(&self) -> f64 {
        self.interval.map_or(self.ratio, |interval| interval.high)
    }

    /// The greatest slow-down that noise and a faster host could be hiding.
    pub fn worst_case(&self) -> f64 {
        self.upper_bound / self.drift.low
    }
}

pub struct Estimator {
    /// Whether the runs took turns, so that each round of one belongs with the same round of the other.
    is_paired: bool,
    drift: Drift,
    test: RankTest,
}

/// One pair's rounds, or some of them.
struct Rounds<'a> {
    size: u64,
    base: Vec<&'a RoundMedian>,
    new: Vec<&'a RoundMedian>,
}

impl<'a> Rounds<'a> {
    fn of(pair: &'a Pair, keep: impl Fn(&&RoundMedian) -> bool) -> Self {
        Self {
            size: pair.cell.size,
            base: pair.base_rounds.iter().filter(&keep).collect(),
            new: pair.new_rounds.iter().filter(&keep).collect(),
        }
    }
}

impl Estimator {
    pub fn independent(drift: Drift) -> Self {
        Self {
            is_paired: false,
            drift,
            test: RankTest::default(),
        }
    }

    pub fn paired() -> Self {
        Self {
            is_paired: true,
            ..Self::independent(Drift::NONE)
        }
    }

    /// From all its rounds. The ratio is that of the two figures, or the typical one within a round.
    pub fn of_cell(&mut self, pair: &Pair) -> Estimate {
        let rounds = [Rounds::of(pair, |_| true)];
        let ratios = self.ratios(&rounds);
        let ratio = ratios.median().filter(|_| self.is_paired);
        self.estimate(ratio.unwrap_or(pair.new / pair.base), ratios, &rounds)
    }

    /// From each round's geometric mean over the sizes. A busy neighbour comes and goes many times
    /// in a run, so where it can this leaves out the cases that met the host at another speed.
    pub fn of_band(&mut self, pairs: &[Pair]) -> Estimate {
        let alike = pairs
            .iter()
            .map(|pair| Rounds::of(pair, |round| self.drift.is_at_shared_pace(round)));
        let mut rounds = alike.collect_vec();
        let is_whole = rounds
            .iter()
            .all(|it| !it.base.is_empty() && !it.new.is_empty());
        if !is_whole || self.ratios(&rounds).rounds() < ENOUGH_ALIKE {
            rounds = pairs
                .iter()
                .map(|pair| Rounds::of(pair, |_| true))
                .collect();
        }
        let ratios = self.ratios(&rounds);
        let of_figures = pairs.iter().map(|pair| pair.new / pair.base).collect_vec();
        let ratio = ratios.median().filter(|_| ratios.rounds() > 1);
        self.estimate(
            ratio.unwrap_or(stats::geometric_mean(&of_figures)),
            ratios,
            &rounds,
        )
    }

    fn estimate(&mut self, ratio: f64, ratios: Ratios, rounds: &[Rounds]) -> Estimate {
        let interval = self.test.interval(&ratios).map(|it| it.including(ratio));
        let upper_bound = interval.and(self.test.upper_bound(&ratios));
        Estimate {
            ratio,
            interval,
            upper_bound: upper_bound.unwrap_or(ratio).max(ratio),
            drift: self.drift.during(
                rounds[0].size,
                rounds.iter().flat_map(|it| it.base.iter().copied()),
                rounds.iter().flat_map(|it| it.new.iter().copied()),
            ),
            ratios,
        }
    }

    fn ratios(&self, cells: &[Rounds]) -> Ratios {
        let (mut base, mut new) = (ByRound::default(), ByRound::default());
        for cell in cells {
            // A round may lack some sizes, so each is first put on a common scale.
            let all = cell.base.iter().chain(&cell.new);
            let scale = stats::median(all.map(|round| round.ns)).filter(|_| cells.len() > 1);
            base.add(&cell.base, scale.unwrap_or(1.0));
            new.add(&cell.new, scale.unwrap_or(1.0));
        }
        let (base, new) = (base.means(), new.means());
        if self.is_paired {
            let within = new
                .iter()
                .filter_map(|(round, new)| Some(new / base.get(round)?));
            Ratios::paired(&within.collect_vec())
        } else {
            Ratios::new(
                &base.into_values().collect_vec(),
                &new.into_values().collect_vec(),
            )
        }
    }
}

#[derive(Default)]
struct ByRound(BTreeMap<u64, Vec<f64>>);

impl ByRound {
    fn add(&mut self, rounds: &[&RoundMedian], scale: f64) {
        for median in rounds {
            self.0
                .entry(median.round)
                .or_default()
                .push(median.ns / scale);
        }
    }

    fn means(self) -> BTreeMap<u64, f64> {
        let rounds = self.0.into_iter();
        rounds
            .map(|(round, values)| (round, stats::geometric_mean(&values)))
            .collect()
    }
}
