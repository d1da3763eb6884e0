//! The rules for figures whose noise is known: counts, and the times of two runs that took turns.

use super::bands::band_of;
use super::estimate::{Estimate, Estimator, Interval};
use super::evidence::Evidence;
use super::judged::{Doubt, Judgement};
use super::pairing::Pair;
use super::rule::BEYOND_STALLS;
use super::verdict::{Change, Criteria};
use crate::model::Statistic;

/// A change is reported if the whole range of its estimate shows it.
pub(super) fn judge_ranges(found: &Evidence, criteria: &Criteria) -> Judgement {
    let change = |it: &Estimate| {
        let (margin, limit) = found.limits(it.statistic, criteria);
        let bar = match found.method.is_counted() {
            true => margin,
            // The sign test has already allowed for this statistic's noise.
            false if it.is_repeated => criteria.margin(),
            false => BEYOND_STALLS * criteria.margin(),
        };
        if it.range.low > bar {
            Change::Slower
        } else if it.ratio > limit {
            Change::Unsure
        } else if it.range.high < 1.0 / bar {
            Change::Faster
        } else {
            found.unchanged(criteria)
        }
    };
    let (mut worst, mut deciding) = (change(found.main()), found.main());
    for other in &found.estimates {
        if change(other) > worst.max(Change::Larger) {
            (worst, deciding) = (change(other), other);
        }
    }
    // A sleep also takes some instructions. The finding is a wait if those are under a quarter of the rise.
    let rise = |it: &Estimate| it.new - it.base;
    let wait = found
        .estimates
        .iter()
        .find(|it| it.statistic == Statistic::Wait);
    if let Some(wait) =
        wait.filter(|it| change(it) == Change::Slower && rise(it) > 4.0 * rise(found.main()))
    {
        deciding = wait;
    }
    let judgement = found.conclude(worst, deciding, None, criteria);
    let is_blind = judgement.worst_case > judgement.limit && worst < Change::Unsure;
    let is_decisive = found.is_band || found.method.is_counted();
    Judgement {
        doubt: (is_blind && is_decisive).then_some(Doubt::NotRuledOut(judgement.worst_case)),
        ..judgement
    }
}

/// The estimate for one counted cell. `line` has the cells of one mode and op, by size. A single boot can be unlucky at one
/// size, so its range is widened to what a neighbouring size confirms. A size that is alone in its band keeps its own range.
pub(super) fn confirmed(
    estimator: &Estimator,
    line: &[Pair],
    at: usize,
    statistic: Statistic,
) -> Option<Estimate> {
    let estimate = |at: usize| estimator.estimate(line.get(at..=at)?, statistic);
    let (mut own, is_tail) = (estimate(at)?, line[at].is_tail(statistic));
    let beside = [at.wrapping_sub(1), at + 1]
        .into_iter()
        .filter(|&other| other < line.len());
    let band = |at: usize| band_of(line[at].cell.size);
    if own.is_repeated || (!is_tail && beside.clone().all(|other| band(other) != band(at))) {
        return Some(own);
    }
    let shared = Interval::around(beside.filter_map(estimate).map(|it| it.ratio).chain([1.0]))?;
    // Most boots have one call that a timer tick makes several times longer.
    if is_tail && line.len() > 1 {
        own.ratio = own.ratio.min(shared.high);
    }
    own.range.low = own.range.low.min(shared.high);
    own.range.high = own.range.high.max(shared.low);
    Some(own)
}
