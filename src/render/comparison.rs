//! A comparison in words and tables, and as data.

use super::tables::pivot;
use super::{Document, Format, Table, pretty};
use crate::analysis::compare::{Comparison, Pair, Unpaired};
use crate::analysis::{Call, Difference, Side, Verdict};
use crate::results::summary::{self, Field};
use crate::results::{Cell, Clock, Row, distinct};
use crate::units::{self, three_digits};
use serde_json::{Value, json};
use std::collections::HashMap;

pub fn comparison(comparison: &Comparison, format: Format) -> Vec<u8> {
    match format {
        Format::Csv => [
            summary::header(columns()),
            summary::csv(records(comparison)),
        ]
        .concat(),
        Format::Json => pretty(&as_json(comparison)),
        _ => {
            let mut document = Document::default();
            findings(comparison, &mut document);
            details(comparison, &mut document);
            environment(
                comparison.differences.as_deref(),
                &["BASE", "NEW"],
                &mut document,
            );
            document.show(format)
        }
    }
}

/// Neighbouring sizes of one line that got the same call.
fn ranges<'a>(comparison: &'a Comparison) -> impl Iterator<Item = &'a [Pair]> {
    comparison
        .pairs
        .chunk_by(|a, b| a.line == b.line && a.call == b.call)
}

fn extremes(values: impl Iterator<Item = f64>) -> (f64, f64) {
    values.fold((f64::INFINITY, 0.0), |(low, high), value| {
        (low.min(value), high.max(value))
    })
}

fn span(low: String, high: String) -> String {
    if low == high {
        low
    } else {
        format!("{low} to {high}")
    }
}

fn sizes(range: &[Pair]) -> String {
    units::size_range(range[0].cell.size, range[range.len() - 1].cell.size)
}

/// As in "plain reg, 1 MiB to 1 GiB: 24 to 32% slower".
fn sentence(range: &[Pair]) -> String {
    let (low, high) = extremes(range.iter().map(Pair::ratio));
    let percent = |share: f64| format!("{:.*}", usize::from(share < 0.0095), share * 100.0);
    let change = match range[0].call {
        Call::Cheaper if low > 0.5 => {
            format!("{}% cheaper", span(percent(1.0 - high), percent(1.0 - low)))
        }
        Call::Cheaper => format!(
            "{} times cheaper",
            span(three_digits(1.0 / high), three_digits(1.0 / low))
        ),
        _ if high < 2.0 => format!("{}% slower", span(percent(low - 1.0), percent(high - 1.0))),
        _ => format!(
            "{} times slower",
            span(three_digits(low), three_digits(high))
        ),
    };
    format!("{}, {}: {change}", range[0].line, sizes(range))
}

fn unpaired_lines<'a>(cells: impl Iterator<Item = &'a Unpaired>) -> Vec<String> {
    let state = |row: &Option<Row>| row.as_ref().map_or("absent", |row| row.status.name());
    let key = |cell: &Unpaired| (cell.cell.line(), state(&cell.base), state(&cell.new));
    let cells: Vec<_> = cells.collect();
    let mut groups: HashMap<_, Vec<&Unpaired>> = HashMap::new();
    cells
        .iter()
        .for_each(|cell| groups.entry(key(cell)).or_default().push(cell));
    let line = |key: (String, &'static str, &'static str)| {
        let group = &groups[&key];
        let (low, high) = extremes(group.iter().map(|cell| cell.cell.size as f64));
        let count = if group.len() > 1 {
            format!(" ({} sizes)", group.len())
        } else {
            String::new()
        };
        let note = [&group[0].new, &group[0].base]
            .into_iter()
            .flatten()
            .find(|row| row.typical().is_none() && !row.note.is_empty());
        let note = note
            .map(|row| format!(" ({})", row.note))
            .unwrap_or_default();
        format!(
            "{}, {}{count}: {} in BASE, {} in NEW{note}",
            key.0,
            units::size_range(low as u64, high as u64),
            key.1,
            key.2
        )
    };
    distinct(cells.iter().map(|cell| key(cell)))
        .into_iter()
        .map(line)
        .collect()
}

fn changes(comparison: &Comparison) -> Vec<String> {
    let called = |call| {
        ranges(comparison)
            .filter(move |range| range[0].call == call)
            .map(sentence)
    };
    let broken = unpaired_lines(comparison.unpaired.iter().filter(|cell| cell.broke()));
    broken
        .into_iter()
        .chain(called(Call::Slower))
        .chain(called(Call::Cheaper))
        .collect()
}

/// How far the verdict can be trusted, and how to do better.
fn method(comparison: &Comparison) -> Vec<String> {
    let mut lines = Vec::new();
    if comparison.clock() == Clock::Counted {
        lines.push(
            "Counts repeat from boot to boot, so every change past the threshold is called.".into(),
        );
    } else if comparison.pairs.iter().any(|pair| !pair.tested) {
        lines.push(
            "Too few rounds for the rank test, so only changes of 2 times or more are called."
                .into(),
        );
        lines.push(
            "For finer ones, compare run folders from mrbench sweep with --rounds 10, or folders of 10 runs."
                .into(),
        );
    } else if comparison.verdict == Verdict::TooNoisy {
        lines.push(
            "Something looks slower, or the rounds scatter widely, but nothing stands clear of the noise."
                .into(),
        );
        lines.push(
            "Use more --rounds, a quiet host and --cpu; for kernels, mrbench lab --counted.".into(),
        );
    }
    if let Some(reach) = comparison.reach {
        lines.push(format!(
            "The typical 95% interval reaches {:.0}% above its ratio; a smaller change can go unseen.",
            (reach - 1.0) * 100.0
        ));
    }
    if let Some((low, high)) = comparison.drift {
        let [low, high] = [low, high].map(|ratio| format!("{:+.0}%", (ratio - 1.0) * 100.0));
        lines.push(format!(
            "The host itself moved by {} (control loops); a change must pass that too.",
            span(low, high)
        ));
    }
    lines
}

/// The verdict, what it rests on, and what it is a verdict about.
pub fn findings(comparison: &Comparison, document: &mut Document) {
    document.heading(format!(
        "Verdict: {} (threshold {}%)",
        comparison.verdict.name(),
        comparison.threshold
    ));
    document.list(changes(comparison));
    let describe = |(role, side): (&str, &Side)| {
        let pooled = if side.runs > 1 {
            format!(", {} runs pooled", side.runs)
        } else {
            String::new()
        };
        format!("{role} {}{pooled}", side.title())
    };
    let sides = [("BASE", comparison.base), ("NEW ", comparison.new)];
    let caveats = distinct(sides.iter().filter_map(|(_, side)| side.run.caveat()));
    let warnings = comparison
        .warnings
        .iter()
        .map(|warning| format!("Warning: {warning}."));
    document.list(
        sides
            .map(describe)
            .into_iter()
            .chain(caveats)
            .chain(warnings)
            .chain(method(comparison)),
    );
}

pub fn details(comparison: &Comparison, document: &mut Document) {
    let clock = comparison.clock();
    let ratios = |(low, high): (f64, f64)| span(three_digits(low), three_digits(high));
    let row = |range: &[Pair]| {
        let intervals: Option<Vec<_>> = range.iter().map(|pair| pair.interval).collect();
        let largest = &range[range.len() - 1];
        vec![
            range[0].line.clone(),
            sizes(range),
            range[0].call.name().into(),
            ratios(extremes(range.iter().map(Pair::ratio))),
            intervals.map_or("-".into(), |all| {
                ratios(extremes(
                    all.into_iter().flat_map(|(low, high)| [low, high]),
                ))
            }),
            clock.show(largest.base),
            clock.show(largest.new),
        ]
    };
    document.heading("Ratios, NEW / BASE (the last two columns are for the range's largest size)");
    let header = [
        "cell",
        "sizes",
        "call",
        "ratio",
        "95% intervals",
        "BASE",
        "NEW",
    ];
    document.table(Table {
        rows: ranges(comparison).map(row).collect(),
        ..Table::new(&header, 3)
    });
    let means = comparison
        .means
        .iter()
        .map(|(name, mean, cells)| vec![name.clone(), three_digits(*mean), cells.to_string()]);
    document.table(Table {
        rows: means.collect(),
        ..Table::new(&["mode and op", "geometric mean", "cells"], 1)
    });

    let marked = |pair: &Pair| {
        let mark = match pair.call {
            Call::Slower => "▲ ",
            Call::Cheaper => "▽ ",
            Call::Unsure => "? ",
            Call::NoChange => "",
        };
        format!("{mark}{}", three_digits(pair.ratio()))
    };
    for workload in distinct(comparison.pairs.iter().map(|pair| &pair.cell.workload)) {
        let pairs = comparison
            .pairs
            .iter()
            .filter(|pair| pair.cell.workload == *workload);
        document.heading(format!(
            "Every ratio of {workload} (▲ slower, ▽ cheaper, ? unsure)"
        ));
        document.table(pivot(
            &pairs
                .map(|pair| (&pair.cell, marked(pair)))
                .collect::<Vec<_>>(),
        ));
    }
    let one_sided = unpaired_lines(comparison.unpaired.iter().filter(|cell| !cell.broke()));
    if !one_sided.is_empty() {
        document.heading("Cells that could not be compared");
        document.list(one_sided);
    }
}

pub fn environment(differences: Option<&[Difference]>, names: &[&str], document: &mut Document) {
    document.heading("What else differed");
    match differences {
        None => document.list(["Unknown: a side has no environment.csv.".into()]),
        Some([]) => document.list(["Nothing that is recorded.".into()]),
        Some(differences) => {
            let value = |value: &String| {
                if value.is_empty() {
                    "-".into()
                } else {
                    value.clone()
                }
            };
            let row = |difference: &Difference| {
                [difference.key.clone()]
                    .into_iter()
                    .chain(difference.values.iter().map(value))
                    .collect()
            };
            let header = [&["key"], names].concat();
            document.table(Table {
                rows: differences.iter().map(row).collect(),
                ..Table::new(&header, header.len())
            });
        }
    }
}

fn columns() -> impl Iterator<Item = &'static str> {
    let sources = [
        "base_device",
        "base_kernel",
        "new_device",
        "new_kernel",
        "clock",
    ];
    Cell::COLUMNS.into_iter().chain(sources).chain([
        "base_ns",
        "new_ns",
        "ratio",
        "ratio_low",
        "ratio_high",
        "call",
    ])
}

fn records<'a>(comparison: &'a Comparison) -> impl Iterator<Item = Vec<Field<'a>>> {
    let (base, new) = (&comparison.base.run, &comparison.new.run);
    let sources = [
        base.device(),
        base.kernel(),
        new.device(),
        new.kernel(),
        comparison.clock().name(),
    ]
    .map(Field::Text);
    let record = move |cell: &'a Cell,
                       times: [Option<f64>; 2],
                       ratios: [Option<f64>; 3],
                       call: &'static str| {
        let figures = times
            .map(Field::ns)
            .into_iter()
            .chain(ratios.map(|ratio| Field::real(ratio, 4)));
        cell.fields()
            .into_iter()
            .chain(sources)
            .chain(figures)
            .chain([Field::Text(call)])
            .collect()
    };
    let pairs = comparison.pairs.iter().map(move |pair| {
        let (low, high) = pair.interval.unzip();
        record(
            &pair.cell,
            [Some(pair.base), Some(pair.new)],
            [Some(pair.ratio()), low, high],
            pair.call.name(),
        )
    });
    pairs.chain(comparison.unpaired.iter().map(move |cell| {
        let times = [&cell.base, &cell.new].map(|row| row.as_ref().and_then(Row::typical));
        let call = match times {
            _ if cell.broke() => "now fails",
            [Some(_), _] => "base only",
            [_, Some(_)] => "new only",
            _ => "neither",
        };
        record(&cell.cell, times, [None; 3], call)
    }))
}

fn as_json(comparison: &Comparison) -> Value {
    let side = |Side {
                    name, run, runs, ..
                }: &Side| json!({ "name": name, "device": run.device(), "kernel": run.kernel(), "clock": run.clock().name(), "runs": runs, "caveat": run.caveat() });
    let mean = |(name, mean, cells): &(String, f64, usize)| json!({ "of": name, "ratio": mean, "cells": cells });
    let difference = |Difference { key, values }: &Difference| json!({ "key": key, "base": values[0], "new": values[1] });
    json!({
        "verdict": comparison.verdict.name(),
        "threshold_percent": comparison.threshold,
        "base": side(comparison.base),
        "new": side(comparison.new),
        "changes": changes(comparison),
        "warnings": comparison.warnings,
        "method": method(comparison),
        "host_drift": comparison.drift,
        "geometric_means": comparison.means.iter().map(mean).collect::<Value>(),
        "environment_differences": comparison.differences.as_ref().map(|all| all.iter().map(difference).collect::<Value>()),
        "cells": records(comparison).map(|record| summary::object(columns(), record)).collect::<Value>(),
    })
}
