//! A run as tables that can be read at a glance.

use super::{Document, Table};
use crate::results::{Cell, Row, Run, Status, distinct};
use crate::units;
use std::collections::HashMap;

pub fn describe(run: &Run, document: &mut Document) {
    let label = run.environment.get("label").map(|label| format!("{label}: ")).unwrap_or_default();
    document.heading(format!("{label}{}", run.provenance()));
    let incomplete = run.is_incomplete().then(|| "This run is incomplete.".to_owned());
    document.list(run.caveat().into_iter().chain(incomplete));
    for workload in distinct(run.rows.iter().map(|row| row.cell.workload.as_str())) {
        let all: Vec<_> = run.rows.iter().filter(|row| row.cell.workload == workload).collect();
        // A mode with nothing to show gets one line of explanation in place of its columns.
        let modes =
            distinct(all.iter().filter(|row| row.status != Status::Unsupported).map(|row| &row.cell.mode));
        let rows: Vec<_> = all.iter().copied().filter(|row| modes.contains(&&row.cell.mode)).collect();
        if !rows.is_empty() {
            document.paragraph(caption(run, &rows));
            document.table(by_mode(&rows));
        }
        document.list(notes(&all));
    }
}

fn caption(run: &Run, rows: &[&Row]) -> String {
    let statistic = if rows.iter().any(|row| row.stats.median.is_none() && row.stats.mean.is_some()) {
        "mean"
    } else {
        "median"
    };
    let rounds = match rows.iter().filter_map(|row| row.rounds).max() {
        Some(rounds @ 2..) => format!(", over {rounds} rounds"),
        _ => String::new(),
    };
    format!("{}: {statistic} {} per call{rounds}", rows[0].cell.workload, run.clock().quantity())
}

fn figure(row: Option<&&Row>) -> String {
    row.map_or("-".into(), |row| row.typical().map_or(row.status.name().into(), |ns| row.clock.show(ns)))
}

/// The coordinates other than the mode and op that are worth a column.
type Axis = (&'static str, fn(&Cell) -> String);

fn axes(rows: &[&Row]) -> Vec<Axis> {
    let used =
        |wanted: fn(&Cell) -> bool, axis: Axis| rows.iter().any(|row| wanted(&row.cell)).then_some(axis);
    let axes = [
        used(|_| true, ("size", |cell| units::size(cell.size))),
        used(|cell| cell.offset > 0, ("offset", |cell| cell.offset.to_string())),
        used(|cell| cell.threads > 1, ("threads", |cell| cell.threads.to_string())),
        used(|cell| cell.held > 0, ("held", |cell| cell.held.to_string())),
    ];
    axes.into_iter().flatten().collect()
}

/// A row per size; a column per mode and op.
fn by_mode(rows: &[&Row]) -> Table {
    let axes = axes(rows);
    let point = |row: &Row| Cell { mode: String::new(), op: String::new(), ..row.cell.clone() };
    let columns = distinct(rows.iter().map(|row| (&row.cell.mode, &row.cell.op)));
    let index: HashMap<_, _> =
        rows.iter().map(|&row| ((point(row), &row.cell.mode, &row.cell.op), row)).collect();
    let mut points = distinct(rows.iter().map(|row| point(row)));
    points.sort();
    let line = |point: &Cell| {
        let figures = columns.iter().map(|&(mode, op)| figure(index.get(&(point.clone(), mode, op))));
        axes.iter().map(|(_, show)| show(point)).chain(figures).collect()
    };
    Table {
        groups: axes
            .iter()
            .map(|_| String::new())
            .chain(columns.iter().map(|&(mode, _)| mode.clone()))
            .collect(),
        header: axes
            .iter()
            .map(|&(name, _)| name.into())
            .chain(columns.iter().map(|&(_, op)| op.clone()))
            .collect(),
        rows: points.iter().map(line).collect(),
        words: 0,
    }
}

/// One line for each mode and note. Failures that end in the same fix share a line.
fn notes(rows: &[&Row]) -> Vec<String> {
    fn key(row: &Row) -> (&str, Status, &str) {
        let gist = if row.status == Status::Failed { row.note.rsplit("; ").next() } else { None };
        (&row.cell.mode, row.status, gist.unwrap_or(&row.note))
    }
    let noted = || rows.iter().filter(|row| !row.note.is_empty());
    let line = |wanted| {
        let alike: Vec<_> = noted().filter(|row| key(row) == wanted).collect();
        let (first, last) = (alike[0], alike[alike.len() - 1]);
        let whole_mode = alike.len() == rows.iter().filter(|row| row.cell.mode == first.cell.mode).count();
        let sizes = if whole_mode {
            String::new()
        } else {
            format!(", {}", units::size_range(first.cell.size, last.cell.size))
        };
        let status =
            if first.status == Status::Ok { String::new() } else { format!("{}: ", first.status.name()) };
        format!("{}{sizes}: {status}{}", first.cell.mode, first.note)
    };
    distinct(noted().map(|row| key(row))).into_iter().map(line).collect()
}
