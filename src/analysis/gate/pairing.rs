//! Matching BASE's cells with NEW's.

use super::capacity::{self, CapacityPair};
use super::estimate::Interval;
use super::rule::{CLEARLY_SLOWER, Fault};
use crate::memory;
use crate::model::{Cell, Figures, Layout, Mode, Op, Row, Run, Statistic, Status, group_by};
use crate::workload;
use indexmap::IndexMap;
use itertools::Itertools;
use std::hash::Hash;
use std::ops::RangeInclusive;

/// A mode of BASE, and the mode of NEW to set against it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ModePair {
    pub base: Mode,
    pub new: Mode,
}

impl ModePair {
    /// The name of the pair in a comparison, as in `plain:contiguous`.
    pub fn label(&self) -> Mode {
        if self.base == self.new {
            self.base.clone()
        } else {
            format!("{}:{}", self.base, self.new).into()
        }
    }
}

/// What one side has of a cell.
pub struct Side {
    /// The figures that tables and charts show.
    pub(super) shown: Figures,
    /// The figures of each boot or, if there is only one, of each timed run. Never empty.
    pub(super) runs: Vec<Figures>,
    pub(super) slowest_run: Option<f64>,
    work_and_wait: Option<[f64; 2]>,
    mean_wait: Option<f64>,
}

impl Side {
    /// With `as_mean`, the row's typical figure is used as its mean, and its other figures are ignored.
    fn of(row: &Row, as_mean: bool) -> Self {
        let shown = match as_mean {
            true => {
                Figures::new(|statistic| row.typical().filter(|_| statistic == Statistic::Mean))
            }
            false => row.figures(),
        };
        Self {
            shown,
            runs: if as_mean || row.by_run.is_empty() {
                vec![shown]
            } else {
                row.by_run.clone()
            },
            slowest_run: row.slowest_run,
            work_and_wait: row.work_and_wait(),
            mean_wait: row.mean_wait,
        }
    }
}

/// A cell that both sides measured.
pub struct Pair {
    pub cell: Cell,
    /// The cell's name without its size, as in `plain reg`.
    pub line: String,
    pub(super) base: Side,
    pub(super) new: Side,
    /// The number of each round that both sides have, with BASE's figures and NEW's.
    rounds: Vec<(u64, Figures, Figures)>,
    /// Why BASE, and why NEW, was measured badly.
    pub(super) faults: [Option<Fault>; 2],
    /// The resolution of the side that stores its times less precisely.
    resolution_ns: f64,
    /// Why the two counts are not of the same kernel state, if they are not.
    pub(super) state_differs: Option<String>,
}

impl Pair {
    /// None unless both rows have a figure.
    fn of(cell: &Cell, [base, new]: [&Row; 2], runs: [&Run; 2]) -> Option<Self> {
        base.typical()
            .zip(new.typical())
            .filter(|&(base, new)| base > 0.0 && new > 0.0)?;
        let as_mean = has_only_unlike_averages(base, new);
        let rounds = base
            .by_round
            .iter()
            .filter_map(|(round, own)| Some((*round, *own, *new.by_round.get(round)?)));
        Some(Self {
            cell: cell.clone(),
            line: cell.line(),
            base: Side::of(base, as_mean),
            new: Side::of(new, as_mean),
            rounds: rounds.collect(),
            faults: [
                fault([base, new], runs),
                fault([new, base], [runs[1], runs[0]]),
            ],
            resolution_ns: runs[0].resolution_ns.max(runs[1].resolution_ns),
            state_differs: state_difference([base, new], runs),
        })
    }

    /// The statistic that tables show: the median if both sides have one, else the mean.
    pub(super) fn typical(&self) -> Statistic {
        let medians = [&self.base, &self.new].map(|side| side.shown.get(Statistic::Median));
        if medians.contains(&None) {
            Statistic::Mean
        } else {
            Statistic::Median
        }
    }

    /// For BASE and NEW, the highest typical figure of its boots over the lowest. With one boot, it is that of the runs.
    pub fn disagreement(&self) -> [f64; 2] {
        [&self.base, &self.new].map(|side| {
            let figures = side.runs.iter().filter_map(|run| run.get(self.typical()));
            Interval::around(figures).map_or(1.0, |it| it.high / it.low)
        })
    }

    /// How much the typical call's work has grown, and how much its wait. For [`Statistic::MeanWait`], the wait is the mean one.
    pub fn rise_in_work_and_wait(&self, statistic: Statistic) -> Option<[f64; 2]> {
        let [base, new] = [&self.base, &self.new].map(|side| {
            let [work, wait] = side.work_and_wait?;
            let mean = side.mean_wait.filter(|_| statistic == Statistic::MeanWait);
            Some([work, mean.unwrap_or(wait)])
        });
        Some([new?[0] - base?[0], new?[1] - base?[1]])
    }

    /// Whether one side's count leaves out a sleep, and the other's is from before counts did that.
    pub(super) fn may_count_a_sleep(&self) -> bool {
        let waits = [self.base.mean_wait, self.new.mean_wait];
        waits.contains(&None) && waits.iter().any(|&it| it > Some(0.0))
    }

    /// Whether a few slow calls can move the statistic. If there is no median, the mean has to serve as the average.
    pub(super) fn is_tail(&self, statistic: Statistic) -> bool {
        ![
            self.typical(),
            Statistic::TrimmedMean,
            Statistic::BestRound,
            Statistic::Wait,
        ]
        .contains(&statistic)
    }

    /// The factor by which the rounding of the stored times may have moved a ratio.
    pub(super) fn rounding(&self) -> f64 {
        let sides = [&self.base, &self.new].into_iter();
        let figures = sides.filter_map(|side| side.shown.get(self.typical()));
        figures
            .map(|ns| 1.0 + self.resolution_ns / 2.0 / ns)
            .product()
    }

    pub(super) fn has_rounds(&self) -> bool {
        !self.rounds.is_empty()
    }

    pub(super) fn ratios_by_round(&self, statistic: Statistic) -> impl Iterator<Item = (u64, f64)> {
        self.rounds.iter().filter_map(move |(round, base, new)| {
            Some((*round, new.get(statistic)? / base.get(statistic)?))
        })
    }
}

/// Whether one row has only a mean, and the other only a median.
fn has_only_unlike_averages(base: &Row, new: &Row) -> bool {
    let (base, new) = (&base.stats, &new.stats);
    base.median
        .and(new.median)
        .or(base.mean.and(new.mean))
        .is_none()
}

/// Why the first of the two rows was measured badly. Runs that took turns met the same host.
fn fault([own, other]: [&Row; 2], [run, other_run]: [&Run; 2]) -> Option<Fault> {
    let loops = own.control_ns.zip(other.control_ns);
    let slower = loops
        .map(|(own, other)| own / other)
        .filter(|&it| it > CLEARLY_SLOWER);
    let took_turns = run.took_turns_with(other_run);
    let is_comparable = run.facts.cpu == other_run.facts.cpu && !took_turns;
    let takes_layout = |Row { cell, .. }: &Row| {
        !workload::declared(&cell.workload).predicts
            && memory::source_of(&cell.mode).is_ok_and(|source| source.takes_fixed_layout())
    };
    let layouts = [run.layout(), other_run.layout()];
    if own.has_waited() && !took_turns {
        Some(Fault::Waited)
    } else if layouts == [Some(Layout::Natural), Some(Layout::Fixed)]
        && takes_layout(own)
        && takes_layout(other)
    {
        Some(Fault::NaturalLayout)
    } else if own.shared_the_host && !took_turns {
        Some(Fault::SharedTheHost)
    } else if run.is_incomplete() && own.control_ns.is_none() {
        Some(Fault::Killed)
    } else {
        slower.filter(|_| is_comparable).map(Fault::SlowControlLoop)
    }
}

/// Why two counts are not of the same state. Another layout changes a count in either direction.
fn state_difference([base, new]: [&Row; 2], [base_run, new_run]: [&Run; 2]) -> Option<String> {
    let only = |name, [own, other]: [&Row; 2], runs| {
        let state = own.states().find(|state| !other.states().contains(state));
        let state = state.map(|it| {
            format!("in {name} alone, {it}; give each run a boot of its own, and repeat it")
        });
        let is_natural =
            !own.clock.is_time() && fault([own, other], runs) == Some(Fault::NaturalLayout);
        state.or(is_natural.then(|| {
            format!("{name} was measured without the fixed layout of pages; measure {name} again")
        }))
    };
    only("NEW", [new, base], [new_run, base_run])
        .or_else(|| only("BASE", [base, new], [base_run, new_run]))
}

/// A cell that has a figure on at most one side. `None` means that the side has no row for it.
pub struct Unpaired {
    pub cell: Cell,
    pub base: Option<Row>,
    pub new: Option<Row>,
}

impl Unpaired {
    /// It failed in NEW and not in BASE, or BASE measured it and NEW lacks the support.
    pub fn now_fails(&self) -> bool {
        let is_new_failure = self.has_failed(&self.new) && !self.has_failed(&self.base);
        is_new_failure || (self.mattered() && self.new.is_some())
    }

    /// BASE measured it, and NEW has no row for it.
    pub fn is_lost(&self) -> bool {
        self.mattered() && self.new.is_none()
    }

    /// BASE tried to measure it and failed, so NEW's figure has nothing to be judged against.
    pub fn failed_in_base(&self) -> bool {
        self.has_failed(&self.base)
    }

    fn has_failed(&self, row: &Option<Row>) -> bool {
        row.as_ref().is_some_and(|row| row.status == Status::Failed)
            && workload::is_judged(&self.cell)
    }

    fn mattered(&self) -> bool {
        self.base.as_ref().is_some_and(Row::is_ok) && workload::is_judged(&self.cell)
    }
}

#[derive(Default)]
pub struct Pairing {
    /// Sorted by line, then size.
    pub pairs: Vec<Pair>,
    pub capacities: Vec<CapacityPair>,
    pub unpaired: Vec<Unpaired>,
    /// Whether some cell has only a mean on one side and only a median on the other.
    pub sets_mean_against_median: bool,
}

/// An offset of BASE, and the offset of NEW to set against it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct OffsetPair {
    pub base: u64,
    pub new: u64,
}

impl std::fmt::Display for OffsetPair {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}", [self.base, self.new].iter().dedup().format(":"))
    }
}

/// Which cells are set against which. An empty list sets each mode or offset against itself.
#[derive(Clone, Default)]
pub struct Matching {
    pub modes: Vec<ModePair>,
    pub offsets: Vec<OffsetPair>,
    /// If not empty, only these sizes and ops are judged.
    pub sizes: Vec<RangeInclusive<u64>>,
    pub ops: Vec<Op>,
}

impl Matching {
    /// Fills in the defaults. Runs that took turns are matched in the order of their turns. Two runs with one offset each
    /// are matched, whatever those offsets are.
    pub fn completed(mut self, base: &Run, new: &Run) -> Self {
        let in_turns = base.took_turns_with(new);
        if in_turns && self.modes.is_empty() {
            let modes = in_order(base, new, |cell| cell.mode.clone());
            self.modes = modes.map(|(base, new)| ModePair { base, new }).collect();
        }
        let offsets = in_order(base, new, |cell| cell.offset);
        if self.offsets.is_empty() && (in_turns || offsets.len() == 1) {
            self.offsets = offsets
                .map(|(base, new)| OffsetPair { base, new })
                .collect();
        }
        self
    }

    /// A ceiling's size is its result, so `sizes` does not choose among those.
    fn chooses(&self, cell: &Cell) -> bool {
        let size = capacity::without_result(cell).size;
        (self.ops.is_empty() || self.ops.contains(&cell.op))
            && (self.sizes.is_empty()
                || size == 0
                || self.sizes.iter().any(|it| it.contains(&size)))
    }

    /// The keys under which a row is matched with the other side. A key has NEW's offset.
    fn keys(&self, cell: &Cell, is_base: bool) -> Vec<Cell> {
        let modes = self
            .modes
            .iter()
            .filter(|it| cell.mode == *if is_base { &it.base } else { &it.new });
        let modes = modes
            .map(ModePair::label)
            .chain(self.modes.is_empty().then(|| cell.mode.clone()));
        let offsets = self
            .offsets
            .iter()
            .filter(|it| cell.offset == if is_base { it.base } else { it.new });
        let offsets = offsets
            .map(|it| it.new)
            .chain(self.offsets.is_empty().then_some(cell.offset));
        let keys = modes.cartesian_product(offsets).map(|(mode, offset)| Cell {
            mode,
            offset,
            ..capacity::without_result(cell)
        });
        keys.collect()
    }
}

/// Pairs BASE's values with NEW's, in order. Empty if the sides have the same values, or different numbers of values.
fn in_order<T: Clone + Eq + Hash>(
    base: &Run,
    new: &Run,
    of: fn(&Cell) -> T,
) -> std::vec::IntoIter<(T, T)> {
    let [base, new] = [base, new].map(|run| {
        run.rows
            .iter()
            .map(|row| of(&row.cell))
            .unique()
            .collect_vec()
    });
    let corresponds = base != new && base.len() == new.len();
    let pairs = base.into_iter().zip(new).filter(|_| corresponds);
    pairs.collect_vec().into_iter()
}

pub fn pair_up(base: &Run, new: &Run, matching: &Matching) -> Pairing {
    let (in_base, in_new) = (by_cell(base, matching, true), by_cell(new, matching, false));
    let runs = [base, new];
    let mut found = Pairing::default();
    for cell in in_base.keys().chain(in_new.keys()).unique() {
        // If only some of BASE's runs measured the cell, NEW is judged against those.
        let partly = in_base
            .get(cell)
            .filter(|row| !row.is_ok() && !row.by_run.is_empty());
        let partly = partly.map(|&row| Row {
            status: Status::Ok,
            ..row.clone()
        });
        let base = partly.as_ref().or(in_base.get(cell).copied());
        let new = in_new.get(cell).copied();
        if let Some(capacity) = base
            .zip(new)
            .and_then(|(base, new)| CapacityPair::of(cell, base, new))
        {
            found.capacities.push(capacity);
        } else if let (Some(base), Some(new)) = (base, new)
            && let Some(pair) = Pair::of(cell, [base, new], runs)
        {
            found.sets_mean_against_median |= has_only_unlike_averages(base, new);
            found.pairs.push(pair);
        } else if base
            .into_iter()
            .chain(new)
            .any(|row| row.status != Status::Unsupported)
        {
            found.unpaired.push(Unpaired {
                cell: capacity::with_result(cell, base.or(new)),
                base: base.cloned(),
                new: new.cloned(),
            });
        }
    }
    // If the cost does not depend on the size, one matched row is enough.
    found.unpaired.retain(|Unpaired { cell, base, new }| {
        workload::declared(&cell.workload).depends_on_size(&cell.mode)
            || (base.is_some() && new.is_some())
            || !found.pairs.iter().any(|pair| pair.line == cell.line())
    });
    let lines = group_by(found.pairs, |pair| pair.line.clone()).into_values();
    found.pairs = lines
        .flat_map(|line| line.into_iter().sorted_by_key(|pair| pair.cell.size))
        .collect();
    found
}

/// A run's rows under the cells by which they are matched.
fn by_cell<'a>(run: &'a Run, matching: &Matching, is_base: bool) -> IndexMap<Cell, &'a Row> {
    let rows = run
        .rows
        .iter()
        .filter(|row| matching.chooses(&row.cell))
        .flat_map(|row| {
            let keys = matching.keys(&row.cell, is_base).into_iter();
            keys.map(move |key| (key, row))
        });
    let cells = group_by(rows, |(cell, _)| cell.clone()).into_iter();
    cells
        .map(|(cell, rows)| {
            (
                cell,
                capacity::typical(rows.into_iter().map(|(_, row)| row)),
            )
        })
        .collect()
}
