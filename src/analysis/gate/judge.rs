//! The one rule that says whether a cell or a band has changed.

use super::estimate::{Estimate, Estimator, Interval, Method};
use super::host::Host;
use super::pairing::Pair;
use super::verdict::{Change, Criteria};
use crate::model::{Clock, Statistic, stats};
use itertools::Itertools;
use std::ops::Range;

/// Identical runs differ by these factors more than their bands' minima do: first in a band, then
/// at one size alone. They multiply both the threshold and the slow-down that ends a pass.
fn allowances(statistic: Statistic) -> (f64, f64) {
    match statistic {
        Statistic::Min => (1.0, 1.25),
        Statistic::Median => (1.3, 2.0),
        Statistic::Mean => (1.3, 2.4),
        Statistic::P99 => (2.5, 5.0),
        Statistic::First => (2.0, 5.0),
    }
}

/// What is believed of one cell or band.
pub struct Judgement {
    /// Of the statistic that is judged sharply.
    pub main: Estimate,
    /// Of the statistic that `change` is about. It is `main` unless another looks worse.
    pub deciding: Estimate,
    /// Of the figures that results show, which are usually medians.
    pub typical: Estimate,
    pub change: Change,
    /// The least factor on all of NEW's calls that would end a pass.
    pub(super) headroom: f64,
}

impl Judgement {
    /// The smallest slow-down that is sure to end a pass, however the noise fell.
    pub(super) fn caught_with(&self, headroom: f64) -> f64 {
        let by_luck = if self.change == Change::Faster {
            0.0
        } else {
            1.0
        };
        headroom * self.main.worst_case.max(by_luck)
    }

    pub fn caught(&self) -> f64 {
        self.caught_with(self.headroom)
    }
}

/// Whether the cost has changed between the early and the late medians of one long run.
pub fn change_within_a_run(pair: Pair, clock: Clock) -> Change {
    let pairs = [pair];
    let estimator = Estimator {
        method: method(clock, false, &pairs),
        resolution_ns: 0.0,
        host: Host::STEADY,
        estimates: 1,
    };
    let judge = Judge {
        criteria: &Criteria::new(Criteria::DEFAULT_THRESHOLD, None),
        estimator,
    };
    let allowance = if clock.is_time() {
        allowances(Statistic::Median).0
    } else {
        1.0
    };
    let estimate = judge.estimator.estimate(&pairs, Statistic::Median);
    estimate.map_or(Change::Unsettled, |estimate| {
        judge.change(&estimate, allowance)
    })
}

pub(super) fn method(clock: Clock, took_turns: bool, pairs: &[Pair]) -> Method {
    let is_repeated = pairs.iter().all(Pair::is_repeated);
    match (clock.is_time(), is_repeated) {
        (true, _) if took_turns && pairs.iter().any(Pair::has_rounds) => Method::Turns,
        (true, true) => Method::SeveralRuns,
        (true, false) => Method::OneRun,
        (false, true) => Method::SeveralBoots,
        (false, false) => Method::OneBoot,
    }
}

/// The sizes just below and above `at` in its line.
fn next_sizes(pairs: &[Pair], at: usize) -> impl Iterator<Item = &Pair> {
    let beside = [at.wrapping_sub(1), at + 1].into_iter();
    beside.filter_map(move |other| pairs.get(other).filter(|it| it.line == pairs[at].line))
}

pub(super) struct Judge<'a> {
    pub criteria: &'a Criteria,
    pub estimator: Estimator,
}

impl Judge<'_> {
    pub fn cells(&self, pairs: &[Pair], band: Range<usize>) -> Vec<Judgement> {
        let statistics = Statistic::ALL
            .into_iter()
            .filter(|_| self.estimator.method == Method::SeveralRuns);
        let of_band = statistics
            .filter_map(|it| self.estimator.estimate(&pairs[band.clone()], it))
            .collect_vec();
        band.map(|at| self.cell(pairs, at, &of_band)).collect()
    }

    pub fn cell(&self, pairs: &[Pair], at: usize, of_band: &[Estimate]) -> Judgement {
        let mut judgement = self.judge(&pairs[at..=at], false, |statistic| {
            let mut own = self.estimator.estimate(&pairs[at..=at], statistic)?;
            // Two runs can agree by chance at one size, so a size has at least the noise of its band.
            if let Some(band) = of_band.iter().find(|it| it.statistic == statistic) {
                own.range.low = own.range.low.min(own.ratio * band.range.low / band.ratio);
                own.range.high = own.range.high.max(own.ratio * band.range.high / band.ratio);
            }
            self.confirmed(own, pairs, at..at + 1)
        });
        if pairs[at].state_differs.is_some() {
            judgement.change = Change::Unsettled;
        }
        judgement
    }

    /// One boot can have an accident at one size, and one stall can move a mean or a tail by any
    /// amount. So a size next to the one that moves `own` most must show such a change too.
    fn confirmed(
        &self,
        mut own: Estimate,
        pairs: &[Pair],
        places: Range<usize>,
    ) -> Option<Estimate> {
        let feels_a_stall = !matches!(own.statistic, Statistic::Min | Statistic::Median);
        let is_counted = self.estimator.method.is_counted();
        if own.noise_is_measured || !(feels_a_stall || is_counted) {
            return Some(own);
        }
        let pull = |at| {
            Some((
                self.ratio(&pairs[at], own.statistic)?.ln() * own.ratio.ln(),
                at,
            ))
        };
        let (_, at) = places.filter_map(pull).max_by(|a, b| a.0.total_cmp(&b.0))?;
        let ratios = next_sizes(pairs, at)
            .filter_map(|other| self.ratio(other, own.statistic))
            .collect_vec();
        let shared = Interval::around(ratios.iter().copied().chain([1.0]))?;
        // Most boots have one call that a timer tick makes several times longer.
        if feels_a_stall && is_counted && !ratios.is_empty() {
            own.ratio = own.ratio.min(shared.high);
        }
        own.range = Interval {
            low: own.range.low.min(shared.high),
            high: own.range.high.max(shared.low),
        };
        Some(own)
    }

    fn ratio(&self, pair: &Pair, statistic: Statistic) -> Option<f64> {
        let estimate = self
            .estimator
            .estimate(std::slice::from_ref(pair), statistic);
        estimate.map(|it| it.ratio)
    }

    pub fn band(&self, all: &[Pair], places: Range<usize>, cells: &mut [Judgement]) -> Judgement {
        let pairs = &all[places.clone()];
        let mut band = self.judge(pairs, true, |statistic| {
            let own = self.estimator.estimate(pairs, statistic)?;
            if self.estimator.method.is_counted() || next_sizes(all, places.start).count() == 0 {
                return Some(own);
            }
            self.confirmed(own, all, places.clone())
        });
        if self.estimator.method.is_counted() {
            // Counts need no averaging, so the band only sums its cells up.
            let mut kinds = cells
                .iter()
                .map(|cell| (cell.change, cell.deciding.statistic));
            let (change, statistic) = kinds
                .all_equal_value()
                .unwrap_or((Change::None, band.main.statistic));
            band.change = change;
            band.deciding = self
                .estimator
                .estimate(pairs, statistic)
                .unwrap_or(band.main);
        } else {
            band.headroom = band
                .headroom
                .min(self.criteria.band_limit() / band.main.worst_case);
            // The band has shown the change, so its sizes need no allowance of their own.
            for cell in cells {
                if matches!(band.change, Change::Slower | Change::Faster)
                    && self.change(&cell.main, 1.0) == band.change
                    && cell.change < band.change
                {
                    (cell.change, cell.deciding) = (band.change, cell.main);
                }
            }
        }
        band
    }

    fn judge(
        &self,
        pairs: &[Pair],
        is_band: bool,
        estimate: impl Fn(Statistic) -> Option<Estimate>,
    ) -> Judgement {
        let method = self.estimator.method;
        // The minimum is the steadiest between runs. Counts and turns have no such noise to avoid.
        let uses_minima = matches!(method, Method::OneRun | Method::SeveralRuns);
        let statistics = Statistic::ALL.into_iter().skip(usize::from(!uses_minima));
        let estimates = statistics.filter_map(estimate).collect_vec();
        let main = *estimates
            .first()
            .expect("every pair has a median or a mean");
        let main_allowance = if is_band || method.is_counted() {
            1.0
        } else {
            allowances(Statistic::Min).1
        };
        let (mut change, mut deciding) = (self.change(&main, main_allowance), main);
        for other in &estimates[1..] {
            let (in_band, alone) = allowances(other.statistic);
            // The noise of a mean falls with the square root of the number of sizes in it.
            let allowance = in_band.max(alone.powf((pairs.len() as f64).sqrt().recip()));
            let found = self.change(other, allowance);
            if found > change.max(Change::Larger) {
                (change, deciding) = (found, *other);
            }
        }
        let (bar, limit) = self.bars(&main, main_allowance);
        Judgement {
            main,
            deciding,
            typical: self.typical(pairs).unwrap_or(main),
            change,
            headroom: (bar / main.range.low).min(limit / main.beyond_the_host()),
        }
    }

    fn typical(&self, pairs: &[Pair]) -> Option<Estimate> {
        let mut estimate = [Statistic::Median, Statistic::Mean]
            .into_iter()
            .find_map(|it| self.estimator.estimate(pairs, it))?;
        if self.estimator.method != Method::Turns {
            estimate.ratio =
                stats::geometric_mean(&pairs.iter().map(|pair| pair.new / pair.base).collect_vec());
            estimate.range =
                Interval::around([estimate.range.low, estimate.ratio, estimate.range.high])?;
        }
        Some(estimate)
    }

    /// The factor that the whole range must pass for a change, and the ratio that ends a pass.
    fn bars(&self, estimate: &Estimate, allowance: f64) -> (f64, f64) {
        let (margin, limit) = (self.criteria.margin(), self.criteria.limit());
        match self.estimator.method {
            // The sign test has already allowed for this statistic's noise.
            Method::Turns if estimate.noise_is_measured => (margin, limit * allowance),
            Method::OneBoot | Method::SeveralBoots => (margin * allowance, margin * allowance),
            _ => (margin * allowance, limit * allowance),
        }
    }

    fn change(&self, estimate: &Estimate, allowance: f64) -> Change {
        let ((bar, limit), margin) = (self.bars(estimate, allowance), self.criteria.margin());
        let Interval { low, high } = estimate.range;
        if low > bar {
            Change::Slower
        } else if estimate.beyond_the_host() > limit.max(margin) {
            Change::Unsure
        } else if high < 1.0 / bar {
            Change::Faster
        } else if low >= 1.0 / margin && high <= margin {
            Change::None
        } else {
            Change::Unsettled
        }
    }
}
