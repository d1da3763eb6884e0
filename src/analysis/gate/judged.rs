//! All cells and bands of a comparison, each with its judgement.

use super::bands::band_of;
use super::estimate::{Estimate, Estimator, Method};
use super::evidence::Evidence;
use super::exact;
use super::pairing::Pair;
use super::rule::{self, Fault};
use super::verdict::{Change, Criteria, Verdict};
use crate::model::{Run, Statistic, units};
use crate::workload;
use itertools::Itertools;
use std::ops::Range;

/// How many statistics are judged for runs that took turns.
const STATISTICS_IN_TURNS: usize = 5;

/// The finding for one cell or band.
pub struct Judgement {
    /// The estimate for the figure that tables and charts show: the median, or else the mean.
    pub main: Estimate,
    /// The estimate for the statistic that shows the change.
    pub deciding: Estimate,
    pub change: Change,
    pub doubt: Option<Doubt>,
    /// The ratio of the trimmed means, if both sides have them.
    pub trimmed: Option<f64>,
    /// The greatest ratio of the averages, and the most that the figures leave possible for it.
    pub rise: f64,
    pub worst_case: f64,
    /// The largest `worst_case` that can pass.
    pub limit: f64,
}

/// What prevents a verdict, besides a figure that is too high.
#[derive(Clone, Copy, PartialEq)]
pub enum Doubt {
    Base(Fault),
    New(Fault),
    /// One of NEW's runs took this many times as long as BASE, and the others cannot outvote it.
    SlowRun(f64),
    /// The boots or rounds leave a rise by this factor possible.
    NotRuledOut(f64),
    /// The two counts are of different states of the kernel.
    State,
}

impl Judgement {
    pub fn verdict(&self) -> Verdict {
        let of_doubt = self.doubt.map(|_| Verdict::TooNoisy);
        of_doubt
            .into_iter()
            .fold(self.change.verdict(), Verdict::max)
    }
}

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

pub struct Judged {
    /// Sorted by line, then size. Those that are not judged come last.
    pub cells: Vec<CellRatio>,
    pub bands: Vec<BandRatio>,
    pub method: Method,
}

struct Judge<'a> {
    criteria: &'a Criteria,
    estimator: Estimator,
}

impl Judge<'_> {
    /// `line` has the cells of one mode and op, by size. `own` are those to judge.
    fn judge(&self, line: &[Pair], own: Range<usize>, is_band: bool) -> Judgement {
        let (pairs, method) = (&line[own.clone()], self.estimator.method);
        let estimate = |statistic| match statistic {
            // One size's 99th percentile is often just its slowest call.
            Statistic::P99 if pairs.len() == 1 && line.len() > 1 => None,
            Statistic::BestRound if method != Method::Runs => None,
            _ if is_band
                && pairs.len() == 1
                && pairs[0].is_tail(statistic)
                && (line.len() > 1 || method.is_counted()) =>
            {
                None
            }
            _ if !is_band && method.is_counted() => {
                exact::confirmed(&self.estimator, line, own.start, statistic)
            }
            _ => self.estimator.estimate(pairs, statistic),
        };
        let found = Evidence {
            pairs,
            is_band,
            method,
            estimates: Statistic::ALL.into_iter().filter_map(estimate).collect(),
        };
        if pairs.iter().any(|pair| pair.state_differs.is_some()) {
            found.conclude(
                Change::Unsettled,
                found.main(),
                Some(Doubt::State),
                self.criteria,
            )
        } else if method.is_counted() || (method == Method::Turns && found.main().is_repeated) {
            exact::judge_ranges(&found, self.criteria)
        } else {
            rule::judge_times(&found, self.criteria)
        }
    }
}

impl Judged {
    /// `pairs` is sorted by line, then size.
    pub fn of(base: &Run, new: &Run, pairs: Vec<Pair>, criteria: &Criteria) -> Self {
        let (mut pairs, unjudged): (Vec<_>, Vec<_>) = pairs
            .into_iter()
            .partition(|it| workload::is_judged_on(new.clock(), &it.cell));
        let method = Method::of(base, new, &pairs);
        let in_one_band =
            |a: &Pair, b: &Pair| a.line == b.line && band_of(a.cell.size) == band_of(b.cell.size);
        let estimates = (pairs.len() + pairs.chunk_by(in_one_band).count()) * STATISTICS_IN_TURNS;
        let judge = Judge {
            criteria,
            estimator: Estimator { method, estimates },
        };
        let (mut of_cells, mut bands) = (Vec::new(), Vec::new());
        for line in pairs.chunk_by(|a, b| a.line == b.line) {
            let first = of_cells.len();
            for band in line.chunk_by(in_one_band) {
                let cells = of_cells.len()..of_cells.len() + band.len();
                let own = cells.start - first..cells.end - first;
                of_cells.extend(own.clone().map(|at| judge.judge(line, at..at + 1, false)));
                let mut judgement = judge.judge(line, own, true);
                label(
                    &mut judgement,
                    &mut of_cells[cells.clone()],
                    method,
                    criteria.margin(),
                );
                bands.push(BandRatio { cells, judgement });
            }
        }
        of_cells.extend(unjudged.chunks(1).map(|alone| Judgement {
            change: Change::Control,
            doubt: None,
            ..judge.judge(alone, 0..1, false)
        }));
        pairs.extend(unjudged);
        let cells = pairs.into_iter().zip(of_cells);
        Self {
            cells: cells
                .map(|(pair, judgement)| CellRatio { pair, judgement })
                .collect(),
            bands,
            method,
        }
    }

    pub fn cells_of(&self, band: &BandRatio) -> &[CellRatio] {
        &self.cells[band.cells.clone()]
    }

    /// The bands of each mode and op.
    pub fn lines(&self) -> impl Iterator<Item = &[BandRatio]> {
        let line = |band: &BandRatio| &self.cells[band.cells.start].pair.line;
        self.bands.chunk_by(move |a, b| line(a) == line(b))
    }

    /// The judgements of the band's cells, and then its own.
    pub fn all_of<'a>(&'a self, band: &'a BandRatio) -> impl Iterator<Item = &'a Judgement> {
        let of_cells = self.cells_of(band).iter().map(|cell| &cell.judgement);
        of_cells.chain([&band.judgement])
    }

    /// The band's own judgement, or that of a cell with a more noteworthy change.
    pub fn summary_of<'a>(&'a self, band: &'a BandRatio) -> &'a Judgement {
        let changed = self.all_of(band).filter(|it| it.change > Change::Unsettled);
        changed
            .max_by_key(|it| it.change)
            .unwrap_or(&band.judgement)
    }

    pub fn verdict_of(&self, band: &BandRatio) -> Verdict {
        let all = self.all_of(band).map(Judgement::verdict);
        all.fold(Verdict::NoRegression, Verdict::max)
    }

    /// The band's mode, op and sizes, as in "plain reg, 8 KiB to 1 MiB".
    pub fn name_of(&self, band: &BandRatio) -> String {
        let cells = self.cells_of(band);
        let [first, last] = [&cells[0].pair, &cells[cells.len() - 1].pair];
        format!(
            "{}, {}",
            first.line,
            units::size_range(first.cell.size, last.cell.size)
        )
    }

    /// Whether one of NEW's figures is too high for a pass. A BASE that was measured badly is not enough for that.
    pub fn looks_slower(&self) -> bool {
        let mut all = self.bands.iter().flat_map(|band| self.all_of(band));
        all.any(|it| it.change >= Change::Unsure || matches!(it.doubt, Some(Doubt::SlowRun(_))))
    }
}

/// Makes the labels of a band and of its sizes agree. Counts are judged size by size, so their band only sums those up.
/// Times are judged by band, so tables mark the sizes that share the band's change.
fn label(band: &mut Judgement, cells: &mut [Judgement], method: Method, margin: f64) {
    if band.deciding.statistic != band.main.statistic {
        return;
    }
    if method.is_counted() {
        let mut changes = cells.iter().map(|cell| cell.change);
        band.change = changes.all_equal_value().unwrap_or(Change::Unsettled);
        return;
    }
    for cell in cells {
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
