//! NEW over BASE for one statistic, and how far noise may have moved that ratio.

use super::host::{Host, SLOW_PERIOD};
use super::pairing::Pair;
use crate::model::{Figures, Statistic, stats};
use itertools::Itertools;

/// The noise that is assumed when a side has only one run, and so cannot show its own.
const USUAL_NOISE: f64 = 1.05;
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

    fn widened(self, factor: f64) -> Self {
        Self {
            low: self.low / factor,
            high: self.high * factor,
        }
    }
}

/// What the two sides offer as repeated measurements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    /// Times, and a side has only one run.
    OneRun,
    SeveralRuns,
    /// Times of two runs that took turns. Each round of one belongs with the same round of the other.
    Turns,
    /// Counts, and a side has only one boot.
    OneBoot,
    SeveralBoots,
}

impl Method {
    pub fn is_counted(self) -> bool {
        matches!(self, Self::OneBoot | Self::SeveralBoots)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub statistic: Statistic,
    /// The two figures. For a band, they are those of its largest size.
    pub base: f64,
    pub new: f64,
    pub ratio: f64,
    /// The factor in that ratio for which a busier host may account.
    pub of_the_host: f64,
    /// A change is reported only if all of this range shows it.
    pub range: Interval,
    /// The greatest ratio that the usual noise may be hiding.
    pub worst_case: f64,
    /// False if the range rests on assumed noise.
    pub noise_is_measured: bool,
}

impl Estimate {
    pub fn beyond_the_host(&self) -> f64 {
        self.ratio / self.of_the_host
    }

    pub fn measured_range(&self) -> Option<Interval> {
        self.noise_is_measured.then_some(self.range)
    }
}

pub struct Estimator {
    pub method: Method,
    /// The step between the times that the coarser side can hold.
    pub resolution_ns: f64,
    pub host: Host,
    /// How many estimates the comparison makes. Each is a chance for a false alarm.
    pub estimates: usize,
}

impl Estimator {
    /// For one cell, or for a band as the geometric mean of its cells. None if a side lacks the statistic.
    pub fn estimate(&self, pairs: &[Pair], statistic: Statistic) -> Option<Estimate> {
        let cells = pairs
            .iter()
            .filter_map(|pair| self.of_cell(pair, statistic))
            .collect_vec();
        let largest = *cells.last()?;
        if self.method == Method::Turns
            && let Some(estimate) = self.of_rounds(pairs, largest)
        {
            return Some(estimate);
        }
        let mean = |part: fn(&Estimate) -> f64| {
            stats::geometric_mean(&cells.iter().map(part).collect_vec())
        };
        Some(Estimate {
            ratio: mean(|cell| cell.ratio),
            of_the_host: mean(|cell| cell.of_the_host),
            range: Interval {
                low: mean(|cell| cell.range.low),
                high: mean(|cell| cell.range.high),
            },
            worst_case: mean(|cell| cell.worst_case),
            noise_is_measured: cells.iter().all(|cell| cell.noise_is_measured),
            ..largest
        })
    }

    fn of_cell(&self, pair: &Pair, statistic: Statistic) -> Option<Estimate> {
        let rising =
            |runs: &[Figures]| stats::sorted(runs.iter().filter_map(|run| run.get(statistic)));
        let (base, new) = (rising(&pair.base_runs), rising(&pair.new_runs));
        if base.is_empty() || new.is_empty() {
            None
        } else if self.method.is_counted() {
            Some(of_boots(statistic, &base, &new))
        } else {
            Some(self.of_runs(statistic, pair.cell.size, &base, &new))
        }
    }

    /// Noise only ever adds time, so each side is represented by its best run.
    fn of_runs(&self, statistic: Statistic, size: u64, base: &[f64], new: &[f64]) -> Estimate {
        let gap = |runs: &[f64]| Some(runs.get(1)? / runs[0]);
        let measured = gap(base).zip(gap(new)).map(|(base, new)| base.max(new));
        let noise = measured.unwrap_or(slow_period(base.len().max(new.len())));
        let rounding =
            (1.0 + self.resolution_ns / 2.0 / base[0]) * (1.0 + self.resolution_ns / 2.0 / new[0]);
        // The best of 3 runs is set against the 2nd best of 6, because more runs find a lower best.
        let matched =
            |runs: &[f64], other: &[f64]| runs[(runs.len() / other.len()).saturating_sub(1)];
        let of_the_host = self.host.added_to_new(statistic, size);
        let range = Interval {
            low: new[0] / matched(base, new) / of_the_host,
            high: matched(new, base) / base[0] * self.host.added_to_base,
        };
        let ratio = new[0] / base[0];
        // One run may be older than the change. So of three or more, NEW's best cannot pass alone.
        let of_second_best = base
            .get(1)
            .filter(|_| new.len() > 2)
            .map_or(0.0, |base| new[1] / base);
        Estimate {
            statistic,
            base: base[0],
            new: new[0],
            ratio,
            of_the_host,
            range: range.widened(noise * rounding),
            worst_case: (ratio * gap(base).unwrap_or(USUAL_NOISE)).max(of_second_best)
                * rounding
                * self.host.added_to_base,
            noise_is_measured: measured.is_some(),
        }
    }

    /// The median of the ratios within rounds, with the range that a sign test gives.
    fn of_rounds(&self, pairs: &[Pair], largest: Estimate) -> Option<Estimate> {
        let within = pairs
            .iter()
            .flat_map(|pair| pair.ratios_by_round(largest.statistic));
        let by_round = within.into_group_map().into_values();
        let ratios = stats::sorted(by_round.map(|ratios| stats::geometric_mean(&ratios)));
        let ratio = stats::median(ratios.iter().copied())?;
        let range = |chance, assumed_noise| {
            let outside = sign_test(ratios.len(), chance);
            let skipped = outside.unwrap_or(0);
            let range = Interval {
                low: ratios[skipped],
                high: ratios[ratios.len() - 1 - skipped],
            };
            range.widened(if outside.is_some() {
                1.0
            } else {
                assumed_noise
            })
        };
        Some(Estimate {
            ratio,
            range: range(
                FALSE_ALARMS / self.estimates as f64,
                slow_period(ratios.len()),
            ),
            worst_case: range(FALSE_ALARMS, USUAL_NOISE).high,
            noise_is_measured: sign_test(ratios.len(), FALSE_ALARMS / self.estimates as f64)
                .is_some(),
            ..largest
        })
    }
}

/// The more runs there are, the less likely it is that a slow period has passed unseen.
fn slow_period(runs: usize) -> f64 {
    SLOW_PERIOD.powf(1.0 / runs as f64)
}

/// Counts have no noise, but a boot can have an accident. Of three boots or more, the highest and
/// the lowest are left out.
fn of_boots(statistic: Statistic, base: &[f64], new: &[f64]) -> Estimate {
    let noise_is_measured = base.len().min(new.len()) > 1;
    let [(base, base_low, base_high), (new, new_low, new_high)] = [base, new].map(|boots| {
        let (last, left_out) = (boots.len() - 1, usize::from(boots.len() > 2));
        (boots[last / 2], boots[left_out], boots[last - left_out])
    });
    let range = Interval {
        low: new_low / base_high,
        high: new_high / base_low,
    };
    Estimate {
        statistic,
        base,
        new,
        ratio: new / base,
        of_the_host: 1.0,
        range,
        worst_case: range.high,
        noise_is_measured,
    }
}

/// The most of `count` values that lie below their true median with at most this chance.
/// None if even none of them doing so is more likely than that.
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
            let estimator = Estimator { method: Method::SeveralRuns, resolution_ns: 0.1, host: Host::STEADY, estimates: 1 };
            let (base, new) = (stats::sorted(base), stats::sorted(new));
            let both = |a: &[f64], b: &[f64]| [estimator.of_runs(Statistic::Min, 1, a, b), of_boots(Statistic::Min, a, b)];
            for (forth, back) in both(&base, &new).into_iter().zip(both(&new, &base)) {
                prop_assert!((forth.range.low * back.range.high - 1.0).abs() < 1e-9);
                prop_assert!(forth.range.low <= forth.ratio && forth.ratio <= forth.range.high.min(forth.worst_case));
            }
        }
    }

    #[test]
    fn the_sign_test_takes_thousands_of_rounds() {
        assert_eq!(sign_test(10_000, 0.025), Some(4901));
    }
}
