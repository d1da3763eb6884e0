//! All cells and bands of a comparison: what they rule out together, and what they would have caught.

use super::bands::{band_of, outgrows_the_caches};
use super::estimate::{Estimator, Method};
use super::host::{Host, SLOW_PERIOD};
use super::judge::{Judge, Judgement, method};
use super::pairing::{Pair, is_control};
use super::verdict::{Change, Criteria};
use crate::model::{Run, Statistic};
use itertools::Itertools;
use std::ops::Range;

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
    pub host: Host,
    /// Whether only the largest sizes of some line are slower, by no more than the host can cause.
    pub doubts_large_sizes: bool,
}

impl Judged {
    /// `pairs` is sorted by line, then size.
    pub fn of(base: &Run, new: &Run, pairs: Vec<Pair>, criteria: &Criteria) -> Self {
        let (controls, pairs): (Vec<_>, Vec<_>) =
            pairs.into_iter().partition(|it| is_control(&it.cell));
        let method = method(new.clock(), base.took_turns_with(new), &pairs);
        let host = if method == Method::Turns {
            Host::STEADY
        } else {
            Host::of(&base.facts, &new.facts)
        };
        let ranges = band_ranges(&pairs);
        let judge = Judge {
            criteria,
            estimator: Estimator {
                method,
                resolution_ns: base.resolution_ns.max(new.resolution_ns),
                host,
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
            host,
            doubts_large_sizes: false,
        };
        if matches!(method, Method::OneRun | Method::SeveralRuns) {
            judged.doubt_large_sizes();
        }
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

    /// The largest sizes feel the order of free pages and the shared cache. Those states last for
    /// many minutes, so all of a side's runs can agree on a change that is the host's.
    fn doubt_large_sizes(&mut self) {
        for at in 0..self.bands.len() {
            let places = self.bands[at].cells.clone();
            let pair = &self.cells[places.start].pair;
            if !outgrows_the_caches(pair.cell.size) {
                continue;
            }
            let below = self.bands[..at].last();
            let below = below.filter(|band| self.cells[band.cells.start].pair.line == pair.line);
            let below = below.map(|band| band.judgement.change);
            let cells = self.cells[places].iter_mut().map(|it| &mut it.judgement);
            for it in cells.chain([&mut self.bands[at].judgement]) {
                it.change = match it.change {
                    shared if Some(shared) == below => shared,
                    Change::Slower if it.deciding.range.low <= SLOW_PERIOD => {
                        self.doubts_large_sizes = true;
                        Change::Unsure
                    }
                    Change::Faster if it.deciding.range.high >= 1.0 / SLOW_PERIOD => {
                        Change::Unsettled
                    }
                    other => other,
                };
            }
        }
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
