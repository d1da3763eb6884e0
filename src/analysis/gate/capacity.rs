//! Cells whose result is their size: how much could be registered. Less is worse.

use super::verdict::Change;
use crate::model::{Cell, Row, Status};
use crate::workload::{self, Figure};
use itertools::Itertools;

pub fn is_capacity(cell: &Cell) -> bool {
    workload::declared(&cell.workload).figure == Figure::Capacity
}

/// The cell without its result, so that it matches the same search in another run.
pub fn without_result(cell: &Cell) -> Cell {
    if is_capacity(cell) {
        Cell {
            size: 0,
            held: 0,
            ..cell.clone()
        }
    } else {
        cell.clone()
    }
}

/// Undoes [`without_result`].
pub fn with_result(key: &Cell, row: Option<&Row>) -> Cell {
    let Cell { size, held, .. } = row.map_or(key, |row| &row.cell);
    Cell {
        size: *size,
        held: *held,
        ..key.clone()
    }
}

/// The median round's row or, if any round failed, a failed row. A search can end at another size in each round, which
/// gives a row for each. `rows` is not empty.
pub fn typical<'a>(rows: impl Iterator<Item = &'a Row>) -> &'a Row {
    let rows = rows.sorted_by_key(|row| row.cell.size).collect_vec();
    let rounds = |row: &Row| {
        if row.is_ok() {
            row.rounds.unwrap_or(1)
        } else {
            0
        }
    };
    let mut left = rows.iter().map(|row| rounds(row) as f64).sum::<f64>() / 2.0;
    let failed = rows.iter().find(|row| row.status == Status::Failed);
    let middle = rows.iter().find(|row| {
        left -= rounds(row) as f64;
        left <= 0.0
    });
    failed.or(middle).unwrap_or(&rows[0])
}

/// The results of one search on both sides.
pub struct CapacityPair {
    /// The cell, with BASE's result as its size.
    pub cell: Cell,
    pub line: String,
    pub base: Row,
    pub new: Row,
}

impl CapacityPair {
    pub fn of(key: &Cell, base: &Row, new: &Row) -> Option<Self> {
        (is_capacity(key) && base.is_ok() && new.is_ok()).then(|| Self {
            cell: with_result(key, Some(base)),
            line: key.line(),
            base: base.clone(),
            new: new.clone(),
        })
    }

    /// NEW's bytes over BASE's.
    pub fn ratio(&self) -> f64 {
        self.new.cell.size as f64 / self.base.cell.size as f64
    }

    /// A limit has no noise, so every change past the threshold is reported.
    pub fn change(&self, margin: f64) -> Change {
        if self.ratio() < 1.0 / margin {
            Change::Smaller
        } else if self.ratio() > margin {
            Change::Larger
        } else {
            Change::None
        }
    }
}

#[test]
fn the_typical_search_is_the_median_rounds() {
    let row = |size, rounds| Row {
        cell: Cell {
            size,
            ..Cell::default()
        },
        rounds: Some(rounds),
        ..Row::default()
    };
    assert_eq!(
        typical([row(9, 3), row(1, 1), row(5, 1)].iter()).cell.size,
        9
    );
    let failed = Row {
        status: Status::Failed,
        ..row(2, 0)
    };
    assert_eq!(typical([row(9, 3), failed].iter()).cell.size, 2);
}
