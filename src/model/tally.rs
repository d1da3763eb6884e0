//! The statistics of any number of timed calls, in bounded memory.

use super::stats::Stats;
use serde::{Deserialize, Serialize};

/// Percentiles are exact up to this many distinct values.
const EXACT: usize = 4096;
/// Past this many calls, even a tally that was asked to keep every call stops doing so.
const MOST_KEPT: usize = 10_000_000;

/// A real call's time, and the number of calls that it stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Weighted {
    pub ns: u64,
    pub weight: u64,
}

/// Count, mean, deviation and extremes are always exact. Past [`EXACT`] distinct values,
/// neighbours merge, and a percentile is a real call whose rank is slightly off.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    /// Calls not yet folded into the other fields, in the order of timing.
    pending: Vec<u64>,
    /// The calls before those, in the order of timing, if all are to be kept.
    kept: Option<Vec<u64>>,
    /// The calls as weighted values, in rising order.
    ranks: Vec<Weighted>,
    count: u64,
    mean: f64,
    /// The sum of squared distances from the mean.
    squares: f64,
    min: u64,
    max: u64,
}

impl Tally {
    /// A tally whose buffer is already resident, so that adding causes no page fault between timed calls.
    pub fn preallocated() -> Self {
        let mut pending = vec![1; EXACT];
        pending.clear();
        Self {
            pending,
            ..Self::default()
        }
    }

    /// Makes [`Self::subset`] give every call that is added from now on.
    pub fn keep_every_call(&mut self) {
        self.kept = Some(Vec::new());
    }

    /// Forgets every call so far. The buffer stays resident.
    pub fn clear(&mut self) {
        self.pending.clear();
        *self = Self {
            pending: std::mem::take(&mut self.pending),
            kept: self.kept.as_ref().map(|_| Vec::new()),
            ..Self::default()
        };
    }

    #[inline]
    pub fn add(&mut self, ns: u64) {
        if self.pending.len() == EXACT {
            self.fold();
        }
        self.pending.push(ns);
    }

    pub fn len(&self) -> u64 {
        self.count + self.pending.len() as u64
    }

    pub fn merge(&mut self, other: &Self) {
        let other = other.folded();
        self.absorb(
            &other.ranks,
            other.mean,
            other.squares,
            [other.min, other.max],
        );
    }

    /// A copy with the same statistics, which is small however many calls were kept.
    pub fn folded(&self) -> Self {
        let mut copy = Self {
            pending: self.pending.clone(),
            kept: None,
            ranks: self.ranks.clone(),
            ..*self
        };
        copy.fold();
        copy
    }

    fn fold(&mut self) {
        let values = || self.pending.iter().copied();
        let (Some(min), Some(max)) = (values().min(), values().max()) else {
            return;
        };
        let mean = values().map(|ns| ns as f64).sum::<f64>() / self.pending.len() as f64;
        let squares = values().map(|ns| (ns as f64 - mean).powi(2)).sum();
        let ranks: Vec<_> = values().map(|ns| Weighted { ns, weight: 1 }).collect();
        self.kept.take_if(|kept| kept.len() >= MOST_KEPT);
        if let Some(kept) = &mut self.kept {
            kept.extend(&self.pending);
        }
        self.pending.clear();
        self.absorb(&ranks, mean, squares, [min, max]);
    }

    fn absorb(&mut self, ranks: &[Weighted], mean: f64, squares: f64, [min, max]: [u64; 2]) {
        let added: u64 = ranks.iter().map(|calls| calls.weight).sum();
        if added == 0 {
            return;
        }
        let share = added as f64 / (self.count + added) as f64;
        self.squares += squares + (mean - self.mean).powi(2) * self.count as f64 * share;
        self.mean += (mean - self.mean) * share;
        self.min = if self.count == 0 {
            min
        } else {
            self.min.min(min)
        };
        self.max = self.max.max(max);
        self.count += added;

        let mut all = [&self.ranks, ranks].concat();
        all.sort_unstable();
        self.ranks = all.chunk_by(|a, b| a.ns == b.ns).map(condense).collect();
        if self.ranks.len() > EXACT {
            self.thin();
        }
    }

    /// Merges neighbours into groups of at most 2 / `EXACT` of all calls.
    fn thin(&mut self) {
        let most = (2 * self.count).div_ceil(EXACT as u64);
        let mut weight = self.ranks[0].weight;
        let groups = self.ranks.chunk_by(|_, next| {
            let fits = weight + next.weight <= most;
            weight = if fits {
                weight + next.weight
            } else {
                next.weight
            };
            fits
        });
        self.ranks = groups.map(condense).collect();
    }

    pub fn stats(&self) -> Stats {
        let all = self.folded();
        let n = all.count;
        if n == 0 {
            return Stats::default();
        }
        let at = |rank| value_at(&all.ranks, rank) as f64;
        Stats {
            mean: Some(all.mean),
            median: Some(at((n - 1) / 2).midpoint(at(n / 2))),
            min: Some(all.min as f64),
            p99: Some(at((n * 99).div_ceil(100) - 1)),
            max: Some(all.max as f64),
            stddev: (n > 1).then(|| (all.squares / (n - 1) as f64).sqrt()),
            trimmed_mean: Some(trimmed_mean(&all.ranks, n)),
        }
    }

    /// Every call in the order of timing or, if there are more than `most` and they were not kept,
    /// that many at evenly spaced ranks. The weights add up to the number of calls.
    pub fn subset(&self, most: u64) -> Vec<Weighted> {
        if self.kept.is_some() || (self.count == 0 && self.len() <= most) {
            let calls = self.kept.iter().flatten().chain(&self.pending);
            return calls.map(|&ns| Weighted { ns, weight: 1 }).collect();
        }
        let all = self.folded();
        let shares = most.min(all.count);
        let calls = (0..shares).map(|i| Weighted {
            ns: value_at(&all.ranks, (2 * i + 1) * all.count / (2 * shares)),
            weight: (i + 1) * all.count / shares - i * all.count / shares,
        });
        calls.collect()
    }
}

/// One entry for a group: its median value and its whole weight.
fn condense(group: &[Weighted]) -> Weighted {
    let weight: u64 = group.iter().map(|calls| calls.weight).sum();
    // One bit of the data chooses between two middle values, so that merging has no bias.
    let rank = (weight - u64::from(group[0].ns.count_ones() & 1)) / 2;
    Weighted {
        ns: value_at(group, rank),
        weight,
    }
}

/// At least one call is dropped from each end, if that leaves any.
pub(super) fn trimmed_mean(ranks: &[Weighted], count: u64) -> f64 {
    let cut = count.div_ceil(20).min((count - 1) / 2);
    let inside = |rank: u64| rank.clamp(cut, count - cut);
    let (mut passed, mut sum) = (0, 0.0);
    for calls in ranks {
        sum += calls.ns as f64 * (inside(passed + calls.weight) - inside(passed)) as f64;
        passed += calls.weight;
    }
    sum / (count - 2 * cut) as f64
}

fn value_at(ranks: &[Weighted], rank: u64) -> u64 {
    let mut passed = 0;
    let found = ranks.iter().find(|calls| {
        passed += calls.weight;
        passed > rank
    });
    found.map_or(0, |calls| calls.ns)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::stats;
    use proptest::prelude::*;

    fn tally(values: &[u64]) -> Tally {
        let mut tally = Tally::preallocated();
        values.iter().for_each(|&ns| tally.add(ns));
        tally
    }

    #[test]
    fn known_values() {
        let stats = tally(&(1..=200).rev().collect::<Vec<_>>()).stats();
        assert_eq!(
            (stats.mean, stats.median, stats.p99),
            (Some(100.5), Some(100.5), Some(198.0))
        );
        assert_eq!(tally(&[7]).stats().stddev, None);
        assert_eq!(tally(&[]).stats(), Stats::default());
        assert_eq!(times(&tally(&[3, 1, 2])), [3, 1, 2]);
    }

    #[test]
    fn one_stall_moves_the_mean_and_not_the_trimmed_mean() {
        let calm = vec![1170; 300];
        let stalled = tally(&[&calm[..], &[4_000_000]].concat()).stats();
        assert!(stalled.mean > Some(14_000.0));
        assert_eq!(
            (stalled.trimmed_mean, stalled.is_stalled()),
            (Some(1170.0), true)
        );
        assert!(!tally(&calm).stats().is_stalled());
        assert_eq!(tally(&[10, 30]).stats().trimmed_mean, Some(20.0));
    }

    fn times(tally: &Tally) -> Vec<u64> {
        tally.subset(51).iter().map(|calls| calls.ns).collect()
    }

    #[test]
    fn every_call_can_be_kept_in_order() {
        let values: Vec<_> = (0..10_000).rev().collect();
        let mut all = Tally::preallocated();
        all.keep_every_call();
        values.iter().for_each(|&ns| all.add(ns));
        assert_eq!(times(&all), values);
        assert_eq!(all.stats(), tally(&values).stats());
    }

    #[test]
    fn a_million_calls_stay_small_and_close_in_rank() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut values: Vec<_> = (0..1_000_000)
            .map(|i| random.u64(1000..1_000_000) + i)
            .collect();
        let all = tally(&values);
        values.sort_unstable();
        let rank = |value: Option<f64>| {
            values.partition_point(|&v| (v as f64) < value.unwrap()) as f64 / 1e6
        };
        assert!(all.ranks.len() <= EXACT + 1);
        assert!((rank(all.stats().median) - 0.5).abs() < 0.002);
        assert!((rank(all.stats().p99) - 0.99).abs() < 0.002);
        assert_eq!(all.stats().max, Some(values[999_999] as f64));
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn merged_rounds_match_the_plain_formulas(
            rounds in prop::collection::vec(prop::collection::vec(1..10_000_000_000u64, 2..200), 1..6)
        ) {
            let mut merged = Tally::default();
            rounds.iter().for_each(|round| merged.merge(&tally(round)));
            let all = stats::sorted(rounds.concat().into_iter().map(|ns| ns as f64));
            let n = all.len() as f64;
            let mean = all.iter().sum::<f64>() / n;
            let stddev = (all.iter().map(|v| (v - mean).powi(2)).sum::<f64>() / (n - 1.0)).sqrt();
            let found = merged.stats();
            let cut = all.len().div_ceil(20).min((all.len() - 1) / 2);
            let middle = &all[cut..all.len() - cut];
            let trimmed = middle.iter().sum::<f64>() / middle.len() as f64;
            prop_assert!((found.trimmed_mean.unwrap() - trimmed).abs() <= trimmed * 1e-12);
            prop_assert_eq!(found.median, stats::median(all.iter().copied()));
            prop_assert_eq!((found.min, found.max), (all.first().copied(), all.last().copied()));
            prop_assert!((found.mean.unwrap() - mean).abs() <= mean * 1e-12);
            prop_assert!((found.stddev.unwrap() - stddev).abs() <= stddev * 1e-9);
        }

        #[test]
        fn a_subset_holds_real_calls_and_the_median(values in prop::collection::vec(0..5000u64, 26..400)) {
            let values = &values[..(values.len() - 1) | 1];
            let subset = times(&tally(values));
            let weights = tally(values).subset(51).into_iter().map(|calls| calls.weight);
            prop_assert_eq!(weights.sum::<u64>(), values.len() as u64);
            prop_assert!(subset.len() <= 51 && subset.iter().all(|ns| values.contains(ns)));
            prop_assert_eq!(stats::median(subset.iter().map(|&ns| ns as f64)), tally(values).stats().median);
        }
    }
}
