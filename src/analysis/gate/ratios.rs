//! Every cell's and band's ratio with what is believed of it, and how much could have gone unseen.

use super::bands::band_of;
use super::boots;
use super::drift::Drift;
use super::estimate::{Estimate, Estimator};
use super::judge::Judge;
use super::pairing::{Pair, is_control, took_turns};
use super::rank::Interval;
use super::verdict::{Change, Criteria};
use crate::model::{Run, stats};
use itertools::{Itertools, izip};
use std::ops::Range;

pub struct CellRatio {
    pub pair: Pair,
    pub estimate: Estimate,
    pub change: Change,
    /// The smallest slow-down of this size alone that would have forbidden a pass, as a factor.
    pub caught: Option<f64>,
}

/// The sizes of one line that lie in one band, taken together.
pub struct BandRatio {
    /// Their places among the cells.
    pub cells: Range<usize>,
    pub estimate: Estimate,
    /// Of the band as a whole. One of its cells may have changed by itself.
    pub change: Change,
    /// The smallest slow-down of all its sizes that would have forbidden a pass, as a factor.
    pub caught: Option<f64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// Too few rounds for the rank test.
    Untested,
    Independent,
    Paired,
    /// Counts, with one boot on a side.
    OneBoot,
    SeveralBoots,
}

pub struct Judged {
    /// Sorted by line, then size, with the controls last.
    pub cells: Vec<CellRatio>,
    pub bands: Vec<BandRatio>,
    pub method: Method,
    /// The typical band's. None without control loops, or where the host was the same for both.
    pub drift: Option<Interval>,
}

/// `pairs` is sorted by line, then size.
pub fn judge(base: &Run, new: &Run, pairs: Vec<Pair>, criteria: &Criteria) -> Judged {
    let (controls, pairs): (Vec<_>, Vec<_>) =
        pairs.into_iter().partition(|it| is_control(&it.cell));
    let is_paired = took_turns(base, new) && new.clock().is_time();
    let drift = (!is_paired).then(|| Drift::between(base, new, &pairs));
    let drift_is_known = drift.as_ref().is_some_and(Drift::is_known);
    let mut estimator = drift.map_or_else(Estimator::paired, Estimator::independent);
    let mut judged = if new.clock().is_time() {
        let resolution_ns = base.resolution_ns.max(new.resolution_ns);
        judge_times(
            pairs,
            &mut estimator,
            &Judge {
                criteria,
                resolution_ns,
            },
        )
    } else {
        judge_counts(pairs, &mut estimator, criteria.margin())
    };
    if is_paired && judged.method == Method::Independent {
        judged.method = Method::Paired;
    }
    judged.drift = typical_drift(&judged.bands).filter(|_| drift_is_known);
    judged
        .cells
        .extend(controls.into_iter().map(|pair| CellRatio {
            estimate: estimator.of_cell(&pair),
            change: Change::Control,
            caught: None,
            pair,
        }));
    judged
}

fn judge_times(pairs: Vec<Pair>, estimator: &mut Estimator, judge: &Judge) -> Judged {
    let ranges = band_ranges(&pairs);
    let of_bands = ranges
        .iter()
        .map(|range| estimator.of_band(&pairs[range.clone()]))
        .collect_vec();
    let of_cells = pairs
        .iter()
        .map(|pair| estimator.of_cell(pair))
        .collect_vec();
    let (band_calls, cell_calls) = (judge.bands(&of_bands), judge.cells(&pairs, &of_cells));
    let is_tested = band_calls
        .iter()
        .chain(&cell_calls)
        .any(|(_, test)| test.was_possible);
    let bands =
        izip!(ranges, of_bands, band_calls).map(|(cells, estimate, (change, _))| BandRatio {
            caught: judge.caught_in_band(&estimate),
            cells,
            estimate,
            change,
        });
    let cells = izip!(pairs, of_cells, cell_calls).map(|(pair, estimate, (change, _))| CellRatio {
        caught: judge.caught_in_cell(&estimate),
        pair,
        estimate,
        change,
    });
    Judged {
        cells: cells.collect(),
        bands: bands.collect(),
        method: if is_tested {
            Method::Independent
        } else {
            Method::Untested
        },
        drift: None,
    }
}

/// A band of counts only sums its cells up.
fn judge_counts(pairs: Vec<Pair>, estimator: &mut Estimator, margin: f64) -> Judged {
    let changes = boots::judge(&pairs, margin);
    let bands = band_ranges(&pairs).into_iter().map(|cells| BandRatio {
        estimate: estimator.of_band(&pairs[cells.clone()]),
        change: changes[cells.clone()]
            .iter()
            .copied()
            .all_equal_value()
            .unwrap_or(Change::None),
        caught: Some(margin),
        cells,
    });
    let bands = bands.collect();
    let method = if pairs.iter().all(boots::is_confirmed) {
        Method::SeveralBoots
    } else {
        Method::OneBoot
    };
    let cells = pairs
        .into_iter()
        .zip(changes)
        .map(|(pair, change)| CellRatio {
            estimate: estimator.of_cell(&pair),
            caught: Some(margin),
            pair,
            change,
        });
    Judged {
        cells: cells.collect(),
        bands,
        method,
        drift: None,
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

fn typical_drift(bands: &[BandRatio]) -> Option<Interval> {
    Some(Interval {
        low: stats::median(bands.iter().map(|band| band.estimate.drift.low))?,
        high: stats::median(bands.iter().map(|band| band.estimate.drift.high))?,
    })
}

impl Judged {
    pub fn cells_of(&self, band: &BandRatio) -> &[CellRatio] {
        &self.cells[band.cells.clone()]
    }

    /// The most noteworthy of the band's own change and those that are believed of its cells.
    pub fn summary_of(&self, band: &BandRatio) -> Change {
        let of_cells = self.cells_of(band).iter().map(|cell| cell.change);
        of_cells
            .filter(|&change| change > Change::Unsettled)
            .fold(band.change, Change::max)
    }

    /// The bands of each mode and op.
    fn lines(&self) -> impl Iterator<Item = &[BandRatio]> {
        let line = |band: &BandRatio| &self.cells[band.cells.start].pair.line;
        self.bands.chunk_by(move |a, b| line(a) == line(b))
    }

    /// The smallest slow-down of any one mode and op, at all its sizes, that would have forbidden a pass.
    pub fn caught_at_all_sizes(&self, criteria: &Criteria) -> Option<f64> {
        let sharpest =
            |bands: &[BandRatio]| bands.iter().filter_map(|band| band.caught).reduce(f64::min);
        let weakest = self.lines().filter_map(sharpest).reduce(f64::max)?;
        Some(weakest.min(criteria.limit().max(criteria.margin())))
    }

    /// The bands in which too large a slow-down could be hiding for a pass to mean anything.
    pub fn blind_spots(&self, criteria: &Criteria) -> Vec<&BandRatio> {
        if matches!(self.method, Method::OneBoot | Method::SeveralBoots) {
            return Vec::new();
        }
        let mut blind = Vec::new();
        for bands in self.lines() {
            // A slow-down of every size is ruled out if any one band rules it out.
            let is_ruled_out = bands
                .iter()
                .any(|it| it.estimate.worst_case() <= criteria.limit());
            let is_blind = |band: &&BandRatio| {
                !is_ruled_out || band.estimate.worst_case() > criteria.band_limit()
            };
            blind.extend(bands.iter().filter(is_blind));
        }
        blind
    }

    /// The loops do not feel a busy host just as a registration does, so past this no bound holds.
    pub fn drifted_too_far(&self, criteria: &Criteria) -> bool {
        self.drift
            .is_some_and(|drift| drift.high.max(1.0 / drift.low) > criteria.limit())
    }
}
