//! A run as tables that can be read at a glance.

use super::{Document, Table, answers};
use crate::results::{Cell, Row, Run, Status, distinct};
use crate::units;
use std::collections::HashMap;

pub fn describe(run: &Run, document: &mut Document) {
    let label = run
        .environment
        .get("label")
        .map(|label| format!("{label}: "))
        .unwrap_or_default();
    document.heading(format!("{label}{}", run.provenance()));
    let incomplete = run
        .is_incomplete()
        .then(|| "This run is incomplete.".to_owned());
    document.list(run.caveat().into_iter().chain(incomplete));
    // Copies are there to be read beside the sweep.
    let table_of = |row: &Row| {
        if row.cell.workload == "copy" {
            "sweep".to_owned()
        } else {
            row.cell.workload.clone()
        }
    };
    for workload in distinct(run.rows.iter().map(table_of)) {
        let mut all: Vec<_> = run
            .rows
            .iter()
            .filter(|row| table_of(row) == workload)
            .collect();
        // A mode with nothing to show gets one line of explanation in place of its columns.
        let modes = distinct(
            all.iter()
                .filter(|row| row.status != Status::Unsupported)
                .map(|row| &row.cell.mode),
        );
        let rows: Vec<_> = all
            .iter()
            .copied()
            .filter(|row| modes.contains(&&row.cell.mode))
            .collect();
        if workload == "ceiling" {
            // Its results are sizes and notes, which have a table of their own.
            all.retain(|row| row.status != Status::Ok);
        } else if !rows.is_empty() {
            document.paragraph(caption(run, &rows));
            document.table(pivot(
                &rows
                    .iter()
                    .map(|row| (&row.cell, figure(row)))
                    .collect::<Vec<_>>(),
            ));
        }
        if !rows.is_empty() {
            answers::add(run, &rows, document);
        }
        document.list(notes(&all));
    }
}

fn caption(run: &Run, rows: &[&Row]) -> String {
    let statistic = if rows
        .iter()
        .any(|row| row.stats.median.is_none() && row.stats.mean.is_some())
    {
        "mean"
    } else {
        "median"
    };
    let rounds = match rows.iter().filter_map(|row| row.rounds).max() {
        Some(rounds @ 2..) => format!(", over {rounds} rounds"),
        _ => String::new(),
    };
    format!(
        "{}: {statistic} {}{rounds}",
        rows[0].cell.workload,
        rows[0].cell.quantity(run.clock())
    )
}

fn figure(row: &Row) -> String {
    row.typical()
        .map_or(row.status.name().into(), |ns| row.clock.show(ns))
}

/// Lays out one workload's cells. While it fits, there is a column for each mode and op;
/// beyond that, modes become rows.
pub fn pivot(entries: &[(&Cell, String)]) -> Table {
    let cells = || entries.iter().map(|&(cell, _)| cell);
    let modes_across = distinct(cells().map(|cell| (&cell.mode, &cell.op))).len() <= 8;
    let split = |cell: &Cell| {
        let mut point = Cell {
            workload: String::new(),
            ..cell.clone()
        };
        let group = if modes_across {
            std::mem::take(&mut point.mode)
        } else {
            String::new()
        };
        let op = std::mem::take(&mut point.op);
        (point, (group, op))
    };
    let index: HashMap<_, _> = entries
        .iter()
        .map(|(cell, text)| (split(cell), text))
        .collect();
    let mut points = distinct(cells().map(|cell| split(cell).0));
    points.sort_by_key(|point| (point.size, point.offset, point.threads, point.held));
    // The mode with the most ops sets their order.
    let mut by_mode: Vec<Vec<_>> = distinct(cells().map(|cell| &cell.mode))
        .into_iter()
        .map(|mode| {
            distinct(
                cells()
                    .filter(|cell| cell.mode == *mode)
                    .map(|cell| split(cell).1),
            )
        })
        .collect();
    by_mode.sort_by_key(|ops| {
        if modes_across {
            0
        } else {
            usize::MAX - ops.len()
        }
    });
    let columns = distinct(by_mode.concat());

    type Show = fn(&Cell) -> String;
    let all_axes: [(bool, &str, Show); 5] = [
        (true, "size", |cell| units::size(cell.size)),
        (cells().any(|cell| cell.offset > 0), "offset", |cell| {
            cell.offset.to_string()
        }),
        (cells().any(|cell| cell.threads > 1), "threads", |cell| {
            cell.threads.to_string()
        }),
        (cells().any(|cell| cell.held > 0), "held", |cell| {
            cell.held.to_string()
        }),
        (!modes_across, "mode", |cell| cell.mode.clone()),
    ];
    let axes = || all_axes.iter().filter(|(used, ..)| *used);
    let line = |point: &Cell| {
        let figure = |column: &(String, String)| {
            index
                .get(&(point.clone(), column.clone()))
                .map_or("-".into(), |&text| text.clone())
        };
        axes()
            .map(|(_, _, show)| show(point))
            .chain(columns.iter().map(figure))
            .collect()
    };
    let groups = axes()
        .map(|_| String::new())
        .chain(columns.iter().map(|(mode, _)| mode.clone()));
    Table {
        groups: groups.filter(|_| modes_across).collect(),
        header: axes()
            .map(|&(_, name, _)| name.into())
            .chain(columns.iter().map(|(_, op)| op.clone()))
            .collect(),
        rows: points.iter().map(line).collect(),
        words: 0,
    }
}

pub fn environment(run: &Run) -> Table {
    let known = run
        .environment
        .iter()
        .filter(|(_, value)| !value.is_empty());
    Table {
        rows: known
            .map(|(key, value)| vec![key.into(), value.into()])
            .collect(),
        ..Table::new(&["key", "value"], 2)
    }
}

/// One line for each mode and note. Failures that end in the same fix share a line.
fn notes(rows: &[&Row]) -> Vec<String> {
    fn key(row: &Row) -> (&str, Status, &str) {
        let gist = if row.status == Status::Failed {
            row.note.rsplit("; ").next()
        } else {
            None
        };
        (&row.cell.mode, row.status, gist.unwrap_or(&row.note))
    }
    let noted = || rows.iter().filter(|row| !row.note.is_empty());
    let line = |wanted| {
        let alike: Vec<_> = noted().filter(|row| key(row) == wanted).collect();
        let (first, last) = (alike[0], alike[alike.len() - 1]);
        let whole_mode = alike.len()
            == rows
                .iter()
                .filter(|row| row.cell.mode == first.cell.mode)
                .count();
        let sizes = if whole_mode {
            String::new()
        } else {
            format!(", {}", units::size_range(first.cell.size, last.cell.size))
        };
        let status = if first.status == Status::Ok {
            String::new()
        } else {
            format!("{}: ", first.status.name())
        };
        format!("{}{sizes}: {status}{}", first.cell.mode, first.note)
    };
    distinct(noted().map(|row| key(row)))
        .into_iter()
        .map(line)
        .collect()
}
