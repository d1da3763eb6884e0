//! Whether the newest run of a history passes. This module chooses the sides, and `compare` judges them.

use crate::analysis::gate::capacity::without_result;
use crate::analysis::gate::compare::{Comparison, compare};
use crate::analysis::gate::verdict::{Criteria, Verdict};
use crate::analysis::runs::PooledRuns;
use crate::model::{Result, Row, Run, Status};
use itertools::Itertools;
use std::collections::HashMap;
use std::ops::Range;

/// Nights, from the oldest, each with the indices of the rows that a side takes from it.
type Rows = Vec<(usize, Vec<usize>)>;

/// A side has at most this many runs of each cell. More would reach back to a host that has since changed.
const MOST_BASE_RUNS: usize = 8;
const MOST_NEW_RUNS: usize = 3;

/// Two stretches of a history, to be compared.
pub struct Sides {
    pub base_runs: Range<usize>,
    pub new_runs: Range<usize>,
    base: PooledRuns,
    new: PooledRuns,
    criteria: Criteria,
}

impl Sides {
    /// The comparison that decides the verdict. That is the first with a regression; or else one in which NEW looks
    /// slower; or else the newest run against the runs just before it. `steps` has the indices at which the cost changed,
    /// rising. Returns `None` if there is only one run.
    pub fn deciding(runs: &[PooledRuns], steps: &[usize], criteria: &Criteria) -> Option<Self> {
        let count = runs.len();
        let latest_step = steps.last().copied().unwrap_or(0);
        // The newest run alone shows a change at once. With the runs before it, an accident of one boot is told from a change.
        let splits = [
            count - 1,
            latest_step.max(count.saturating_sub(MOST_NEW_RUNS)),
        ];
        let ranges = splits.into_iter().flat_map(|split| {
            // A regression lasts until it is fixed, so the start of every earlier level is a BASE too.
            let bounds = [0]
                .into_iter()
                .chain(steps.iter().copied())
                .chain([count])
                .tuple_windows();
            let starts =
                bounds.map(move |(start, end): (_, usize)| (start..end.min(split)).collect());
            let bases = std::iter::once((0..split).rev().collect_vec()).chain(starts);
            bases.map(move |nights| (nights, split..count))
        });
        let ranges = ranges.map(|(nights, new)| (base_rows(runs, &nights), new));
        let ranges = ranges.filter(|(base, _)| !base.is_empty());
        let (mut first, mut doubtful) = (None, None);
        for (base, new) in ranges.unique() {
            let sides = Self::of(runs, base, new, criteria);
            let found = sides.comparison().ok();
            match found.map(|it| (it.verdict, it.judged.looks_slower())) {
                Some((Verdict::Regression, _)) => return Some(sides),
                Some((_, true)) => doubtful.get_or_insert(sides),
                _ => first.get_or_insert(sides),
            };
        }
        doubtful.or(first)
    }

    fn of(runs: &[PooledRuns], base: Rows, new_runs: Range<usize>, criteria: &Criteria) -> Self {
        let pooled = |rows: Rows| {
            let own = rows.into_iter().map(|(night, rows)| {
                let run = &runs[night].run;
                Run {
                    path: run.path.clone(),
                    environment: run.environment.clone(),
                    facts: run.facts.clone(),
                    rows: rows.into_iter().map(|row| run.rows[row].clone()).collect(),
                    resolution_ns: run.resolution_ns,
                    timeline: Vec::new(),
                }
            });
            let own = own.collect_vec();
            PooledRuns::pool(&own[0].path, &own)
        };
        let base_runs = base[0].0..base[base.len() - 1].0 + 1;
        let mut base = pooled(base);
        // A failure that the history began with is not new.
        let failed = runs[0]
            .run
            .rows
            .iter()
            .filter(|row| row.status == Status::Failed);
        let known = failed.filter(|row| base.run.rows.iter().all(|it| it.cell != row.cell));
        base.run.rows.extend(known.cloned().collect_vec());
        let is_alone = new_runs.len() == 1;
        Self {
            base,
            new: if is_alone {
                runs[new_runs.start].clone()
            } else {
                // What an older run failed or lacked says nothing about the newest.
                let measured = |night: usize| {
                    (
                        night,
                        runs[night].run.rows.iter().positions(Row::is_ok).collect(),
                    )
                };
                pooled(new_runs.clone().map(measured).collect())
            },
            criteria: Criteria {
                strict: criteria.strict && is_alone,
                ..criteria.clone()
            },
            base_runs,
            new_runs,
        }
    }

    /// Fails if the sides have measured nothing in common.
    pub fn comparison(&self) -> Result<Comparison<'_>> {
        compare(&self.base, &self.new, &self.criteria)
    }

    pub fn verdict(&self) -> Verdict {
        self.comparison()
            .map_or(Verdict::TooNoisy, |found| found.verdict)
    }
}

/// The rows of a BASE: those that were measured in the first of these nights. A cell of the newest run that those nights lack,
/// as one that was added later or has been failing, takes its rows from further nights.
fn base_rows(runs: &[PooledRuns], nights: &[usize]) -> Rows {
    let newest = runs[runs.len() - 1].run.rows.iter();
    let mut wanted: HashMap<_, _> = newest
        .map(|row| (without_result(&row.cell), MOST_BASE_RUNS))
        .collect();
    let mut found = Vec::new();
    for (place, &night) in nights.iter().enumerate() {
        let is_first = place < MOST_BASE_RUNS;
        let rows = runs[night].run.rows.iter().positions(|row| {
            let left = wanted
                .get_mut(&without_result(&row.cell))
                .filter(|left| **left > 0 && row.is_ok());
            left.map(|left| *left -= 1).is_some() || (is_first && row.is_ok())
        });
        let rows = rows.collect_vec();
        found.extend((is_first || !rows.is_empty()).then_some((night, rows)));
    }
    found.sort();
    found
}
