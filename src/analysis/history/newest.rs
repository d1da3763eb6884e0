//! Whether the newest run of a history passes. This module chooses the sides, and `compare` judges them.

use crate::analysis::gate::compare::{Comparison, compare};
use crate::analysis::gate::verdict::{Criteria, Verdict};
use crate::analysis::runs::PooledRuns;
use crate::model::{Result, Row};
use itertools::Itertools;
use std::ops::Range;

/// A side has at most this many runs. More would reach back to a host that has since changed.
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
    /// The comparison that decides the verdict. That is the first with a regression; or else one in which an average rose
    /// too far; or else the newest run against the runs just before it. `steps` has the indices at which the cost changed,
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
            let starts = bounds.map(move |(start, end): (_, usize)| {
                start..end.min(split).min(start + MOST_BASE_RUNS)
            });
            let bases = std::iter::once(split.saturating_sub(MOST_BASE_RUNS)..split).chain(starts);
            bases
                .filter(|base| !base.is_empty())
                .map(move |base| (base, split..count))
        });
        let (mut first, mut doubtful) = (None, None);
        for (base, new) in ranges.unique() {
            let sides = Self::of(runs, base, new, criteria);
            let found = sides.comparison().ok();
            match found.map(|it| (it.verdict, it.judged.has_risen())) {
                Some((Verdict::Regression, _)) => return Some(sides),
                Some((_, true)) => doubtful.get_or_insert(sides),
                _ => first.get_or_insert(sides),
            };
        }
        doubtful.or(first)
    }

    fn of(
        runs: &[PooledRuns],
        base_runs: Range<usize>,
        new_runs: Range<usize>,
        criteria: &Criteria,
    ) -> Self {
        // What an older run failed or lacked says nothing about the newest.
        let measured = |places: &Range<usize>| {
            let mut own = runs[places.clone()]
                .iter()
                .map(|it| it.run.clone())
                .collect_vec();
            own.iter_mut().for_each(|run| run.rows.retain(Row::is_ok));
            PooledRuns::pool(&own[0].path, &own)
        };
        let is_alone = new_runs.len() == 1;
        Self {
            base: measured(&base_runs),
            new: if is_alone {
                runs[new_runs.start].clone()
            } else {
                measured(&new_runs)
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
