//! Where one run's cost goes.

use super::{Scale, share};
use crate::analysis::explain::{Breakdown, PinningPath, Wait};
use crate::model::units;
use crate::render::document::Document;
use crate::render::phrases::percent;
use crate::render::table::Table;
use itertools::Itertools;

const MOST_WAITS: usize = 3;
const MOST_CALLERS: usize = 4;

pub(super) fn lead(cell: &Breakdown, scale: Scale) -> String {
    format!(
        "{} takes {}{}{}: {}.",
        cell.cell,
        scale.show(cell.total_ns),
        scale.unit(),
        wait_beside_a_count(cell, scale),
        main_stages(cell)
    )
}

fn wait_beside_a_count(cell: &Breakdown, scale: Scale) -> String {
    match scale.clock.is_time() || cell.waits.is_empty() {
        true => String::new(),
        false => format!(" and a wait of {}", units::duration(cell.wait_ns())),
    }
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
        "{}: {}{}; {}",
        cell.cell,
        scale.show(cell.total_ns),
        wait_beside_a_count(cell, scale),
        main_stages(cell)
    )
}

pub(super) fn details(cell: &Breakdown, scale: Scale, top: usize, document: &mut Document) {
    document.table(stages(cell, scale));
    document.table(functions(cell, scale, top));
    if !scale.is_exact {
        document.paragraph(format!(
            "The samples estimate the calls' mean, which was {}. Sampling slows them down.",
            scale.clock.show(cell.measured_ns)
        ));
    }
}

/// Where the call sleeps, and how it pins.
pub(super) fn facts(cell: &Breakdown, is_a_nic: bool) -> Vec<String> {
    let whole = cell.whole_ns();
    let waits = cell
        .waits
        .iter()
        .take(MOST_WAITS)
        .filter(|it| it.ns >= 0.01 * whole);
    let mut lines = waits
        .map(|Wait { functions, ns }| {
            let place = functions.iter().take(MOST_CALLERS).join(" < ");
            let place = if place.is_empty() {
                place
            } else {
                format!(", in {place}")
            };
            format!(
                "It sleeps for {} ({} of its time){place}.",
                units::duration(*ns),
                share(*ns, whole)
            )
        })
        .collect_vec();
    if is_a_nic && !lines.is_empty() {
        lines.push("A NIC's driver sleeps while the firmware or a queue answers.".into());
    }
    lines.extend(cell.pinning_path.map(|path| match path {
        PinningPath::Fast => "It pins on the fast path, which only reads the page tables.".into(),
        PinningPath::Slow => format!("It pins on the slow path ({}).", PinningPath::SLOW_FUNCTION),
    }));
    lines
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
