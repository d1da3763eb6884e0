//! An explanation for programs.

use super::Explanation;
use crate::analysis::caveat;
use crate::analysis::explain::{Breakdown, Shift};
use crate::model::Profiler;
use crate::sys::console::printable;
use itertools::Itertools;
use serde_json::{Value, json};

pub fn json(explanation: &Explanation) -> Value {
    let runs = explanation
        .sides
        .iter()
        .zip(&explanation.breakdowns)
        .map(|(side, cells)| {
            json!({
                "name": side.name,
                "folder": side.run.path.to_string_lossy(),
                "device": side.run.device(),
                "kernel": side.run.kernel(),
                "clock": side.clock(),
                "profiling": side.run.profiler().map(Profiler::name),
                "caveat": caveat(&side.run),
                "cells": cells,
            })
        });
    let differences = Some(&explanation.shifts).filter(|shifts| !shifts.is_empty());
    json!({ "runs": runs.collect_vec(), "differences": differences, "warnings": explanation.warnings() })
}

/// Folded stacks. With several cells, each cell's name is the root frame of its stacks.
pub fn folded(explanation: &Explanation) -> String {
    let cells = match &explanation.shifts[..] {
        [] => explanation
            .cells()
            .iter()
            .map(|it| (it.cell, stacks(it)))
            .collect_vec(),
        shifts => shifts
            .iter()
            .map(|it| (it.cell, stacks_of_both(it)))
            .collect(),
    };
    let mut text = String::new();
    for (cell, lines) in &cells {
        let base = if cells.len() > 1 {
            format!("{cell};")
        } else {
            String::new()
        };
        text.extend(
            lines
                .iter()
                .map(|line| printable(&format!("{base}{line}")) + "\n"),
        );
    }
    text
}

pub fn stacks(cell: &Breakdown) -> Vec<String> {
    let costs = cell.stacks.iter().filter(|cost| cost.ns >= 0.5);
    costs
        .map(|cost| format!("{} {:.0}", cost.stack, cost.ns))
        .collect()
}

pub fn stacks_of_both(shift: &Shift) -> Vec<String> {
    let lines = shift.stacks.iter().map(|it| {
        format!(
            "{} {:.0} {:.0}",
            it.frames.join(";"),
            it.cost.base_ns,
            it.cost.new_ns
        )
    });
    lines.collect()
}
