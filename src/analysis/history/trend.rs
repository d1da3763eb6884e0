//! One mode, op and band of sizes, from run to run.

use super::levels::{self, Level};
use crate::analysis::gate::bands::band_of;
use crate::analysis::gate::capacity::{self, is_capacity};
use crate::model::{Cell, Row, Run, group_by, stats};
use crate::workload;
use itertools::Itertools;
use std::collections::{BTreeMap, HashMap};

pub struct Trend {
    /// As in `plain reg`.
    pub line: String,
    pub smallest: u64,
    pub largest: u64,
    /// For a ceiling, the "cost" is 1 over the bytes reached, so that more is worse here too.
    pub is_capacity: bool,
    /// The index of each run that has a figure.
    pub runs: Vec<usize>,
    /// For each run in `runs`, the logarithm of its cost relative to the first level.
    pub values: Vec<f64>,
    /// The levels' ranges are indices into `values`.
    pub levels: Vec<Level>,
    /// Whether the values are of each run's fastest calls, and not of its medians.
    pub follows_minima: bool,

    noise: f64,
}

/// The index of a run, and its figure.
type Figure = (usize, f64);

/// One cell's figures over the runs, as logarithms.
#[derive(Default)]
struct Figures {
    medians: Vec<Figure>,
    minima: Vec<Figure>,
}

impl Trend {
    pub fn of_bands(runs: &[&Run], margin: f64) -> Vec<Self> {
        Self::all(runs, margin, band_of)
    }

    pub fn of_sizes(runs: &[&Run], margin: f64) -> Vec<Self> {
        Self::all(runs, margin, |size| size as usize)
    }

    fn all(runs: &[&Run], margin: f64, group_of: fn(u64) -> usize) -> Vec<Self> {
        let mut cells = indexmap::IndexMap::<Cell, Figures>::new();
        for (place, run) in runs.iter().enumerate() {
            let rows = run
                .rows
                .iter()
                .filter(|row| workload::is_judged_on(row.clock, &row.cell));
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

        let lines = group_by(cells, |(cell, _)| cell.line()).into_values();
        let bands = lines.flat_map(|cells| {
            let rising = cells.into_iter().sorted_by_key(|(cell, _)| cell.size);
            group_by(rising, |(cell, _)| group_of(cell.size)).into_values()
        });
        bands.map(|cells| Self::of(&cells, margin)).collect()
    }

    fn of(cells: &[(Cell, Figures)], margin: f64) -> Self {
        let series = |part: fn(&Figures) -> &[Figure]| -> (Vec<_>, Vec<_>) {
            mean_by_run(&cells.iter().map(|(_, figures)| part(figures)).collect_vec()).unzip()
        };
        let (runs, medians) = series(|figures| &figures.medians);
        let (runs_with_minima, minima) = series(|figures| &figures.minima);
        // Minima place a step best on a busy host, but a slow-down can spare the fastest calls.
        let count = |values: &[f64]| levels::levels(values, margin.ln()).len();
        let follows_minima = runs == runs_with_minima && count(&minima) >= count(&medians);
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
            noise: levels::noise(&values),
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

    /// For each new level: the index of its first run, and its cost over that of the level before.
    pub fn steps(&self) -> impl Iterator<Item = (usize, f64)> {
        let steps = self.levels.iter().tuple_windows();
        steps.map(|(from, to)| (self.runs[to.places.start], (to.value - from.value).exp()))
    }

    /// None with too few runs to tell.
    pub fn known_noise(&self) -> Option<f64> {
        (self.values.len() >= levels::ENOUGH_TO_TELL_NOISE).then_some(self.noise)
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

fn cost(row: &Row) -> Option<f64> {
    let ns = row.typical()?;
    Some(if is_capacity(&row.cell) {
        1.0 / row.cell.size as f64
    } else {
        ns
    })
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
