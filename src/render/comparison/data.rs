//! A comparison for programs. Columns and keys are only ever added.

use super::sentences;
use crate::analysis::compare::Comparison;
use crate::analysis::{Difference, PooledRuns, caveat};
use crate::model::{Cell, Clock, Row};
use crate::store::table::{self, Nanoseconds, Rounded};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Clone, Default, Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    cell: Cell,
    base_device: &'a str,
    base_kernel: &'a str,
    new_device: &'a str,
    new_kernel: &'a str,
    clock: Clock,
    base_ns: Nanoseconds,
    new_ns: Nanoseconds,
    ratio: Rounded<4>,
    ratio_low: Rounded<4>,
    ratio_high: Rounded<4>,
    call: &'a str,
}

fn lines<'a>(comparison: &'a Comparison) -> Vec<Line<'a>> {
    let (base, new) = (&comparison.base.run, &comparison.new.run);
    let shared = Line {
        base_device: base.device(),
        base_kernel: base.kernel(),
        new_device: new.device(),
        new_kernel: new.kernel(),
        clock: comparison.clock(),
        ..Line::default()
    };
    let mut lines = Vec::new();
    for pair in &comparison.pairs {
        lines.push(Line {
            cell: pair.cell.clone(),
            base_ns: Rounded(Some(pair.base)),
            new_ns: Rounded(Some(pair.new)),
            ratio: Rounded(Some(pair.ratio())),
            ratio_low: Rounded(pair.interval.map(|interval| interval.low)),
            ratio_high: Rounded(pair.interval.map(|interval| interval.high)),
            call: pair.change.name(),
            ..shared.clone()
        });
    }
    for unpaired in &comparison.unpaired {
        let [base, new] =
            [&unpaired.base, &unpaired.new].map(|row| row.as_ref().and_then(Row::typical));
        let call = match (base, new) {
            _ if unpaired.now_fails() => "now fails",
            (Some(_), _) => "base only",
            (_, Some(_)) => "new only",
            _ => "neither",
        };
        lines.push(Line {
            cell: unpaired.cell.clone(),
            base_ns: Rounded(base),
            new_ns: Rounded(new),
            call,
            ..shared.clone()
        });
    }
    lines
}

pub fn csv(comparison: &Comparison) -> Vec<u8> {
    table::csv(lines(comparison))
}

pub fn json(comparison: &Comparison) -> Value {
    let differences = comparison
        .differences
        .as_ref()
        .map(|all| all.iter().map(difference).collect::<Value>());
    json!({
        "verdict": comparison.verdict.name(),
        "threshold_percent": comparison.threshold,
        "base": side(comparison.base),
        "new": side(comparison.new),
        "changes": sentences::changes(comparison),
        "warnings": comparison.warnings,
        "method": sentences::method(comparison),
        "host_drift": comparison.drift.map(|drift| [drift.low, drift.high]),
        "geometric_means": comparison.means,
        "environment_differences": differences,
        "cells": lines(comparison),
    })
}

fn side(
    PooledRuns {
        name, run, count, ..
    }: &PooledRuns,
) -> Value {
    json!({
        "name": name,
        "device": run.device(),
        "kernel": run.kernel(),
        "clock": run.clock(),
        "runs": count,
        "caveat": caveat(run),
    })
}

fn difference(Difference { key, values }: &Difference) -> Value {
    json!({ "key": key, "base": values[0], "new": values[1] })
}
