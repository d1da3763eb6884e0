//! Exact rank tests, Mann and Whitney's and Wilcoxon's; their intervals; and Holm's correction.

use crate::model::stats;
use itertools::{Itertools, iproduct};
use std::collections::HashMap;

/// More rounds than this are thinned to evenly spaced ranks, which errs on the side of caution.
const MOST_ROUNDS: usize = 64;
const MOST_PAIRS: usize = 256;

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

/// Two samples, as every estimate of their ratio that two of their values give.
pub struct Ratios {
    rising: Vec<f64>,
    design: Design,
}

/// The sizes of the samples.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Design {
    Independent(usize, usize),
    Paired(usize),
}

impl Ratios {
    /// Every new value over every base value.
    pub fn new(base: &[f64], new: &[f64]) -> Self {
        let (base, new) = (thinned(base, MOST_ROUNDS), thinned(new, MOST_ROUNDS));
        Self {
            rising: stats::sorted(iproduct!(&new, &base).map(|(new, base)| new / base)),
            design: Design::Independent(base.len(), new.len()),
        }
    }

    /// From the ratios within pairs: the geometric mean of every two, and each by itself.
    pub fn paired(ratios: &[f64]) -> Self {
        let ratios = thinned(ratios, MOST_PAIRS);
        let twos =
            (0..ratios.len()).flat_map(|second| (0..=second).map(move |first| (first, second)));
        Self {
            rising: stats::sorted(twos.map(|(i, j)| (ratios[i] * ratios[j]).sqrt())),
            design: Design::Paired(ratios.len()),
        }
    }

    /// The values in the smaller sample.
    pub fn rounds(&self) -> usize {
        match self.design {
            Design::Independent(base, new) => base.min(new),
            Design::Paired(pairs) => pairs,
        }
    }

    /// The Hodges-Lehmann estimate.
    pub fn median(&self) -> Option<f64> {
        stats::median(self.rising.iter().copied())
    }
}

fn thinned(values: &[f64], most: usize) -> Vec<f64> {
    let (all, kept) = (
        stats::sorted(values.iter().copied()),
        values.len().min(most),
    );
    (0..kept)
        .map(|i| all[(2 * i + 1) * all.len() / (2 * kept)])
        .collect()
}

/// At index u: the chance that u of the pairs of n and m like values are out of order.
fn mann_whitney(n: usize, m: usize) -> Vec<f64> {
    // Row j holds the distribution for i and j values. The largest value comes from the
    // first sample with chance i / (i + j), and is then out of order with all j others.
    let mut rows = vec![vec![1.0]; m + 1];
    for (i, j) in iproduct!(1..=n, 1..=m) {
        let first = i as f64 / (i + j) as f64;
        let mut next = vec![0.0; i * j + 1];
        add_scaled(&mut next[j..], &rows[j], first);
        add_scaled(&mut next, &rows[j - 1], 1.0 - first);
        rows[j] = next;
    }
    rows.swap_remove(m)
}

/// At index u: the chance that the ranks 1 to n, each taken on the toss of a coin, add up to u.
fn wilcoxon(n: usize) -> Vec<f64> {
    (1..=n).fold(vec![1.0], |chances, rank| {
        let mut next = vec![0.0; chances.len() + rank];
        add_scaled(&mut next, &chances, 0.5);
        add_scaled(&mut next[rank..], &chances, 0.5);
        next
    })
}

fn add_scaled(sums: &mut [f64], values: &[f64], factor: f64) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum += factor * value;
    }
}

/// Remembers the null distribution for each design.
#[derive(Default)]
pub struct RankTest(HashMap<Design, Vec<f64>>);

impl RankTest {
    /// At index u: the chance that at most u estimates lie below the true ratio.
    fn cumulative(&mut self, ratios: &Ratios) -> &[f64] {
        self.0.entry(ratios.design).or_insert_with_key(|&design| {
            let mut chances = match design {
                Design::Independent(n, m) => mann_whitney(n, m),
                Design::Paired(n) => wilcoxon(n),
            };
            for u in 1..chances.len() {
                chances[u] += chances[u - 1];
            }
            chances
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

    /// What the ratio is below, with 95% confidence. None with too few rounds to say.
    pub fn upper_bound(&mut self, ratios: &Ratios) -> Option<f64> {
        let above = self
            .cumulative(ratios)
            .partition_point(|&p| p <= 0.05)
            .checked_sub(1)?;
        Some(ratios.rising[ratios.rising.len() - 1 - above])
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
        fn the_paired_p_value_is_the_share_of_signs_as_extreme(signs in 0..256u32) {
            let below = |signs: u32| (0..8).filter(|bit| signs >> bit & 1 == 1).map(|bit| bit + 1).sum::<u32>();
            let share = (0..256).filter(|&other| below(other) <= below(signs)).count() as f64 / 256.0;
            let ratios: Vec<_> = (0..8).map(|bit| 1.1f64.powi((bit + 1) * (1 - 2 * (signs as i32 >> bit & 1)))).collect();
            prop_assert!((RankTest::default().p_above(&Ratios::paired(&ratios), 1.0) - share).abs() < 1e-9);
        }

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
