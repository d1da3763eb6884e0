//! A comparison for programs. Columns and keys are only ever added.

use super::{sentences, trust};
use crate::analysis::cluster::Pairing;
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{BandRatio, CellRatio, Difference, Judged, Judgement, PooledRuns, caveat};
use crate::model::{Cell, Clock, Row, Statistic};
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
    /// For a capacity, whose result is its size. `size_bytes` is then BASE's.
    new_size_bytes: Option<u64>,
    /// The statistic that `call` is about, and its ratio.
    statistic: Option<Statistic>,
    statistic_ratio: Rounded<4>,
    new_name: &'a str,
    /// NEW's host, or BASE's if NEW lacks that host.
    host: Option<&'a str>,
}

#[derive(Serialize)]
struct Band<'a> {
    of: &'a str,
    from_bytes: u64,
    to_bytes: u64,
    cells: usize,
    ratio: Rounded<4>,
    ratio_low: Rounded<4>,
    ratio_high: Rounded<4>,
    call: &'a str,
    catches_percent: f64,
    statistic: Statistic,
    statistic_ratio: Rounded<4>,
}

/// A factor as a percentage. It is rounded up, so that a claim about what is detected stays true.
fn percent_of(factor: f64) -> f64 {
    ((factor - 1.0) * 1000.0 - 1e-6).ceil() / 10.0 + 0.0
}

/// The smallest further slow-down of NEW, as a factor, that would prevent a pass.
fn caught(judgement: &Judgement) -> f64 {
    (judgement.limit / judgement.worst_case).max(1.0)
}

/// The smallest further slow-downs of NEW that would have prevented a pass, wherever they were.
fn catches(judged: &Judged) -> Option<Value> {
    let of_band = |band: &BandRatio| caught(&band.judgement);
    let lines = judged
        .lines()
        .filter_map(|bands| bands.iter().map(of_band).reduce(f64::min));
    let sizes = judged.bands.iter().flat_map(|band| judged.cells_of(band));
    let sizes = sizes.map(|cell| cell.judgement.limit / cell.judgement.rise);
    Some(json!({
        "all_sizes": percent_of(lines.reduce(f64::max)?),
        "one_band": percent_of(judged.bands.iter().map(of_band).reduce(f64::max)?),
        "one_size": percent_of(sizes.fold(1.0, f64::max)),
    }))
}

fn band<'a>(judged: &'a Judged, band: &BandRatio) -> Band<'a> {
    let (cells, summary) = (judged.cells_of(band), judged.summary_of(band));
    let (ratio, interval) = (
        band.judgement.main.ratio,
        band.judgement.main.measured_range(),
    );
    Band {
        of: &cells[0].pair.line,
        from_bytes: cells[0].pair.cell.size,
        to_bytes: cells[cells.len() - 1].pair.cell.size,
        cells: cells.len(),
        ratio: Rounded(Some(ratio)),
        ratio_low: Rounded(interval.map(|interval| interval.low)),
        ratio_high: Rounded(interval.map(|interval| interval.high)),
        call: summary.change.name(),
        catches_percent: percent_of(caught(&band.judgement)),
        statistic: summary.deciding.statistic,
        statistic_ratio: Rounded(Some(summary.deciding.ratio)),
    }
}

fn lines<'a>(comparison: &'a Comparison) -> Vec<Line<'a>> {
    let (base, new) = (&comparison.base.run, &comparison.new.run);
    let shared = Line {
        base_device: base.device(),
        base_kernel: base.kernel(),
        new_device: new.device(),
        new_kernel: new.kernel(),
        new_name: &comparison.new.name,
        host: new.facts.host.as_deref(),
        clock: comparison.clock(),
        ..Line::default()
    };
    let mut lines = Vec::new();
    for CellRatio { pair, judgement } in &comparison.judged.cells {
        let interval = judgement.main.measured_range();
        lines.push(Line {
            cell: pair.cell.clone(),
            base_ns: Rounded(Some(judgement.main.base)),
            new_ns: Rounded(Some(judgement.main.new)),
            ratio: Rounded(Some(judgement.main.ratio)),
            ratio_low: Rounded(interval.map(|interval| interval.low)),
            ratio_high: Rounded(interval.map(|interval| interval.high)),
            call: judgement.change.name(),
            statistic: Some(judgement.deciding.statistic),
            statistic_ratio: Rounded(Some(judgement.deciding.ratio)),
            ..shared.clone()
        });
    }
    for pair in &comparison.capacities {
        let (base, new) = (pair.base.typical(), pair.new.typical());
        // Times for different amounts have no ratio.
        let times = base
            .zip(new)
            .filter(|_| pair.base.cell.size == pair.new.cell.size);
        lines.push(Line {
            cell: pair.cell.clone(),
            base_ns: Rounded(base),
            new_ns: Rounded(new),
            ratio: Rounded(times.map(|(base, new)| new / base)),
            call: pair.change(comparison.criteria.margin()).name(),
            new_size_bytes: Some(pair.new.cell.size),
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

pub fn csv(all: &[Comparison]) -> Vec<u8> {
    table::csv(all.iter().flat_map(lines))
}

/// The CSV lines of one host of a cluster, without the header.
pub fn host_lines(
    Pairing {
        name,
        sides,
        comparison,
    }: &Pairing,
) -> Vec<u8> {
    if let Some(comparison) = comparison {
        return table::lines(lines(comparison));
    }
    let rows = sides
        .iter()
        .enumerate()
        .filter_map(|(at, side)| Some((at, &side.as_ref()?.run)));
    let rows = rows.flat_map(|(at, run)| run.rows.iter().map(move |row| (at, row)));
    table::lines(rows.map(|(at, row)| {
        let shared = Line {
            cell: row.cell.clone(),
            clock: row.clock,
            host: Some(name),
            ..Line::default()
        };
        let (device, kernel, ns) = (&*row.device, &*row.kernel, Rounded(row.typical()));
        match at {
            0 => Line {
                base_device: device,
                base_kernel: kernel,
                base_ns: ns,
                call: "base only",
                ..shared
            },
            _ => Line {
                new_device: device,
                new_kernel: kernel,
                new_ns: ns,
                call: "new only",
                ..shared
            },
        }
    }))
}

pub fn json(comparison: &Comparison) -> Value {
    let judged = &comparison.judged;
    let differences = comparison
        .differences
        .as_ref()
        .map(|all| all.iter().map(difference).collect::<Value>());
    json!({
        "verdict": comparison.verdict.name(),
        "threshold_percent": comparison.criteria.threshold,
        "rule_out_percent": comparison.criteria.rule_out,
        "strict": comparison.criteria.strict,
        "headline": sentences::verdict(comparison),
        "catches_percent": catches(judged),
        "base": side(comparison.base),
        "new": side(comparison.new),
        "changes": sentences::changes(comparison),
        "selection": sentences::selection(&comparison.criteria),
        "lacks": sentences::lacks(comparison),
        "doubts": trust::doubts(comparison),
        "warnings": comparison.warnings,
        "method": trust::method(comparison),
        "host_drift": trust::control_loop_ratio(comparison).map(|drift| [drift.min(1.0), drift.max(1.0)]),
        "geometric_means": comparison.means(),
        "bands": judged.bands.iter().map(|it| band(judged, it)).collect::<Vec<_>>(),
        "environment_differences": differences,
        "cells": lines(comparison),
    })
}

fn side(
    PooledRuns {
        name,
        run,
        count,
        repeats,
        boots,
        ..
    }: &PooledRuns,
) -> Value {
    json!({
        "name": name,
        "device": run.device(),
        "kernel": run.kernel(),
        "clock": run.clock(),
        "runs": count,
        "repeats": repeats,
        "boots": boots,
        "caveat": caveat(run),
    })
}

pub fn difference(Difference { key, values }: &Difference) -> Value {
    json!({ "key": key, "base": values[0], "new": values[1] })
}
