//! All cells and bands of a comparison, each with its judgement.

use super::bands::band_of;
use super::estimate::{Estimator, Method};
use super::host::Load;
use super::judge::{Judge, Judgement};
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
    /// The indices of its cells.
    pub cells: Range<usize>,
    /// The judgement of the band as a whole. One of its cells may have a change of its own.
    pub judgement: Judgement,
}

/// Cells in which BASE was not measured well enough for a pass.
pub struct BlindSpot {
    pub cells: Range<usize>,
    /// None if the two counts are of different kernel states.
    pub worst_case: Option<f64>,
}

pub struct Judged {
    /// Sorted by line, then size, with the controls last.
    pub cells: Vec<CellRatio>,
    pub bands: Vec<BandRatio>,
    pub method: Method,
    pub base_load: Load,
    pub new_load: Load,
}

impl Judged {
    /// `pairs` is sorted by line, then size.
    pub fn of(base: &Run, new: &Run, pairs: Vec<Pair>, criteria: &Criteria) -> Self {
        let (controls, mut pairs): (Vec<_>, Vec<_>) =
            pairs.into_iter().partition(|it| is_control(&it.cell));
        let method = method(base, new, &pairs);
        let [base_load, new_load] = match method {
            Method::OneRun | Method::SeveralRuns => {
                [(base, new), (new, base)].map(|(own, other)| Load::of(&own.facts, &other.facts))
            }
            _ => [Load::NONE; 2],
        };
        let in_one_line = |a: &Pair, b: &Pair| a.line == b.line;
        let in_one_band =
            |a: &Pair, b: &Pair| a.line == b.line && band_of(a.cell.size) == band_of(b.cell.size);
        let judge = Judge {
            criteria,
            estimator: Estimator {
                method,
                resolution_ns: base.resolution_ns.max(new.resolution_ns),
                estimates: (pairs.len() + pairs.chunk_by(in_one_band).count())
                    * Statistic::JUDGED.len(),
            },
            base: base_load,
            new: new_load,
        };
        let judge_line = |line| {
            (0..<[_]>::len(line))
                .map(|at| judge.cell(line, at))
                .collect::<Vec<_>>()
        };
        let mut of_cells: Vec<_> = pairs.chunk_by(in_one_line).flat_map(judge_line).collect();
        let mut bands = Vec::<BandRatio>::new();
        for band in pairs.chunk_by(in_one_band) {
            let start = bands.last().map_or(0, |last| last.cells.end);
            let (cells, mut judgement) = (start..start + band.len(), judge.band(band));
            let own = &mut of_cells[cells.clone()];
            if !method.is_counted() {
                // A change in the band below is evidence that the host did not cause this one.
                let below = bands
                    .last()
                    .filter(|last| pairs[last.cells.start].line == band[0].line);
                judgement.change = match (below.map(|it| it.judgement.change), judgement.change) {
                    (Some(Change::Slower), Change::Unsure) => Change::Slower,
                    (Some(Change::Faster), Change::Unsettled)
                        if judgement.main.range.high < 1.0 / criteria.limit() =>
                    {
                        Change::Faster
                    }
                    (_, own) => own,
                };
                mark_sizes(&judgement, own, criteria.margin());
            } else if judgement.deciding.statistic == judgement.main.statistic {
                // Counts are judged size by size, and the band only sums them up.
                let changes = || own.iter().map(|cell| cell.change);
                judgement.change = changes().all_equal_value().unwrap_or(Change::Unsettled);
            }
            if band.iter().any(|pair| pair.state_differs.is_some()) {
                judgement.change = Change::Unsettled;
            }
            bands.push(BandRatio { cells, judgement });
        }
        of_cells.extend(controls.chunks(1).map(|control| Judgement {
            change: Change::Control,
            ..judge.cell(control, 0)
        }));
        pairs.extend(controls);
        let cells = pairs.into_iter().zip(of_cells);
        Self {
            cells: cells
                .map(|(pair, judgement)| CellRatio { pair, judgement })
                .collect(),
            bands,
            method,
            base_load,
            new_load,
        }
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

    /// Whether an average of some band has risen by more than a pass allows.
    pub fn has_risen(&self) -> bool {
        self.bands
            .iter()
            .any(|band| band.judgement.rise > band.judgement.limit)
    }

    /// Where a slow-down cannot be ruled out. Times are checked by band, and counts by size too.
    pub fn blind_spots(&self) -> impl Iterator<Item = BlindSpot> {
        let is_blind = |it: &Judgement| it.worst_case > it.limit && it.change < Change::Unsure;
        let bands = self
            .bands
            .iter()
            .filter(move |band| is_blind(&band.judgement));
        let bands = bands.map(|band| BlindSpot {
            cells: band.cells.clone(),
            worst_case: Some(band.judgement.worst_case),
        });
        let judged = self.bands.last().map_or(0, |band| band.cells.end);
        let sizes = (0..judged)
            .filter(|&at| self.method.is_counted() || self.cells[at].pair.state_differs.is_some())
            .filter_map(move |at| {
                let CellRatio { pair, judgement } = &self.cells[at];
                (is_blind(judgement) || pair.state_differs.is_some()).then(|| BlindSpot {
                    cells: at..at + 1,
                    worst_case: pair.state_differs.is_none().then_some(judgement.worst_case),
                })
            });
        bands.chain(sizes)
    }
}

fn method(base: &Run, new: &Run, pairs: &[Pair]) -> Method {
    let is_repeated = pairs.iter().all(|pair| pair.runs() > 1);
    match (new.clock().is_time(), is_repeated) {
        (true, _) if base.took_turns_with(new) && pairs.iter().any(Pair::has_rounds) => {
            Method::Turns
        }
        (true, true) => Method::SeveralRuns,
        (true, false) => Method::OneRun,
        (false, true) => Method::SeveralBoots,
        (false, false) => Method::OneBoot,
    }
}

/// Once a band has shown a change of the median, tables mark those of its sizes that are past the threshold.
fn mark_sizes(band: &Judgement, cells: &mut [Judgement], margin: f64) {
    for cell in cells
        .iter_mut()
        .filter(|_| band.deciding.statistic == band.main.statistic)
    {
        let shares_it = match band.change {
            Change::Slower | Change::Unsure => cell.main.ratio > margin,
            Change::Faster => cell.main.ratio < 1.0 / margin,
            _ => false,
        };
        if shares_it && cell.change < band.change {
            (cell.change, cell.deciding) = (band.change, cell.main);
        }
    }
}
