//! Matching BASE's cells with NEW's.

use super::rank::Interval;
use crate::model::{Cell, Mode, Row, Run, Status, group_by};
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

/// What is believed of one cell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Slower,
    Cheaper,
    /// Looks slower, but noise or the host's drift could explain it.
    Unsure,
    None,
}

impl Change {
    pub fn name(self) -> &'static str {
        match self {
            Self::Slower => "slower",
            Self::Cheaper => "cheaper",
            Self::Unsure => "unsure",
            Self::None => "no change",
        }
    }
}

/// A cell that both sides measured.
pub struct Pair {
    pub cell: Cell,
    /// Pairs with one line differ only in size.
    pub line: String,
    pub base: f64,
    pub new: f64,
    pub(super) base_rounds: Vec<f64>,
    pub(super) new_rounds: Vec<f64>,
    pub interval: Option<Interval>,
    /// False where there were too few rounds for the rank test.
    pub tested: bool,
    pub change: Change,
}

impl Pair {
    pub fn ratio(&self) -> f64 {
        self.new / self.base
    }

    /// None unless both rows have a figure.
    pub(super) fn of(cell: &Cell, base: &Row, new: &Row) -> Option<Self> {
        let typical = (base.typical()?, new.typical()?);
        // Like with like: where one side has only a mean, the other's mean is used.
        let both_have_medians = base.stats.median.is_some() && new.stats.median.is_some();
        let means = base
            .stats
            .mean
            .zip(new.stats.mean)
            .filter(|_| !both_have_medians);
        let [base_rounds, new_rounds] = [base, new].map(|row| {
            let rounds_are_of_another_statistic = means.is_some() && row.stats.median.is_some();
            if rounds_are_of_another_statistic {
                Vec::new()
            } else {
                row.round_medians.clone()
            }
        });
        let (base, new) = means.unwrap_or(typical);
        Some(Self {
            cell: cell.clone(),
            line: cell.line(),
            base,
            new,
            base_rounds,
            new_rounds,
            interval: None,
            tested: false,
            change: Change::None,
        })
    }
}

/// A cell that at most one side measured, and on which the sides disagree. None is absent.
pub struct Unpaired {
    pub cell: Cell,
    pub base: Option<Row>,
    pub new: Option<Row>,
}

impl Unpaired {
    pub fn now_fails(&self) -> bool {
        self.base.as_ref().is_some_and(Row::is_ok)
            && self
                .new
                .as_ref()
                .is_some_and(|row| row.status == Status::Failed)
    }
}

#[derive(Default)]
pub struct Pairing {
    /// Sorted by line, then size.
    pub pairs: Vec<Pair>,
    pub unpaired: Vec<Unpaired>,
    /// Whether some cell has only a mean on one side and only a median on the other.
    pub sets_mean_against_median: bool,
}

/// With no `modes`, each mode is set against itself.
pub fn pair_up(base: &Run, new: &Run, modes: &[ModePair]) -> Pairing {
    let in_base = by_cell(base, modes, |pair| &pair.base);
    let in_new = by_cell(new, modes, |pair| &pair.new);
    let mut found = Pairing::default();
    for cell in in_base.keys().chain(in_new.keys()).unique() {
        let (base, new) = (in_base.get(cell).copied(), in_new.get(cell).copied());
        if let (Some(base), Some(new)) = (base, new)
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
                cell: cell.clone(),
                base: base.cloned(),
                new: new.cloned(),
            });
        }
    }
    let lines = group_by(found.pairs, |pair| pair.line.clone()).into_values();
    found.pairs = lines
        .flat_map(|line| line.into_iter().sorted_by_key(|pair| pair.cell.size))
        .collect();
    found
}

/// A run's rows under the cells by which they are matched.
fn by_cell<'a>(
    run: &'a Run,
    modes: &[ModePair],
    own: fn(&ModePair) -> &Mode,
) -> IndexMap<Cell, &'a Row> {
    if modes.is_empty() {
        return run.rows.iter().map(|row| (row.cell.clone(), row)).collect();
    }
    let mut rows = IndexMap::new();
    for pair in modes {
        for row in run.rows.iter().filter(|row| row.cell.mode == *own(pair)) {
            rows.insert(
                Cell {
                    mode: pair.label(),
                    ..row.cell.clone()
                },
                row,
            );
        }
    }
    rows
}
