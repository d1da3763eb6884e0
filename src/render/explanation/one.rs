//! Where one run's cost goes.

use super::{Scale, share};
use crate::analysis::explain::Breakdown;
use crate::model::stage;
use crate::render::document::Document;
use crate::render::phrases::percent;
use crate::render::table::Table;
use itertools::Itertools;

pub(super) fn lead(cell: &Breakdown, scale: Scale) -> String {
    format!(
        "{} takes {}{}: {}.",
        cell.cell,
        scale.show(cell.total_ns),
        scale.unit(),
        main_stages(cell)
    )
}

/// As in "driver 52%, pinning 30%".
fn main_stages(cell: &Breakdown) -> String {
    let stages = cell.stages.iter().sorted_by(|a, b| b.ns.total_cmp(&a.ns));
    let stages = stages.take(3).filter(|it| it.ns >= 0.1 * cell.total_ns);
    stages
        .map(|it| format!("{} {}%", it.stage, percent(it.ns / cell.total_ns)))
        .join(", ")
}

pub(super) fn in_a_line(cell: &Breakdown, scale: Scale) -> String {
    format!(
        "{}: {}; {}",
        cell.cell,
        scale.show(cell.total_ns),
        main_stages(cell)
    )
}

pub(super) fn details(cell: &Breakdown, scale: Scale, top: usize, document: &mut Document) {
    document.table(stages(cell, scale));
    document.table(functions(cell, scale, top));
    if !scale.is_exact {
        document.paragraph(format!(
            "Off the CPU, as when a NIC's firmware is at work: {}. The samples estimate the calls' mean, \
             which was {}. Sampling slows them down.",
            share(cell.stage_ns(stage::OFF_CPU), cell.total_ns),
            scale.clock.show(cell.measured_ns)
        ));
    }
}

fn stages(cell: &Breakdown, scale: Scale) -> Table {
    let lines = cell.stages.iter().map(|it| {
        vec![
            it.stage.into(),
            scale.show(it.ns),
            share(it.ns, cell.total_ns),
            scale.per_page(it.ns, cell.pages),
        ]
    });
    Table::new(&["stage", "per call", "share", "per page"], 1, lines)
}

fn functions(cell: &Breakdown, scale: Scale, top: usize) -> Table {
    let lines = cell.functions.iter().take(top).map(|it| {
        vec![
            it.function.into(),
            it.stage.into(),
            scale.show(it.own_ns),
            scale.show(it.inclusive_ns),
            scale.per_page(it.own_ns, cell.pages),
        ]
    });
    let table = Table::new(
        &["function", "stage", "own", "inclusive", "own/page"],
        2,
        lines,
    );
    Table {
        spare: vec![1],
        ..table
    }
}
