//! The one rule that says whether a cell or a band has changed, and whether it may pass.

use super::bands::band_of;
use super::estimate::{Estimate, Estimator, Interval, Method};
use super::pairing::{Pair, is_control};
use super::verdict::{Change, Criteria};
use crate::model::{Clock, Run, Statistic, stats};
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
    headroom: f64,
}

impl Judgement {
    /// The smallest slow-down that is sure to end a pass, however the noise fell.
    fn caught_with(&self, headroom: f64) -> f64 {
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

pub struct CellRatio {
    pub pair: Pair,
    pub judgement: Judgement,
}

/// The sizes of one line that lie in one band, taken together.
pub struct BandRatio {
    /// Their places among the cells.
    pub cells: Range<usize>,
    /// Of the band as a whole. One of its cells may have changed by itself.
    pub judgement: Judgement,
}

/// Cells in which too large a slow-down may be hiding for a pass to mean anything.
pub struct BlindSpot {
    pub cells: Range<usize>,
    /// None if the two counts are of different kernel states.
    pub worst_case: Option<f64>,
}

/// The smallest slow-downs of every call that would have ended a pass, as factors.
pub struct Caught {
    /// Of all sizes of one mode and op.
    pub all_sizes: f64,
    pub one_band: f64,
    pub one_size: f64,
}

pub struct Judged {
    /// Sorted by line, then size, with the controls last.
    pub cells: Vec<CellRatio>,
    pub bands: Vec<BandRatio>,
    pub blind_spots: Vec<BlindSpot>,
    /// None if there is no cell to judge.
    pub caught: Option<Caught>,
    pub method: Method,
    /// NEW's time for the control loop over BASE's. None if they took turns, or do not record it.
    pub host_drift: Option<f64>,
    /// The larger of the two sides' spreads of that loop, or 1.
    pub host_spread: f64,
}

impl Judged {
    /// `pairs` is sorted by line, then size.
    pub fn of(base: &Run, new: &Run, pairs: Vec<Pair>, criteria: &Criteria) -> Self {
        let (controls, pairs): (Vec<_>, Vec<_>) =
            pairs.into_iter().partition(|it| is_control(&it.cell));
        let method = method(new.clock(), base.took_turns_with(new), &pairs);
        let control_loop = new.facts.control_ns.zip(base.facts.control_ns);
        let host_drift = control_loop
            .map(|(new, base)| new / base)
            .filter(|drift| drift.is_normal() && method != Method::Turns);
        let spread = |run: &Run| host_drift.and(run.facts.control_spread).unwrap_or(1.0);
        let ranges = band_ranges(&pairs);
        let judge = Judge {
            criteria,
            estimator: Estimator {
                method,
                resolution_ns: base.resolution_ns.max(new.resolution_ns),
                busy_base: host_drift.map_or(1.0, f64::recip).max(spread(base)),
                busy_new: spread(new),
                estimates: (pairs.len() + ranges.len()) * Statistic::ALL.len(),
            },
        };
        let mut of_cells = ranges
            .iter()
            .flat_map(|band| judge.cells(&pairs, band.clone()))
            .collect_vec();
        let bands = ranges.into_iter().map(|cells| BandRatio {
            judgement: judge.band(&pairs, cells.clone(), &mut of_cells[cells.clone()]),
            cells,
        });
        let mut judged = Self {
            bands: bands.collect(),
            cells: pairs
                .into_iter()
                .zip(of_cells)
                .map(|(pair, judgement)| CellRatio { pair, judgement })
                .collect(),
            blind_spots: Vec::new(),
            caught: None,
            method,
            host_drift,
            host_spread: spread(base).max(spread(new)),
        };
        judged.blind_spots = judged.find_blind_spots(criteria);
        judged.caught = judged.find_caught(criteria);
        judged
            .cells
            .extend(controls.into_iter().map(|pair| CellRatio {
                judgement: Judgement {
                    change: Change::Control,
                    ..judge.cell(std::slice::from_ref(&pair), 0, &[])
                },
                pair,
            }));
        judged
    }

    pub fn cells_of(&self, band: &BandRatio) -> &[CellRatio] {
        &self.cells[band.cells.clone()]
    }

    /// The band's own judgement, or that of a cell with a more noteworthy change.
    pub fn summary_of<'a>(&'a self, band: &'a BandRatio) -> &'a Judgement {
        let of_cells = self.cells_of(band).iter().map(|cell| &cell.judgement);
        let changed = of_cells.filter(|it| it.change > Change::Unsettled);
        changed
            .chain([&band.judgement])
            .max_by_key(|it| it.change)
            .unwrap_or(&band.judgement)
    }

    /// The bands of each mode and op.
    fn lines(&self) -> impl Iterator<Item = &[BandRatio]> {
        let line = |band: &BandRatio| &self.cells[band.cells.start].pair.line;
        self.bands.chunk_by(move |a, b| line(a) == line(b))
    }

    fn find_blind_spots(&self, criteria: &Criteria) -> Vec<BlindSpot> {
        if self.method.is_counted() {
            let spots = self
                .cells
                .iter()
                .enumerate()
                .map(|(at, CellRatio { pair, judgement })| BlindSpot {
                    cells: at..at + 1,
                    worst_case: pair
                        .state_differs
                        .is_none()
                        .then_some(judgement.main.worst_case),
                });
            return spots
                .filter(|spot| {
                    spot.worst_case
                        .is_none_or(|ratio| ratio > criteria.margin().min(criteria.limit()))
                })
                .collect();
        }
        let worst_case = |band: &BandRatio| band.judgement.main.worst_case;
        let blind = self.lines().flat_map(|bands| {
            // A slow-down of every size is ruled out if any one band rules it out.
            let is_ruled_out = bands
                .iter()
                .any(|band| worst_case(band) <= criteria.limit());
            bands
                .iter()
                .filter(move |band| !is_ruled_out || worst_case(band) > criteria.band_limit())
        });
        blind
            .map(|band| BlindSpot {
                cells: band.cells.clone(),
                worst_case: Some(worst_case(band)),
            })
            .collect()
    }

    fn find_caught(&self, criteria: &Criteria) -> Option<Caught> {
        let of_line = |bands: &[BandRatio]| {
            let judgements = || bands.iter().map(|band| &band.judgement);
            let in_one = judgements().map(Judgement::caught).fold(f64::MAX, f64::min);
            let in_all =
                judgements().map(|it| it.caught_with(criteria.limit() / it.main.worst_case));
            in_one.min(in_all.fold(0.0, f64::max))
        };
        let weakest = |factors: &mut dyn Iterator<Item = f64>| {
            Some(factors.reduce(f64::max)?.max(criteria.margin()))
        };
        Some(Caught {
            all_sizes: weakest(&mut self.lines().map(of_line))?,
            one_band: weakest(&mut self.bands.iter().map(|band| band.judgement.caught()))?,
            one_size: weakest(
                &mut self
                    .bands
                    .iter()
                    .flat_map(|band| match self.cells_of(band) {
                        [_] => vec![band.judgement.caught()],
                        cells => cells.iter().map(|cell| cell.judgement.caught()).collect(),
                    }),
            )?,
        })
    }
}

/// Whether the cost has changed between the early and the late medians of one long run.
pub fn change_within_a_run(pair: Pair, clock: Clock) -> Change {
    let pairs = [pair];
    let estimator = Estimator {
        method: method(clock, false, &pairs),
        resolution_ns: 0.0,
        busy_base: 1.0,
        busy_new: 1.0,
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

fn method(clock: Clock, took_turns: bool, pairs: &[Pair]) -> Method {
    let is_repeated = pairs.iter().all(Pair::is_repeated);
    match (clock.is_time(), is_repeated) {
        (true, _) if took_turns && pairs.iter().any(Pair::has_rounds) => Method::Turns,
        (true, true) => Method::SeveralRuns,
        (true, false) => Method::OneRun,
        (false, true) => Method::SeveralBoots,
        (false, false) => Method::OneBoot,
    }
}

fn band_ranges(pairs: &[Pair]) -> Vec<Range<usize>> {
    let bands =
        pairs.chunk_by(|a, b| a.line == b.line && band_of(a.cell.size) == band_of(b.cell.size));
    let mut end = 0;
    let ranges = bands.map(|band| {
        end += band.len();
        end - band.len()..end
    });
    ranges.collect()
}

/// The sizes just below and above `at` in its line.
fn next_sizes(pairs: &[Pair], at: usize) -> impl Iterator<Item = &Pair> {
    let beside = [at.wrapping_sub(1), at + 1].into_iter();
    beside.filter_map(move |other| pairs.get(other).filter(|it| it.line == pairs[at].line))
}

struct Judge<'a> {
    criteria: &'a Criteria,
    estimator: Estimator,
}

impl Judge<'_> {
    fn cells(&self, pairs: &[Pair], band: Range<usize>) -> Vec<Judgement> {
        let statistics = Statistic::ALL
            .into_iter()
            .filter(|_| self.estimator.method == Method::SeveralRuns);
        let of_band = statistics
            .filter_map(|it| self.estimator.estimate(&pairs[band.clone()], it))
            .collect_vec();
        band.map(|at| self.cell(pairs, at, &of_band)).collect()
    }

    fn cell(&self, pairs: &[Pair], at: usize, of_band: &[Estimate]) -> Judgement {
        let mut judgement = self.judge(&pairs[at..=at], false, |statistic| {
            let mut own = self.estimator.estimate(&pairs[at..=at], statistic)?;
            // Two runs can agree by chance at one size, so a size has at least the noise of its band.
            if let Some(band) = of_band.iter().find(|it| it.statistic == statistic) {
                own.range.low = own.range.low.min(own.ratio * band.range.low / band.ratio);
                own.range.high = own.range.high.max(own.ratio * band.range.high / band.ratio);
            }
            self.confirmed(own, pairs, at)
        });
        if pairs[at].state_differs.is_some() {
            judgement.change = Change::Unsettled;
        }
        judgement
    }

    /// One boot can have an accident at one size, and one stall can move a mean or a tail by any
    /// amount. So a size next to `at` must show such a change too.
    fn confirmed(&self, mut own: Estimate, pairs: &[Pair], at: usize) -> Option<Estimate> {
        let feels_a_stall = !matches!(own.statistic, Statistic::Min | Statistic::Median);
        let is_counted = self.estimator.method.is_counted();
        if own.noise_is_measured || !(feels_a_stall || is_counted) {
            return Some(own);
        }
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

    fn band(&self, all: &[Pair], places: Range<usize>, cells: &mut [Judgement]) -> Judgement {
        let pairs = &all[places.clone()];
        let mut band = self.judge(pairs, true, |statistic| {
            let own = self.estimator.estimate(pairs, statistic)?;
            if self.estimator.method.is_counted() || next_sizes(all, places.start).count() == 0 {
                return Some(own);
            }
            // One size can carry the band's mean, so the size that moves it most must be confirmed.
            let pull = |at| Some((self.ratio(&all[at], statistic)?.ln() * own.ratio.ln(), at));
            let pulls = places.clone().filter_map(pull);
            let (_, at) = pulls.max_by(|a, b| a.0.total_cmp(&b.0))?;
            self.confirmed(own, all, at)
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
            headroom: (bar / main.range.low).min(limit / main.ratio),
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
        } else if estimate.ratio > limit.max(margin) {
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
