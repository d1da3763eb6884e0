//! Runs as tables that can be read at a glance, and as data.

use super::document::Document;
use super::pivot::{Sizes, pivot_sizes};
use super::table::Table;
use super::{Format, findings, pretty, recipe_code, startup};
use crate::analysis::caveat;
use crate::analysis::cost::fit::SMALLEST as PAGE;
use crate::analysis::cost::layers::LayerCost;
use crate::analysis::cost::startup::{Ranking, is_recipe};
use crate::analysis::findings::Findings;
use crate::model::{Cell, Mode, Note, Row, Run, Status, group_by, units};
use crate::store::{SummaryLine, table};
use crate::workload::{self, Figure, Role};
use itertools::Itertools;
use serde_json::{Value, json};

/// What a measuring command prints.
pub fn runs(runs: &[Run], format: Format) -> Vec<u8> {
    match format {
        Format::Table | Format::Markdown => {
            let mut document = Document::default();
            let sizes = if format == Format::Table {
                Sizes::Distinct
            } else {
                Sizes::All
            };
            runs.iter()
                .for_each(|run| describe(run, sizes, &mut document));
            layers(&LayerCost::all(runs), &mut document);
            document.show(format)
        }
        Format::Csv => table::csv(runs.iter().flat_map(|run| &run.rows).map(SummaryLine::of)),
        Format::Json => pretty(
            &json!({ "runs": runs.iter().map(as_json).collect::<Value>(), "libraries": LayerCost::all(runs) }),
        ),
    }
}

fn layers(all: &[LayerCost], document: &mut Document) {
    let Some(first) = all.first() else { return };
    document.heading(format!(
        "To register and deregister through a library ({} clock):",
        first.clock.name()
    ));
    document.list(all.iter().map(|it| {
        let show = |ns| it.clock.show(ns);
        let cost = it.ns.map(|ns| match it.bare_ns {
            Some(bare) if ns >= bare => format!(
                " It takes {}, and so adds {} to the bare verbs.",
                show(ns),
                show(ns - bare)
            ),
            Some(bare) => format!(
                " It takes {}, and the bare verbs took {}.",
                show(ns),
                show(bare)
            ),
            None => format!(" It takes {}.", show(ns)),
        });
        let cache = it.hit_ns.zip(it.miss_ns).map(|(hit, miss)| {
            format!(
                " A hit in its cache takes {}, after a miss of {} to register.",
                show(hit),
                show(miss)
            )
        });
        let (size, figures) = (
            units::size(it.size_bytes),
            cost.into_iter().chain(cache).join(""),
        );
        format!(
            "{} on {}, {size} of {}:{figures}",
            it.device, it.underlying_device, it.mode
        )
    }));
}

fn as_json(run: &Run) -> Value {
    let mut json = json!({
        "folder": run.path.to_string_lossy(),
        "caveat": caveat(run),
        "environment": run.environment.iter().collect::<Value>(),
        "cells": run.rows.iter().map(SummaryLine::of).collect_vec(),
        "findings": Findings::of(run),
    });
    if let Some(ranking) = Ranking::of(run) {
        json["ranking"] = json!(ranking);
        for (at, recipe) in ranking.recipes.iter().enumerate() {
            json["ranking"]["recipes"][at]["code"] =
                json!(recipe_code::lines(run, recipe, ranking.attached));
        }
    }
    json
}

/// A run on one screen.
pub fn in_brief(run: &Run) -> Document {
    let mut document = Document::default();
    describe(run, Sizes::Few, &mut document);
    document
}

pub fn describe(run: &Run, sizes: Sizes, document: &mut Document) {
    let label = run
        .facts
        .label
        .as_ref()
        .map(|label| format!("{label}: "))
        .unwrap_or_default();
    document.heading(format!("{label}{}", run.provenance()));
    let incomplete = run
        .is_incomplete()
        .then(|| "This run is incomplete.".to_owned());
    document.list(caveat(run).into_iter().chain(incomplete));
    let (recipes, others): (Vec<_>, Vec<_>) = run.rows.iter().partition(|row| is_recipe(row));
    startup::describe(run, &recipes, document);
    let found = Findings::of(run);
    for (name, mut all) in group_by(others, |&row| table_name(&row.cell)) {
        // A mode with nothing to show gets one line of explanation in place of its columns.
        let modes = all
            .iter()
            .filter(|row| row.status != Status::Unsupported)
            .map(|row| &row.cell.mode);
        let mut modes = modes.unique().collect_vec();
        // So does natural memory, if it has only the one size that gives its factor.
        let sizes_of = |mode: &Mode| {
            let own = all.iter().filter(|row| row.cell.mode == *mode);
            own.unique_by(|row| row.cell.size).count()
        };
        if found.natural.is_some()
            && sizes_of(&Mode::NATURAL) == 1
            && sizes_of(&Mode::REFERENCE) > 1
        {
            modes.retain(|&mode| *mode != Mode::NATURAL);
        }
        let shown = all
            .iter()
            .copied()
            .filter(|row| modes.contains(&&row.cell.mode))
            .collect_vec();
        let is_capacity = workload::declared(name).figure == Figure::Capacity;
        if is_capacity {
            all.retain(|row| !row.is_ok());
        } else if !shown.is_empty() {
            document.paragraph(caption(&shown));
            let entries = shown.iter().map(|&row| (&row.cell, row)).collect();
            document.table(pivot_sizes(
                entries,
                sizes,
                |a, b| is_alike(a, b),
                |row| figure(row),
            ));
        }
        document.list(notes(&all));
        findings::add(&found, &shown, document);
    }
}

/// What each of a run's workloads has found, without the tables of figures.
pub fn findings(run: &Run, document: &mut Document) {
    let rows = run
        .rows
        .iter()
        .filter(|row| !is_recipe(row) && row.status != Status::Unsupported);
    let found = Findings::of(run);
    for rows in group_by(rows, |&row| table_name(&row.cell)).values() {
        findings::add(&found, rows, document);
    }
    document.list(notes(
        &run.rows.iter().filter(|row| !row.is_ok()).collect_vec(),
    ));
}

/// Whether a size below one page can share the page's row. Both register one page, so only a large difference is more than
/// noise. Copies of such sizes do differ, but are of no interest.
fn is_alike(small: &Row, page: &Row) -> bool {
    let declared = workload::declared(&small.cell.workload);
    match (small.typical(), page.typical()) {
        _ if small.status != page.status
            || !small.cell.offset.is_multiple_of(PAGE)
            || declared.moves_data =>
        {
            false
        }
        (Some(a), Some(b)) if declared.role != Role::Control => a.max(b) < 4.0 * a.min(b),
        _ => true,
    }
}

/// The table that a cell goes in. Copies go in the sweep's table, to be read beside its figures.
fn table_name(cell: &Cell) -> &str {
    match workload::declared(&cell.workload).role {
        Role::Control => Cell::IMPLIED_WORKLOAD,
        _ => &cell.workload,
    }
}

fn caption(rows: &[&Row]) -> String {
    let only_a_mean = rows
        .iter()
        .any(|row| row.stats.median.is_none() && row.stats.mean.is_some());
    let statistic = if only_a_mean { "mean" } else { "median" };
    let rounds = match rows.iter().filter_map(|row| row.rounds).max() {
        Some(rounds @ 2..) => format!(", over up to {rounds} rounds"),
        _ => String::new(),
    };
    let name = &rows[0].cell.workload;
    let sleeps = match rows.iter().any(|row| row.sleeps()) {
        false => "",
        true if rows[0].clock.is_time() => "; for a call that sleeps, (its share on the CPU)",
        true => "; for a call that sleeps, (+ its wait)",
    };
    format!(
        "{name}: {statistic} {}{rounds}{sleeps}",
        workload::declared(name).figure.quantity(rows[0].clock)
    )
}

fn figure(row: &Row) -> String {
    let Some(figure) = row.typical().map(|ns| row.clock.figure(ns)) else {
        return row.status.name().into();
    };
    match (row.on_cpu_percent.filter(|_| row.sleeps()), row.wait) {
        (None, _) => figure,
        (_, Some(wait)) => format!("{figure} (+{})", units::duration(wait)),
        (Some(percent), None) => format!("{figure} ({percent:.0}%)"),
    }
}

pub fn environment(run: &Run) -> Table {
    let known = run
        .environment
        .iter()
        .filter(|(_, value)| !value.is_empty());
    Table::new(
        &["key", "value"],
        2,
        known.map(|(key, value)| vec![key.into(), value.into()]),
    )
}

/// One line for each mode and note. Failures that end in the same fix share a line.
pub fn notes(rows: &[&Row]) -> Vec<String> {
    let noted = rows.iter().copied().filter(|row| !row.notes.is_empty());
    let groups = group_by(noted, |&row| {
        let fix = row
            .notes
            .iter()
            .rposition(|note| matches!(note, Note::Remark(_)));
        let telling = match fix {
            Some(fix) if row.status == Status::Failed => &row.notes[fix..=fix],
            _ => &row.notes,
        };
        (&row.cell.mode, row.status, telling)
    });
    let mut lines = Vec::new();
    for ((mode, status, _), alike) in groups {
        let (first, last) = (alike[0], alike[alike.len() - 1]);
        let mut line = mode.to_string();
        if alike.len() < rows.iter().filter(|row| row.cell.mode == *mode).count() {
            line += &format!(", {}", units::size_range(first.cell.size, last.cell.size));
        }
        if status != Status::Ok {
            line += &format!(": {}", status.name());
        }
        lines.push(format!("{line}: {}", first.note()));
    }
    lines
}
