//! Matching BASE's cells with NEW's.

use super::capacity::{self, CapacityPair};
use crate::model::{Cell, Figures, Mode, Row, Run, Statistic, Status, group_by};
use crate::workload::{self, Role};
use indexmap::IndexMap;
use itertools::Itertools;

/// A mode of BASE, and the mode of NEW to set against it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ModePair {
    pub base: Mode,
    pub new: Mode,
}

impl ModePair {
    /// What stands for the two in a comparison's cells.
    fn label(&self) -> Mode {
        if self.base == self.new {
            self.base.clone()
        } else {
            format!("{}:{}", self.base, self.new).into()
        }
    }
}

/// A cell that both sides measured.
pub struct Pair {
    pub cell: Cell,
    /// Pairs with one line differ only in size.
    pub line: String,
    /// The figures to show: the medians, or the means if a side has no median.
    pub base: f64,
    pub new: f64,
    /// The figures of each run, or of each boot if they are counts. Never empty.
    pub(super) base_runs: Vec<Figures>,
    pub(super) new_runs: Vec<Figures>,
    /// The number of each round that both sides have, with BASE's figures and NEW's.
    rounds: Vec<(u64, Figures, Figures)>,
    /// Why the two counts are not of the same kernel state, if they are not.
    pub(super) state_differs: Option<String>,
}

impl Pair {
    /// None unless both rows have a figure.
    pub fn of(cell: &Cell, base: &Row, new: &Row) -> Option<Self> {
        let typical = (base.typical()?, new.typical()?);
        let medians = base.stats.median.zip(new.stats.median);
        let like_with_like = medians.or(base.stats.mean.zip(new.stats.mean));
        let runs = |row: &Row| match like_with_like {
            None => vec![Figures::new(|statistic| {
                row.typical().filter(|_| statistic == Statistic::Mean)
            })],
            Some(_) if row.by_run.is_empty() => vec![row.figures()],
            Some(_) => row.by_run.clone(),
        };
        let rounds = base
            .by_round
            .iter()
            .filter_map(|(round, own)| Some((*round, *own, *new.by_round.get(round)?)));
        let (base_ns, new_ns) = like_with_like.unwrap_or(typical);
        (base_ns > 0.0 && new_ns > 0.0).then(|| Self {
            cell: cell.clone(),
            line: cell.line(),
            base: base_ns,
            new: new_ns,
            base_runs: runs(base),
            new_runs: runs(new),
            rounds: rounds.collect(),
            state_differs: state_difference(base, new),
        })
    }

    pub(super) fn is_repeated(&self) -> bool {
        self.base_runs.len().min(self.new_runs.len()) > 1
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

/// What one row says of the kernel's state and the other does not.
fn state_difference(base: &Row, new: &Row) -> Option<String> {
    let only = |one: &Row, other: &Row| {
        one.states()
            .find(|state| !other.states().contains(state))
            .map(String::from)
    };
    let in_new = only(new, base).map(|state| format!("in NEW alone, {state}"));
    in_new.or_else(|| only(base, new).map(|state| format!("in BASE alone, {state}")))
}

/// A cell that at most one side measured, and on which the sides disagree. None is absent.
pub struct Unpaired {
    pub cell: Cell,
    pub base: Option<Row>,
    pub new: Option<Row>,
}

impl Unpaired {
    pub fn now_fails(&self) -> bool {
        self.mattered()
            && self
                .new
                .as_ref()
                .is_some_and(|row| row.status == Status::Failed)
    }

    /// BASE measured it, and in NEW it is unsupported or absent.
    pub fn is_lost(&self) -> bool {
        self.mattered() && !self.now_fails()
    }

    fn mattered(&self) -> bool {
        self.base.as_ref().is_some_and(Row::is_ok) && !is_control(&self.cell)
    }
}

/// A control is shown, and decides nothing.
pub fn is_control(cell: &Cell) -> bool {
    let declared = workload::declared(&cell.workload);
    declared.role == Role::Control || declared.unjudged.contains(&cell.op)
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

/// With no `modes`, each mode is set against itself. But runs that took turns are set against each
/// other as they did so, even where their modes or offsets differ.
pub fn pair_up(base: &Run, new: &Run, modes: &[ModePair]) -> Pairing {
    let in_turns = base.took_turns_with(new);
    let modes = if in_turns && modes.is_empty() {
        &modes_in_turns(base, new)
    } else {
        modes
    };
    let offset = new
        .rows
        .first()
        .filter(|_| in_turns)
        .map(|row| row.cell.offset);
    let in_base = by_cell(base, modes, |pair| &pair.base, offset);
    let in_new = by_cell(new, modes, |pair| &pair.new, offset);
    let mut found = Pairing::default();
    for cell in in_base.keys().chain(in_new.keys()).unique() {
        let (base, new) = (in_base.get(cell).copied(), in_new.get(cell).copied());
        if let Some(capacity) = base
            .zip(new)
            .and_then(|(base, new)| CapacityPair::of(cell, base, new))
        {
            found.capacities.push(capacity);
        } else if let (Some(base), Some(new)) = (base, new)
            && let Some(pair) = Pair::of(cell, base, new)
        {
            let (base, new) = (&base.stats, &new.stats);
            found.sets_mean_against_median |= base
                .median
                .and(new.median)
                .or(base.mean.and(new.mean))
                .is_none();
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
    // Where size plays no part, runs may hold any number of rows for the one figure.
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

/// Empty unless the two runs have different modes, as many each.
fn modes_in_turns(base: &Run, new: &Run) -> Vec<ModePair> {
    let [base, new] = [base, new].map(|run| {
        run.rows
            .iter()
            .map(|row| row.cell.mode.clone())
            .unique()
            .collect_vec()
    });
    if base == new || base.len() != new.len() {
        return Vec::new();
    }
    base.into_iter()
        .zip(new)
        .map(|(base, new)| ModePair { base, new })
        .collect()
}

/// A run's rows under the cells by which they are matched. `offset` stands in for their own.
fn by_cell<'a>(
    run: &'a Run,
    modes: &[ModePair],
    own: fn(&ModePair) -> &Mode,
    offset: Option<u64>,
) -> IndexMap<Cell, &'a Row> {
    let key = |row: &Row, mode: Mode| Cell {
        mode,
        offset: offset.unwrap_or(row.cell.offset),
        ..capacity::without_result(&row.cell)
    };
    let mut rows = Vec::new();
    if modes.is_empty() {
        rows.extend(
            run.rows
                .iter()
                .map(|row| (key(row, row.cell.mode.clone()), row)),
        );
    }
    for pair in modes {
        let of_mode = run.rows.iter().filter(|row| row.cell.mode == *own(pair));
        rows.extend(of_mode.map(|row| (key(row, pair.label()), row)));
    }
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
