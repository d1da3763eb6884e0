//! NEW over BASE for one statistic, and how far the sides' runs, boots or rounds disagree about it.

use super::pairing::Pair;
use crate::model::{Figures, Run, Statistic, stats};
use itertools::Itertools;

/// The chance of any false alarm in a comparison of runs that took turns.
const FALSE_ALARMS: f64 = 0.05;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Interval {
    pub low: f64,
    pub high: f64,
}

impl Interval {
    /// From the least of the values to the greatest.
    pub fn around(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let (low, high) = values.into_iter().minmax_by(f64::total_cmp).into_option()?;
        Some(Self { low, high })
    }

    pub fn is_within(self, margin: f64) -> bool {
        self.low >= 1.0 / margin && self.high <= margin
    }

    /// From NEW's fastest figure over BASE's slowest, to the reverse. `strays` says how many of a
    /// side's figures to leave out at each end.
    pub fn between(base: &[f64], new: &[f64], strays: fn(usize) -> usize) -> Option<Self> {
        let [base, new] = [base, new].map(|figures| {
            let (all, cut) = (
                stats::sorted(figures.iter().copied()),
                strays(figures.len()),
            );
            Self::around(all[cut..all.len() - cut].iter().copied())
        });
        Some(Self {
            low: new?.low / base?.high,
            high: new?.high / base?.low,
        })
    }
}

/// Which repeated measurements the two sides have. That decides how noise is estimated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Times of runs that were made apart.
    Runs,
    /// Times of two runs that took turns. Each round of one belongs with the same round of the other.
    Turns,
    /// Counts, and a side has only one boot.
    OneBoot,
    SeveralBoots,
}

impl Method {
    pub(super) fn of(base: &Run, new: &Run, pairs: &[Pair]) -> Self {
        let is_repeated = |pair: &Pair| pair.base.runs.len().min(pair.new.runs.len()) > 1;
        match new.clock().is_time() {
            true if base.took_turns_with(new) && pairs.iter().any(Pair::has_rounds) => Self::Turns,
            true => Self::Runs,
            false if pairs.iter().all(is_repeated) => Self::SeveralBoots,
            false => Self::OneBoot,
        }
    }

    pub fn is_counted(self) -> bool {
        matches!(self, Self::OneBoot | Self::SeveralBoots)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub statistic: Statistic,
    /// The two figures, as tables show them. For a band, they are those of its largest size.
    pub base: f64,
    pub new: f64,
    /// NEW over BASE, for the figures that tables show.
    pub ratio: f64,
    /// How far the runs, boots or rounds disagree about the ratio.
    pub range: Interval,
    /// The greatest ratio that the figures leave possible.
    pub worst_case: f64,
    /// Whether each side has several runs, boots or rounds in `range`.
    pub is_repeated: bool,
    /// Whether at least one side has.
    has_several_runs: bool,
}

impl Estimate {
    pub fn measured_range(&self) -> Option<Interval> {
        (self.is_repeated || self.has_several_runs).then_some(self.range)
    }
}

pub struct Estimator {
    pub method: Method,
    /// How many estimates the comparison makes. Each is a chance for a false alarm.
    pub estimates: usize,
}

impl Estimator {
    /// For one cell or for a band. Returns `None` if a side lacks the statistic.
    pub fn estimate(&self, pairs: &[Pair], statistic: Statistic) -> Option<Estimate> {
        let cells = pairs
            .iter()
            .filter_map(|pair| self.of_cell(pair, statistic));
        let cells = cells.collect_vec();
        let largest = *cells.last()?;
        // One stall can raise one size's tail by any factor, and one boot can be unlucky at one size.
        let is_tail = pairs[0].is_tail(statistic);
        let sum_up = |by_middle: bool, part: fn(&Estimate) -> f64| {
            let parts = stats::sorted(cells.iter().map(part));
            match by_middle {
                true => parts[(parts.len() - 1) / 2],
                false => stats::geometric_mean(&parts),
            }
        };
        let has_accidents = is_tail || self.method.is_counted();
        let ratio = sum_up(is_tail, |cell| cell.ratio);
        let whole = Estimate {
            ratio,
            range: Interval {
                low: sum_up(has_accidents, |cell| cell.range.low).min(ratio),
                high: sum_up(has_accidents, |cell| cell.range.high).max(ratio),
            },
            worst_case: sum_up(is_tail, |cell| cell.worst_case),
            is_repeated: cells.iter().all(|cell| cell.is_repeated),
            ..largest
        };
        let of_rounds = (self.method == Method::Turns).then(|| self.of_rounds(pairs, whole));
        of_rounds.flatten().or(Some(whole))
    }

    fn of_cell(&self, pair: &Pair, statistic: Statistic) -> Option<Estimate> {
        let (base, new) = (
            pair.base.shown.get(statistic)?,
            pair.new.shown.get(statistic)?,
        );
        let each = |runs: &[Figures]| {
            runs.iter()
                .filter_map(|run| run.get(statistic))
                .collect_vec()
        };
        let (base_runs, new_runs) = (each(&pair.base.runs), each(&pair.new.runs));
        let is_counted = self.method.is_counted();
        let strays = if is_counted { stray_boots } else { |_| 0 };
        let Interval { low, high } = Interval::between(&base_runs, &new_runs, strays)?;
        let (ratio, rounding) = (new / base, pair.rounding());
        Some(Estimate {
            statistic,
            base,
            new,
            ratio,
            range: Interval {
                low: low.min(ratio) / rounding,
                high: high.max(ratio) * rounding,
            },
            worst_case: if is_counted { high.max(ratio) } else { ratio } * rounding,
            is_repeated: base_runs.len().min(new_runs.len()) > 1,
            has_several_runs: base_runs.len().max(new_runs.len()) > 1,
        })
    }

    /// Adds the range that a sign test gives for the ratios within rounds. Returns `None` if there are too few rounds.
    fn of_rounds(&self, pairs: &[Pair], whole: Estimate) -> Option<Estimate> {
        let within = pairs
            .iter()
            .flat_map(|pair| pair.ratios_by_round(whole.statistic));
        let by_round = within.into_group_map().into_values();
        let ratios = stats::sorted(by_round.map(|ratios| stats::geometric_mean(&ratios)));
        let range = |chance| {
            let skipped = sign_test(ratios.len(), chance)?;
            Interval::around([
                ratios[skipped],
                whole.ratio,
                ratios[ratios.len() - 1 - skipped],
            ])
        };
        Some(Estimate {
            range: range(FALSE_ALARMS / self.estimates as f64)?,
            worst_case: range(FALSE_ALARMS)?.high,
            is_repeated: true,
            ..whole
        })
    }
}

/// How many boots to leave out at each end. Counts have no noise, but one boot can be unlucky.
fn stray_boots(boots: usize) -> usize {
    usize::from(boots > 2)
}

/// How many of `count` sorted values to drop from each end, so that the rest enclose the true median except with this
/// chance on each side. Returns `None` if there are too few values to reach this significance level.
fn sign_test(count: usize, chance: f64) -> Option<usize> {
    // As a logarithm, because 0.5 to the power of a few thousand rounds is 0.
    let (mut ln_exactly, mut at_most) = (count as f64 * 0.5f64.ln(), 0.0);
    let unlikely = (0..count).take_while(|&below| {
        at_most += ln_exactly.exp();
        ln_exactly += ((count - below) as f64 / (below + 1) as f64).ln();
        at_most <= chance
    });
    unlikely.last()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_sign_test_agrees_with_counting_all_outcomes(count in 1..12usize, chance in 0.0..0.3) {
            let share = |below| (0..1u32 << count).filter(|signs| signs.count_ones() as usize <= below).count() as f64 / f64::from(1 << count);
            prop_assert_eq!(sign_test(count, chance), (0..count).rfind(|&below| share(below) <= chance));
        }

        #[test]
        fn swapping_the_sides_inverts_the_range(
            base in prop::collection::vec(1.0..9.0, 1..9), new in prop::collection::vec(1.0..9.0, 1..9),
        ) {
            let ratio = stats::median(new.clone()).unwrap() / stats::median(base.clone()).unwrap();
            for strays in [|_| 0, stray_boots] {
                let (forth, back) = (Interval::between(&base, &new, strays).unwrap(), Interval::between(&new, &base, strays).unwrap());
                prop_assert!((forth.low * back.high - 1.0).abs() < 1e-9);
                prop_assert!(forth.low <= ratio && ratio <= forth.high);
            }
        }
    }

    #[test]
    fn the_sign_test_takes_thousands_of_rounds() {
        assert_eq!(sign_test(10_000, 0.025), Some(4901));
    }
}
