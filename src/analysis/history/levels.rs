//! Cutting a noisy series into stretches that each keep one level. Values are logarithms.

use crate::model::stats;
use itertools::Itertools;
use std::ops::Range;

/// A step must be this many standard errors high. That is far more than independent noise would
/// need, because a host has good days and bad.
const STANDARD_ERRORS: f64 = 6.0;
/// With fewer values than this, a step would be mistaken for noise.
pub const ENOUGH_TO_TELL_NOISE: usize = 5;
/// The noise that is assumed for a series with too few values.
const ASSUMED_SCATTER: f64 = 0.1;

#[derive(Debug)]
pub struct Level {
    pub places: Range<usize>,
    /// The median of the stretch.
    pub value: f64,
}

/// The standard deviation of a value around its level, estimated so that steps and outliers hardly affect it. It also looks
/// at the larger moves, because only those reveal a host that is sometimes busy.
pub fn noise(values: &[f64]) -> f64 {
    if values.len() < ENOUGH_TO_TELL_NOISE {
        return ASSUMED_SCATTER;
    }
    let moves = stats::sorted(values.iter().tuple_windows().map(|(a, b)| (b - a).abs()));
    let typical = stats::median(moves.iter().copied()).unwrap_or(0.0);
    let large = moves[moves.len() * 4 / 5 - 2];
    // The divisors are those quantiles for normal noise.
    (typical / 0.954).max(large / 1.81).max(1e-4)
}

/// Neighbouring levels differ by more than `least_step`. `values` is not empty.
pub fn levels(values: &[f64], least_step: f64) -> Vec<Level> {
    let level = |places: Range<usize>| Level {
        value: stats::median(values[places.clone()].iter().copied()).unwrap_or(0.0),
        places,
    };
    let cuts = best_cuts(
        &without_strays(values),
        (STANDARD_ERRORS * noise(values)).powi(2),
    );
    let mut levels = cuts
        .into_iter()
        .tuple_windows()
        .map(|(start, end)| level(start..end))
        .collect_vec();
    loop {
        let steps = levels
            .iter()
            .tuple_windows()
            .map(|(a, b)| (b.value - a.value).abs());
        match steps.enumerate().min_by(|(_, a), (_, b)| a.total_cmp(b)) {
            Some((at, step)) if step <= least_step => {
                let next = levels.remove(at + 1);
                levels[at] = level(levels[at].places.start..next.places.end);
            }
            _ => return levels,
        }
    }
}

/// A running median of five values. That removes one or two outliers, and does not move a step. The newest value is kept,
/// because no later value shows yet whether it is an outlier.
fn without_strays(values: &[f64]) -> Vec<f64> {
    let window = |at: usize| {
        let reach = (values.len() - 1 - at).min(2);
        values[at.saturating_sub(reach)..=at + reach]
            .iter()
            .copied()
    };
    (0..values.len())
        .filter_map(|at| stats::median(window(at)))
        .collect()
}

/// The cuts, both ends included, that give the least squared error plus `penalty` for each.
fn best_cuts(values: &[f64], penalty: f64) -> Vec<usize> {
    let mut sums = vec![0.0];
    values
        .iter()
        .for_each(|value| sums.push(sums[sums.len() - 1] + value));
    // For each prefix: its least cost, and where its last stretch then starts. The sum of squares does not depend on the
    // cuts, so it is left out.
    let (mut costs, mut starts) = (vec![0.0], vec![0]);
    for end in 1..=values.len() {
        let cost = |start: usize| {
            costs[start] + penalty - (sums[end] - sums[start]).powi(2) / (end - start) as f64
        };
        let best = (0..end)
            .map(|start| (cost(start), start))
            .min_by(|a, b| a.0.total_cmp(&b.0));
        let (cost, start) = best.expect("there is a start before each end");
        costs.push(cost);
        starts.push(start);
    }
    let backwards =
        std::iter::successors(Some(values.len()), |&end| (end > 0).then(|| starts[end]));
    backwards.sorted().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn starts(values: &[f64]) -> Vec<usize> {
        levels(values, 0.05)
            .iter()
            .map(|level| level.places.start)
            .collect()
    }

    fn noisy(seed: u64, length: usize, level: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..length)
            .map(|at| level(at) + 0.06 * (random.f64() - 0.5))
            .collect()
    }

    #[test]
    fn a_stray_is_a_level_only_while_it_is_the_newest() {
        assert_eq!(
            starts(&noisy(1, 30, |at| if at == 29 { 0.5 } else { 0.0 })),
            [0, 29]
        );
        assert_eq!(
            starts(&noisy(1, 30, |at| if at == 28 || at == 0 {
                0.5
            } else {
                0.0
            })),
            [0]
        );
    }

    #[test]
    fn a_short_spell_in_a_long_series_is_found() {
        let slow_period = noisy(
            2,
            1000,
            |at| if (500..506).contains(&at) { 0.2 } else { 0.0 },
        );
        assert_eq!(starts(&slow_period), [0, 500, 506]);
    }

    #[test]
    fn a_creep_adds_up() {
        assert!(starts(&noisy(3, 200, |at| at as f64 * 0.001)).len() > 1);
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_step_is_placed_and_none_is_made_up(seed: u64, step in 5..55usize) {
            assert_eq!(starts(&noisy(seed, 60, |_| 0.0)), [0]);
            assert_eq!(starts(&noisy(seed, 60, |at| if at < step { 0.0 } else { 0.2 })), [0, step]);
        }
    }
}
