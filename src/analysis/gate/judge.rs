//! The one rule that says whether a cell (one size) or a band (a range of sizes) has changed.
//! docs/compare.md works an example by hand.

use super::bands::{band_of, outgrows_the_caches};
use super::estimate::{Estimate, Estimator, Interval, Method, stray_runs};
use super::host::Load;
use super::pairing::Pair;
use super::verdict::{Change, Criteria};
use crate::model::{Clock, Statistic};
use itertools::Itertools;

/// How far two identical runs of a steady host may differ.
const NOISE: f64 = 1.10;
/// How far two identical runs may differ on a busy host, or at sizes that outgrow the CPU's caches.
const WIDE_NOISE: f64 = 1.75;
/// Factors on the threshold and on the rule-out, for figures that vary more than a band's averages.
const SLACK: f64 = 1.3;
const WIDE_SLACK: f64 = 2.5;

/// The finding for one cell or band.
pub struct Judgement {
    /// The estimate for the figure that tables and charts show: the median, or else the mean.
    pub main: Estimate,
    /// The estimate for the statistic with the worst change. It equals `main` if none is worse.
    pub deciding: Estimate,
    pub change: Change,
    /// The ratio of the trimmed means, if both sides have them.
    pub trimmed: Option<f64>,
    /// The greater ratio of the two averages.
    pub rise: f64,
    /// What `rise` could be, if the host had added nothing to BASE's figures.
    pub worst_case: f64,
    /// The largest `worst_case` that can pass.
    pub limit: f64,
}

impl Judgement {
    /// The smallest further slow-down of NEW, as a factor, that would prevent a pass.
    pub fn caught(&self) -> f64 {
        (self.limit / self.worst_case).max(1.0)
    }
}

/// Whether the cost has changed between the early and the late medians of one long run.
pub fn change_within_a_run(early: &[f64], late: &[f64], clock: Clock) -> Change {
    let margin = Criteria::new(Criteria::DEFAULT_THRESHOLD, None).margin();
    let bar = margin * if clock.is_time() { SLACK } else { 1.0 };
    match Interval::between(early, late, stray_runs) {
        Some(range) if range.low > bar => Change::Slower,
        Some(range) if range.high < 1.0 / bar => Change::Faster,
        Some(range) if is_within(range, margin) => Change::None,
        _ => Change::Unsettled,
    }
}

fn is_within(range: Interval, margin: f64) -> bool {
    range.low >= 1.0 / margin && range.high <= margin
}

pub(super) struct Judge<'a> {
    pub criteria: &'a Criteria,
    pub estimator: Estimator,
    pub base: Load,
    pub new: Load,
}

impl Judge<'_> {
    pub fn band(&self, pairs: &[Pair]) -> Judgement {
        // In a band of one size, the mean and the tails are left to `cell`, which has wider limits for them.
        let is_judged = |statistic| pairs.len() > 1 || !pairs[0].is_tail(statistic);
        self.judge(pairs, true, |statistic| {
            self.estimator
                .estimate(pairs, statistic)
                .filter(|_| is_judged(statistic))
        })
    }

    /// `line` has the cells of one mode and op, by size.
    pub fn cell(&self, line: &[Pair], at: usize) -> Judgement {
        let mut judgement = self.judge(&line[at..=at], false, |statistic| {
            self.confirmed(line, at, statistic)
        });
        if line[at].state_differs.is_some() {
            judgement.change = Change::Unsettled;
        }
        judgement
    }

    /// The estimate for one cell. A single run or boot can be unlucky at one size, so its range is then widened to
    /// what a neighbouring size confirms. A size that has no neighbour to ask keeps its own range.
    fn confirmed(&self, line: &[Pair], at: usize, statistic: Statistic) -> Option<Estimate> {
        let estimate = |at: usize| self.estimator.estimate(line.get(at..=at)?, statistic);
        let (mut own, is_tail) = (estimate(at)?, line[at].is_tail(statistic));
        let beside = [at.wrapping_sub(1), at + 1]
            .into_iter()
            .filter(|&other| other < line.len());
        let is_counted = self.estimator.method.is_counted();
        let band = |at: usize| band_of(line[at].cell.size);
        let has_no_witness = match is_tail {
            true => line.len() == 1 && !is_counted,
            false => beside.clone().all(|other| band(other) != band(at)),
        };
        if own.is_repeated || has_no_witness {
            return Some(own);
        }
        let shared = Interval::around(beside.filter_map(estimate).map(|it| it.ratio).chain([1.0]))?;
        // Most boots have one call that a timer tick makes several times longer.
        if is_tail && is_counted && line.len() > 1 {
            own.ratio = own.ratio.min(shared.high);
        }
        own.range.low = own.range.low.min(shared.high);
        own.range.high = own.range.high.max(shared.low);
        Some(own)
    }

    fn judge(
        &self,
        pairs: &[Pair],
        is_band: bool,
        estimate: impl Fn(Statistic) -> Option<Estimate>,
    ) -> Judgement {
        let estimates = Statistic::JUDGED
            .into_iter()
            .filter_map(estimate)
            .collect_vec();
        let main = *estimates
            .first()
            .expect("every pair has a median or a mean");
        let fastest = self.estimator.estimate(pairs, Statistic::Min);
        let change = |it: &Estimate| self.change(pairs, is_band, it, fastest.map(|it| it.ratio));
        let (mut found, mut deciding) = (change(&main), main);
        for other in &estimates[1..] {
            let of_other = change(other);
            if of_other > found.max(Change::Larger) {
                (found, deciding) = (of_other, *other);
            }
        }
        let limits = |it: &Estimate| self.limits(pairs, is_band, it.statistic).1;
        let averages = || {
            estimates
                .iter()
                .filter(|it| limits(it) == limits(&main) && !pairs[0].is_tail(it.statistic))
        };
        Judgement {
            main,
            deciding,
            change: found,
            trimmed: estimates
                .iter()
                .find(|it| it.statistic == Statistic::TrimmedMean)
                .map(|it| it.ratio),
            rise: averages().map(|it| it.ratio).fold(0.0, f64::max),
            worst_case: averages().map(|it| it.worst_case).fold(0.0, f64::max)
                * self.base.at_most(),
            limit: limits(&main),
        }
    }

    /// The smallest ratio that counts as a change, and the largest that can pass.
    fn limits(&self, pairs: &[Pair], is_band: bool, statistic: Statistic) -> (f64, f64) {
        let (margin, limit) = (self.criteria.margin(), self.criteria.limit());
        if self.estimator.method.is_counted() && !is_band && statistic == pairs[0].typical() {
            return (margin, margin.min(limit));
        }
        let (in_band, alone) = match statistic {
            _ if !pairs[0].is_tail(statistic) => (1.0, SLACK),
            Statistic::Mean => (SLACK, WIDE_SLACK),
            _ => (WIDE_SLACK, WIDE_SLACK * WIDE_SLACK),
        };
        let slack = if is_band { in_band } else { alone };
        (margin * slack, limit * slack)
    }

    /// `fastest` is the ratio of the fastest calls.
    fn change(
        &self,
        pairs: &[Pair],
        is_band: bool,
        estimate: &Estimate,
        fastest: Option<f64>,
    ) -> Change {
        let limits = self.limits(pairs, is_band, estimate.statistic);
        let (Interval { low, high }, margin) = (estimate.range, self.criteria.margin());
        let rise = self.rise(
            pairs,
            estimate,
            limits,
            self.new,
            [estimate.ratio, low],
            fastest,
        );
        let inverse = [estimate.ratio, high].map(f64::recip);
        let fall = self.rise(
            pairs,
            estimate,
            limits,
            self.base,
            inverse,
            fastest.map(f64::recip),
        );
        let knows_its_noise =
            estimate.is_repeated || self.estimator.method.is_counted() || !self.new.is_recorded;
        if rise == Rise::Proven {
            Change::Slower
        } else if estimate.ratio > limits.1 || (is_band && rise == Rise::MayBeTheHosts) {
            Change::Unsure
        } else if fall == Rise::Proven {
            Change::Faster
        } else if knows_its_noise && is_within(estimate.range, margin) {
            Change::None
        } else {
            Change::Unsettled
        }
    }

    /// How surely `side` is the slower one. `ratio` is its figure over the other side's, and `low` is its best run over the other side's worst.
    fn rise(
        &self,
        pairs: &[Pair],
        estimate: &Estimate,
        (least, limit): (f64, f64),
        side: Load,
        [ratio, low]: [f64; 2],
        fastest: Option<f64>,
    ) -> Rise {
        let margin = self.criteria.margin();
        let proven_above = |bar| if low > bar { Rise::Proven } else { Rise::None };
        match self.estimator.method {
            method if method.is_counted() => return proven_above(least),
            // The sign test has already allowed for this statistic's noise.
            Method::Turns if estimate.is_repeated => return proven_above(margin),
            _ if !side.is_recorded && !estimate.is_repeated => {
                return proven_above(limit.max(least));
            }
            _ => {}
        }
        let runs = pairs.iter().map(Pair::runs).min().unwrap_or(1);
        let beyond_noise = margin * NOISE.powf(1.0 / runs as f64);
        let bar = beyond_noise.max(least);
        // Noise seldom slows the fastest call or every run, so either of those confirms a rise.
        let has_witness = fastest.is_none_or(|fastest| fastest > beyond_noise);
        let is_shown =
            ratio > bar && low > least && (has_witness || (estimate.is_repeated && low > bar));
        let is_large = side.is_recorded && outgrows_the_caches(pairs[0].cell.size);
        let is_steady = side
            .drift
            .or(self.base.spread)
            .or(self.new.spread)
            .is_none();
        // The state of the host's memory can outlast a run, and the control loop does not show it.
        let wide = match (is_large, estimate.is_repeated) {
            (false, _) => WIDE_NOISE * side.of_being_busy(),
            (true, true) => WIDE_NOISE * side.at_most(),
            (true, false) => WIDE_NOISE * WIDE_NOISE * side.at_most(),
        };
        if (is_shown && is_steady && !is_large) || low > least * wide {
            Rise::Proven
        } else if is_shown {
            Rise::MayBeTheHosts
        } else {
            Rise::None
        }
    }
}

#[derive(PartialEq)]
enum Rise {
    None,
    /// The figures show a rise, but a busy host or the state of its memory could have caused it.
    MayBeTheHosts,
    Proven,
}
