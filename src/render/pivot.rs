//! Laying out one workload's cells as a table.

use super::table::Table;
use crate::analysis::cost::fit::SMALLEST as PAGE;
use crate::model::{Cell, group_by, units};
use crate::workload::{self, Axis};
use itertools::Itertools;
use std::collections::HashMap;

/// Up to this many, there is a column for each mode and op. Beyond that, the table is narrowed in every format.
const MOST_COLUMNS: usize = 8;
/// With [`Sizes::Few`], about this many sizes above a page are shown.
const FEW: usize = 5;
const HELD_LABEL: &str = "held";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Point {
    size: u64,
    offset: u64,
    threads: u64,
    held: u64,
}

/// A leading column, which is left out if no point has a value of its own for it.
struct Key {
    name: &'static str,
    is_set: fn(&Point) -> bool,
    show: fn(&Point) -> String,
}

const KEYS: [Key; 4] = [
    Key {
        name: "size",
        is_set: |_| true,
        show: |point| units::size(point.size),
    },
    Key {
        name: "offset",
        is_set: |point| point.offset > 0,
        show: |point| point.offset.to_string(),
    },
    Key {
        name: "threads",
        is_set: |point| point.threads > 1,
        show: |point| point.threads.to_string(),
    },
    Key {
        name: HELD_LABEL,
        is_set: |point| point.held > 0,
        show: |point| point.held.to_string(),
    },
];

impl Point {
    fn of(cell: &Cell) -> Self {
        Self {
            size: cell.size,
            offset: cell.offset,
            threads: cell.threads,
            held: cell.held,
        }
    }
}

/// Which sizes a table has a row for.
#[derive(Clone, Copy, PartialEq)]
pub enum Sizes {
    All,
    /// Sizes below a page share the page's row if their results are alike.
    Distinct,
    /// Like `Distinct`, but with few enough rows to fit on one screen.
    Few,
}

/// `is_alike` says whether a smaller size's entry adds nothing to that of a whole page.
pub fn pivot_sizes<T>(
    mut entries: Vec<(&Cell, T)>,
    sizes: Sizes,
    is_alike: impl Fn(&T, &T) -> bool,
    show: impl Fn(&T) -> String,
) -> Table {
    let all = entries
        .iter()
        .map(|(cell, _)| cell.size)
        .sorted()
        .dedup()
        .collect_vec();
    let is_redundant = |size: u64| {
        entries
            .iter()
            .filter(|(cell, _)| cell.size == size)
            .all(|(cell, entry)| {
                let page = Cell {
                    size: PAGE,
                    ..(*cell).clone()
                };
                entries
                    .iter()
                    .any(|(other, of_page)| **other == page && is_alike(entry, of_page))
            })
    };
    let mut left_out = all
        .iter()
        .copied()
        .filter(|&size| size < PAGE && is_redundant(size))
        .collect_vec();
    if sizes == Sizes::All || left_out.len() < 2 {
        left_out.clear();
    }
    let is_folded = !left_out.is_empty();
    if sizes == Sizes::Few {
        let larger = all
            .iter()
            .copied()
            .filter(|&size| size > PAGE)
            .collect_vec();
        let step = larger.len().div_ceil(FEW).max(1);
        left_out.extend(
            larger
                .iter()
                .rev()
                .enumerate()
                .filter(|(at, _)| at % step > 0)
                .map(|(_, &size)| size),
        );
    }
    entries.retain(|(cell, _)| !left_out.contains(&cell.size));
    let mut table = pivot(entries.iter().map(|(cell, entry)| (*cell, show(entry))));
    for row in table
        .rows
        .iter_mut()
        .filter(|row| is_folded && row[0] == units::size(PAGE))
    {
        row[0].insert_str(0, "≤ ");
    }
    table
}

pub fn pivot<'a>(entries: impl IntoIterator<Item = (&'a Cell, String)>) -> Table {
    let (cells, texts): (Vec<_>, Vec<_>) = entries.into_iter().unzip();
    let places = cells
        .iter()
        .map(|cell| (Point::of(cell), &cell.mode, &cell.op));
    let texts: HashMap<_, _> = places.zip(texts).collect();
    let points = cells.iter().map(|cell| Point::of(cell)).unique();
    let points = points
        .sorted_by_key(|point| (point.size, point.offset, point.threads, point.held))
        .collect_vec();
    let by_mode = group_by(&cells, |cell| &cell.mode).into_values();
    let columns = by_mode
        .flatten()
        .map(|cell| (&cell.mode, &cell.op))
        .unique()
        .collect_vec();
    let keys = KEYS
        .iter()
        .filter(|key| points.iter().any(key.is_set))
        .collect_vec();

    let mut table = Table::default();
    table.groups.resize(keys.len(), String::new());
    table
        .groups
        .extend(columns.iter().map(|(mode, _)| mode.to_string()));
    // For `threads`, the regions that are held are the chunks of the buffer.
    let has_chunks = cells
        .iter()
        .all(|cell| workload::declared(&cell.workload).axis == Axis::Threads);
    table.header.extend(keys.iter().map(|key| match key.name {
        HELD_LABEL if has_chunks => "chunks".to_owned(),
        name => name.to_owned(),
    }));
    table
        .header
        .extend(columns.iter().map(|(_, op)| op.to_string()));
    for point in points {
        let figures = columns
            .iter()
            .map(|&(mode, op)| texts.get(&(point, mode, op)).cloned().unwrap_or("-".into()));
        table.rows.push(
            keys.iter()
                .map(|key| (key.show)(&point))
                .chain(figures)
                .collect(),
        );
    }
    match columns.len() > MOST_COLUMNS {
        true => table.narrowed(),
        false => table,
    }
}
