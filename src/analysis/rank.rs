//! The Mann-Whitney rank test, exact; its confidence interval; and Holm's correction.

use crate::model::stats;
use itertools::Itertools;
use std::collections::HashMap;

/// More rounds than this are thinned to evenly spaced ranks, which errs on the side of caution.
const MOST_ROUNDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    pub const ONE: Self = Self {
        low: 1.0,
        high: 1.0,
    };

    /// From the least of the values to the greatest.
    pub fn around(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let (low, high) = values.into_iter().minmax_by(f64::total_cmp).into_option()?;
        Some(Self { low, high })
    }

    pub fn including(self, value: f64) -> Self {
        Self {
            low: self.low.min(value),
            high: self.high.max(value),
        }
    }
}

/// Two samples, as the ratio of every new value to every base value.
pub struct Ratios {
    rising: Vec<f64>,
    sizes: (usize, usize),
}

impl Ratios {
    pub fn new(base: &[f64], new: &[f64]) -> Self {
        let (base, new) = (thinned(base), thinned(new));
        let rising = stats::sorted(
            new.iter()
                .flat_map(|new| base.iter().map(move |base| new / base)),
        );
        Self {
            rising,
            sizes: (base.len(), new.len()),
        }
    }

    /// The Hodges-Lehmann estimate.
    pub fn median(&self) -> Option<f64> {
        stats::median(self.rising.iter().copied())
    }
}

fn thinned(values: &[f64]) -> Vec<f64> {
    let (all, kept) = (
        stats::sorted(values.iter().copied()),
        values.len().min(MOST_ROUNDS),
    );
    (0..kept)
        .map(|i| all[(2 * i + 1) * all.len() / (2 * kept)])
        .collect()
}

/// Remembers the null distribution for each pair of sample sizes.
#[derive(Default)]
pub struct RankTest(HashMap<(usize, usize), Vec<f64>>);

impl RankTest {
    /// At index u: the chance that at most u pairs are out of order, if both samples are alike.
    fn cumulative(&mut self, ratios: &Ratios) -> &[f64] {
        self.0.entry(ratios.sizes).or_insert_with_key(|&(n, m)| {
            // Row j holds the distribution for i and j values. The largest value comes from the
            // first sample with chance i / (i + j), and is then out of order with all j others.
            let mut rows = vec![vec![1.0]; m + 1];
            for i in 1..=n {
                for j in 1..=m {
                    let first = i as f64 / (i + j) as f64;
                    let mut next = vec![0.0; i * j + 1];
                    rows[j]
                        .iter()
                        .zip(&mut next[j..])
                        .for_each(|(p, sum)| *sum += first * p);
                    rows[j - 1]
                        .iter()
                        .zip(&mut next)
                        .for_each(|(p, sum)| *sum += (1.0 - first) * p);
                    rows[j] = next;
                }
            }
            let mut cumulative = rows.swap_remove(m);
            for u in 1..cumulative.len() {
                cumulative[u] += cumulative[u - 1];
            }
            cumulative
        })
    }

    /// The smallest p-value that samples of these sizes can give.
    pub fn best_p(&mut self, ratios: &Ratios) -> f64 {
        self.cumulative(ratios)[0]
    }

    /// The one-sided p-value for new > base x `factor`. Ties count against it.
    pub fn p_above(&mut self, ratios: &Ratios, factor: f64) -> f64 {
        self.cumulative(ratios)[ratios.rising.partition_point(|&ratio| ratio <= factor)]
    }

    pub fn p_below(&mut self, ratios: &Ratios, factor: f64) -> f64 {
        self.cumulative(ratios)
            [ratios.rising.len() - ratios.rising.partition_point(|&ratio| ratio < factor)]
    }

    /// The 95% interval of the ratio. None with too few rounds to have one.
    pub fn interval(&mut self, ratios: &Ratios) -> Option<Interval> {
        let outside = self
            .cumulative(ratios)
            .partition_point(|&p| p <= 0.025)
            .checked_sub(1)?;
        Some(Interval {
            low: ratios.rising[outside],
            high: ratios.rising[ratios.rising.len() - 1 - outside],
        })
    }
}

/// Which p-values are significant, with a chance of at most `alpha` that any of them is a false alarm.
pub fn holm(p_values: impl IntoIterator<Item = f64>, alpha: f64) -> Vec<bool> {
    let p_values = p_values.into_iter().collect_vec();
    let rising = stats::sorted(p_values.iter().copied());
    let passed = rising
        .iter()
        .enumerate()
        .take_while(|&(rank, &p)| p <= alpha / (rising.len() - rank) as f64);
    let largest = passed.last().map_or(-1.0, |(_, &p)| p);
    p_values.iter().map(|&p| p <= largest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn known_values() {
        let base: Vec<_> = (1..=10).map(f64::from).collect();
        let apart = Ratios::new(&base, &base.iter().map(|v| v + 10.0).collect::<Vec<_>>());
        let mut test = RankTest::default();
        assert!((test.p_above(&apart, 1.0) - 1.0 / 184_756.0).abs() < 1e-12);
        // The two-sided 5% critical value for 10 and 10 is 23.
        assert_eq!(
            test.interval(&apart),
            Some(Interval {
                low: apart.rising[23],
                high: apart.rising[76]
            })
        );
        assert_eq!(test.interval(&Ratios::new(&base[..3], &base[..3])), None);
        assert_eq!(test.best_p(&Ratios::new(&[], &base)), 1.0);
        assert_eq!(
            holm([0.04, 0.01, 0.03, 0.005], 0.05),
            [false, true, false, true]
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_p_value_is_the_share_of_splits_as_extreme(
            values in Just((1..=10).map(f64::from).collect::<Vec<_>>()).prop_shuffle(),
            n in 1..10u32,
        ) {
            let disorder = |mask: u32| {
                let side = |bit| values.iter().enumerate().filter(move |(i, _)| mask >> i & 1 == bit).map(|(_, v)| v);
                side(1).map(|base| side(0).filter(|&new| new < base).count()).sum::<usize>()
            };
            let splits: Vec<_> = (0..1024u32).filter(|mask| mask.count_ones() == n).map(disorder).collect();
            let share = splits.iter().filter(|&&u| u <= disorder((1 << n) - 1)).count() as f64 / splits.len() as f64;
            let (base, new) = values.split_at(n as usize);
            let mut test = RankTest::default();
            prop_assert!((test.p_above(&Ratios::new(base, new), 1.0) - share).abs() < 1e-9);
            prop_assert!((test.p_below(&Ratios::new(new, base), 1.0) - share).abs() < 1e-9);
        }
    }
}
