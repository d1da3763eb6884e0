//! One mode, op and band of sizes, from run to run.

use super::levels::{self, Level};
use crate::analysis::gate::bands::band_of;
use crate::analysis::gate::capacity::{self, is_capacity};
use crate::analysis::gate::pairing::is_control;
use crate::model::{Cell, Row, Run, group_by, stats};
use itertools::Itertools;
use std::collections::{BTreeMap, HashMap};

/// With fewer runs than this, how far the cost follows the host cannot be told.
const ENOUGH_TO_FIT: usize = 8;

/// Minima are followed where they scatter this many times less than medians, ...
const STEADIER: f64 = 3.0;
/// ... unless the medians have parted from them by this factor, which a busy host does not explain.
pub const MOST_PARTING: f64 = 1.3;

/// A busy host has been seen to slow calls by this power of what it does to the pacing loop.
const HOST_LEVERAGE: f64 = 3.0;

pub struct Trend {
    /// As in `plain reg`.
    pub line: String,
    pub smallest: u64,
    pub largest: u64,
    /// If so its "cost" is 1 over the bytes reached, so that more is worse here too.
    pub is_capacity: bool,
    /// The place of each run that has a figure.
    pub runs: Vec<usize>,
    /// For each of those: the logarithm of its cost, relative to the first level.
    pub values: Vec<f64>,
    /// Their places are among the values.
    pub levels: Vec<Level>,
    /// Whether the values are of each run's quickest calls, and not of its medians.
    pub follows_minima: bool,
    /// Whether the newest level is young, and all its runs met a host slow enough to account for it.
    pub may_be_the_host: bool,
    scatter: f64,
}

/// A figure, and the place of its run.
type Figure = (usize, f64);

/// One cell's, as logarithms.
#[derive(Default)]
struct Figures {
    medians: Vec<Figure>,
    minima: Vec<Figure>,
}

impl Trend {
    pub fn all(runs: &[Run], margin: f64) -> Vec<Self> {
        let mut cells = indexmap::IndexMap::<Cell, Figures>::new();
        for (place, run) in runs.iter().enumerate() {
            let rows = run.rows.iter().filter(|row| !is_control(&row.cell));
            for (cell, rows) in group_by(rows, |row| capacity::without_result(&row.cell)) {
                let row = capacity::typical(rows.into_iter());
                if let Some(cost) = cost(row) {
                    let figures = cells.entry(cell).or_default();
                    figures.medians.push((place, cost.ln()));
                    let least = row
                        .stats
                        .min
                        .filter(|&ns| ns > 0.0 && row.clock.is_time() && !is_capacity(&row.cell));
                    figures.minima.extend(least.map(|ns| (place, ns.ln())));
                }
            }
        }
        let paces = runs.iter().map(pace).collect_vec();
        let lines = group_by(cells, |(cell, _)| cell.line()).into_values();
        let bands = lines.flat_map(|cells| {
            let rising = cells.into_iter().sorted_by_key(|(cell, _)| cell.size);
            group_by(rising, |(cell, _)| band_of(cell.size)).into_values()
        });
        bands
            .map(|cells| Self::of(&cells, &paces, margin))
            .collect()
    }

    fn of(cells: &[(Cell, Figures)], paces: &[Option<f64>], margin: f64) -> Self {
        let series = |part: fn(&Figures) -> &[Figure]| {
            let parts = cells.iter().map(|(_, figures)| part(figures)).collect_vec();
            let (runs, mut values): (Vec<_>, Vec<_>) = mean_by_run(&parts).unzip();
            discount_host(
                &mut values,
                &runs.iter().map(|&run| paces[run]).collect_vec(),
            );
            (runs, values)
        };
        let (runs, medians) = series(|figures| &figures.medians);
        let (runs_with_minima, minima) = series(|figures| &figures.minima);
        let follows_minima = runs == runs_with_minima && are_better(&minima, &medians);
        let mut values = if follows_minima { minima } else { medians };
        let mut levels = levels::levels(&values, margin.ln());
        let first = levels[0].value;
        values.iter_mut().for_each(|value| *value -= first);
        levels.iter_mut().for_each(|level| level.value -= first);
        let (smallest, _) = &cells[0];
        let (largest, _) = &cells[cells.len() - 1];
        Self {
            line: smallest.line(),
            smallest: smallest.size,
            largest: largest.size,
            is_capacity: is_capacity(smallest),
            follows_minima,
            may_be_the_host: may_be_the_host(
                &levels,
                &runs.iter().map(|&run| paces[run]).collect_vec(),
            ),
            scatter: levels::scatter(&values),
            runs,
            values,
            levels,
        }
    }

    /// The newest level over the first.
    pub fn overall(&self) -> f64 {
        self.newest_level().value.exp()
    }

    /// The newest level over the best before it; 1 if it is the best.
    pub fn above_best(&self) -> f64 {
        let best = self
            .levels
            .iter()
            .map(|level| level.value)
            .fold(f64::MAX, f64::min);
        (self.newest_level().value - best).exp()
    }

    /// The newest run's cost over the median of the others.
    pub fn newest_ratio(&self) -> Option<f64> {
        let (newest, others) = self.values.split_last()?;
        Some((newest - stats::median(others.iter().copied())?).exp())
    }

    /// The place of the first run of each new level, with its cost over the last level's.
    pub fn steps(&self) -> impl Iterator<Item = (usize, f64)> {
        let steps = self.levels.iter().tuple_windows();
        steps.map(|(from, to)| (self.runs[to.places.start], (to.value - from.value).exp()))
    }

    /// The smallest step that would be found once this many runs had shown it, as a factor.
    pub fn smallest_step(&self, runs_after: usize, margin: f64) -> f64 {
        levels::smallest_step(self.scatter, runs_after)
            .exp()
            .max(margin)
    }

    /// None with too few runs to tell.
    pub fn known_scatter(&self) -> Option<f64> {
        (self.values.len() >= levels::ENOUGH_TO_TELL_SCATTER).then_some(self.scatter)
    }

    /// Whether `other` is the next band of the same mode and op.
    pub fn is_just_below(&self, other: &Self) -> bool {
        self.line == other.line && self.band() + 1 == other.band()
    }

    pub fn band(&self) -> usize {
        band_of(self.smallest)
    }

    fn newest_level(&self) -> &Level {
        &self.levels[self.levels.len() - 1]
    }
}

/// On a host with busy spells a run's median depends on when it ran, while its quickest calls do not.
fn are_better(minima: &[f64], medians: &[f64]) -> bool {
    let gaps = medians
        .iter()
        .zip(minima)
        .map(|(median, least)| median - least);
    STEADIER * levels::scatter(minima) < levels::scatter(medians)
        && levels::levels(&gaps.collect_vec(), MOST_PARTING.ln()).len() == 1
}

/// `paces` has one for each value. `levels` is not empty.
fn may_be_the_host(levels: &[Level], paces: &[Option<f64>]) -> bool {
    let paces_of = |level: &Level| paces[level.places.clone()].iter().flatten().copied();
    let newest = &levels[levels.len() - 1];
    let best = levels
        .iter()
        .min_by(|a, b| a.value.total_cmp(&b.value))
        .unwrap_or(newest);
    let both = paces_of(newest)
        .reduce(f64::min)
        .zip(stats::median(paces_of(best)));
    newest.places.len() < levels::ENOUGH_TO_TELL_SCATTER
        && both.is_some_and(|(now, then)| newest.value - best.value < HOST_LEVERAGE * (now - then))
}

fn cost(row: &Row) -> Option<f64> {
    let ns = row.typical()?;
    Some(if is_capacity(&row.cell) {
        1.0 / row.cell.size as f64
    } else {
        ns
    })
}

/// The logarithm of the pacing loop's time.
fn pace(run: &Run) -> Option<f64> {
    run.facts
        .pacing_ns
        .map(f64::ln)
        .filter(|pace| pace.is_finite())
}

/// Each run's mean over the sizes, in the order of the runs. A run may lack some sizes, so each is
/// put on the scale of the best-covered one, by the runs that have both.
fn mean_by_run(cells: &[&[Figure]]) -> impl Iterator<Item = Figure> + use<> {
    let fullest = cells.iter().copied().max_by_key(|figures| figures.len());
    let anchor: HashMap<_, _> = fullest.into_iter().flatten().copied().collect();
    let mut by_run = BTreeMap::<usize, Vec<f64>>::new();
    for &figures in cells {
        let gaps = figures
            .iter()
            .filter_map(|(run, value)| Some(value - anchor.get(run)?));
        let Some(gap) = stats::median(gaps) else {
            continue;
        };
        for (run, value) in figures {
            by_run.entry(*run).or_default().push(value - gap);
        }
    }
    let runs = by_run.into_iter();
    runs.map(|(run, values)| (run, values.iter().sum::<f64>() / values.len() as f64))
}

/// Takes out what follows the host's speed, if that makes the series steadier. How far it follows
/// is fitted to the moves from each run to the next, on which a step has next to no say.
fn discount_host(values: &mut [f64], paces: &[Option<f64>]) {
    let known = paces.iter().flatten().copied();
    let Some(usual) = stats::median(known.clone()).filter(|_| known.count() >= ENOUGH_TO_FIT)
    else {
        return;
    };
    let discounted = |slope: f64| {
        let pairs = values.iter().zip(paces);
        pairs
            .map(|(value, pace)| value - slope * pace.map_or(0.0, |pace| pace - usual))
            .collect_vec()
    };
    let roughness = |series: &[f64]| {
        series
            .iter()
            .tuple_windows()
            .map(|(a, b)| (b - a).abs())
            .sum::<f64>()
    };
    let candidates = (1..=12).map(|tenths| discounted(f64::from(tenths) / 10.0));
    let best = candidates.min_by(|a, b| roughness(a).total_cmp(&roughness(b)));
    if let Some(best) = best.filter(|best| roughness(best) < 0.9 * roughness(values)) {
        values.copy_from_slice(&best);
    }
}

#[test]
fn minima_serve_on_a_host_with_busy_spells_and_hide_no_large_change() {
    let mut random = fastrand::Rng::with_seed(5);
    let minima = (0..60).map(|_| 0.01 * random.f64()).collect_vec();
    let busy = minima
        .iter()
        .map(|least| least + 0.2 * random.f64())
        .collect_vec();
    assert!(are_better(&minima, &busy) && !are_better(&minima, &minima));
    let parted = busy
        .iter()
        .enumerate()
        .map(|(run, median)| median + if run < 50 { 0.0 } else { 0.4 });
    assert!(!are_better(&minima, &parted.collect_vec()));
}

#[test]
fn a_young_level_on_a_slower_host_is_doubted_until_a_quick_run_shares_it() {
    let doubted = |step: f64, later_paces: &[f64]| {
        let levels = [(0..10, 0.0), (10..10 + later_paces.len(), step)]
            .map(|(places, value)| Level { places, value });
        let paces = [0.0; 10].iter().chain(later_paces).copied().map(Some);
        may_be_the_host(&levels, &paces.collect_vec())
    };
    assert!(doubted(0.2, &[0.15, 0.1]));
    assert!(!doubted(0.2, &[0.15, 0.0]) && !doubted(0.7, &[0.15]) && !doubted(0.2, &[0.15; 5]));
}
