//! What a workload's figures mean: the answer to the question that it asks, worked out from its cells.

use super::tables::pivot;
use super::{Document, Table};
use crate::results::{Cell, Clock, Row, Run, Window, distinct};
use crate::units::{self, three_digits};

/// `rows` are those of one workload.
pub fn add(run: &Run, rows: &[&Row], document: &mut Document) {
    match rows[0].cell.workload.as_str() {
        "pingpong" | "pingpong-remap" => pingpong(rows, document),
        "first-access" | "first-access-cold" => odp_against_plain(rows, document),
        "threads" => speed_ups(rows, document),
        "churn" => creep(run, rows, document),
        "ceiling" => limits(rows, document),
        _ => {}
    }
}

/// Rows with figures stay in even if the peer failed later, so that nothing measured is hidden.
fn pingpong(rows: &[&Row], document: &mut Document) {
    let clock = rows[0].clock;
    let line = |row: &&Row| {
        let mean = row
            .stats
            .mean
            .filter(|_| ["round-trip", "cycle"].contains(&row.cell.op.as_str()))?;
        let exchanges = row.samples?.saturating_add(row.rounds?);
        let bits_per_us = 2.0 * 8.0 * row.cell.size as f64 / (mean / 1000.0);
        let rates = match clock {
            Clock::Counted => ["-".into(), format!("{mean:.0}")],
            _ => [format!("{bits_per_us:.2}"), format!("{:.2}", mean / 1000.0)],
        };
        let bytes = 2 * u128::from(row.cell.size) * u128::from(exchanges);
        let start = [
            row.cell.mode.clone(),
            row.status.name().into(),
            units::size(row.cell.size),
            exchanges.to_string(),
            bytes.to_string(),
        ];
        let times = [row.first, row.stats.min, row.stats.p99, row.stats.max]
            .map(|ns| ns.map_or("-".into(), |ns| clock.show(ns)));
        Some(start.into_iter().chain(rates).chain(times).collect())
    };
    let per_iteration = if clock == Clock::Counted {
        "instr/iter"
    } else {
        "µs/iter"
    };
    let header = [
        "mode",
        "status",
        "size",
        "iters",
        "bytes",
        "Mbit/s",
        per_iteration,
        "first",
        "min",
        "p99",
        "max",
    ];
    let table = Table {
        rows: rows.iter().filter_map(line).collect(),
        ..Table::new(&header, 2)
    };
    if !table.rows.is_empty() {
        document.paragraph(
            "Bytes count both directions. Rates are means that leave out the first iteration.",
        );
        document.table(table);
    }
}

fn odp_against_plain(rows: &[&Row], document: &mut Document) {
    let totals = || {
        rows.iter()
            .filter(|row| row.cell.op == "total")
            .filter_map(|row| Some((&row.cell, row.typical()?)))
    };
    let answer = |mode: &String| {
        let plain = |size| totals().find(|(cell, _)| cell.mode == "plain" && cell.size == size);
        let own = totals().filter(|(cell, _)| cell.mode == *mode);
        let ratios: Vec<_> = own
            .filter_map(|(cell, ns)| Some((cell.size, ns / plain(cell.size)?.1)))
            .collect();
        let word = |ratio: f64| match ratio {
            ..0.95 => "cheaper",
            1.05.. => "dearer",
            _ => "about the same",
        };
        let stretch = |alike: &[(u64, f64)]| {
            let each: Vec<_> = alike
                .iter()
                .map(|&(_, ratio)| three_digits(ratio))
                .collect();
            format!(
                "{} at {} ({})",
                word(alike[0].1),
                units::size_range(alike[0].0, alike[alike.len() - 1].0),
                each.join(", ")
            )
        };
        let stretches: Vec<_> = ratios
            .chunk_by(|a, b| word(a.1) == word(b.1))
            .map(stretch)
            .collect();
        (!stretches.is_empty()).then(|| format!("{mode}: {}", stretches.join("; ")))
    };
    let answers: Vec<_> = distinct(totals().map(|(cell, _)| &cell.mode))
        .into_iter()
        .filter(|mode| mode.starts_with("odp"))
        .filter_map(answer)
        .collect();
    if !answers.is_empty() {
        let memory = if rows[0].cell.workload.ends_with("cold") {
            "untouched"
        } else {
            "touched"
        };
        document.paragraph(format!(
            "Is ODP cheaper on {memory} memory once the faults are paid? Its total over plain's:"
        ));
        document.list(answers);
    }
}

fn speed_ups(rows: &[&Row], document: &mut Document) {
    let figure = |row: &Row| {
        let alone = Cell {
            threads: 1,
            ..row.cell.clone()
        };
        let speed_up = rows
            .iter()
            .find(|other| other.cell == alone)
            .and_then(|alone| Some(alone.typical()? / row.typical()?));
        Some(
            three_digits(row.rate()?)
                + &speed_up
                    .map(|ratio| format!(" ({ratio:.2}×)"))
                    .unwrap_or_default(),
        )
    };
    let entries: Vec<_> = rows
        .iter()
        .filter_map(|row| Some((&row.cell, figure(row)?)))
        .collect();
    if !entries.is_empty() {
        document.paragraph(format!(
            "{}, and the speed-up over one thread",
            rows[0].clock.rate_unit()
        ));
        document.table(pivot(&entries));
    }
}

fn creep(run: &Run, rows: &[&Row], document: &mut Document) {
    let line = |row: &&Row| {
        let Cell { mode, size, .. } = &row.cell;
        let median = |op: String| {
            rows.iter()
                .find(|other| {
                    other.cell
                        == Cell {
                            op: op.clone(),
                            ..row.cell.clone()
                        }
                })?
                .stats
                .median
        };
        let drift = |op: &str| {
            let ratio = median(format!("{op}-late"))
                .zip(median(format!("{op}-early")))
                .map(|(late, early)| late / early);
            ratio.map_or("-".into(), |ratio| {
                format!("{:+.1}%", (ratio - 1.0) * 100.0)
            })
        };
        // The worst round counts.
        let growth = |level: fn(&Window) -> u64| {
            let rounds = Window::rounds(&run.timeline).filter(|round| round[0].is_of(&row.cell));
            rounds
                .map(|round| level(&round[round.len() - 1]).saturating_sub(level(&round[0])))
                .max()
        };
        let pinned = growth(|window| window.pinned_bytes).map_or("-".into(), units::rough_size);
        let mappings =
            growth(|window| window.mappings).map_or("-".into(), |count| count.to_string());
        Some(vec![
            mode.clone(),
            units::size(*size),
            row.samples?.to_string(),
            drift("reg"),
            drift("dereg"),
            pinned,
            mappings,
        ])
    };
    document.paragraph(
        "Drift from the first twentieth of the run to the last, and growth over all of it",
    );
    let header = [
        "mode",
        "size",
        "calls",
        "reg drift",
        "dereg drift",
        "pinned growth",
        "mappings growth",
    ];
    document.table(Table {
        rows: rows
            .iter()
            .filter(|row| row.cell.op == "reg")
            .filter_map(line)
            .collect(),
        ..Table::new(&header, 1)
    });
}

fn limits(rows: &[&Row], document: &mut Document) {
    let line = |row: &&Row| {
        let Cell {
            mode,
            op,
            size,
            held,
            ..
        } = &row.cell;
        let limit = row.note.split_once("limit: ")?.1.into();
        Some(vec![
            mode.clone(),
            op.clone(),
            limit,
            units::rough_size(*size),
            size.to_string(),
            held.to_string(),
            row.clock.show(row.typical()?),
        ])
    };
    document.paragraph("ceiling: the largest single region and the largest total");
    let header = [
        "mode",
        "search",
        "limit",
        "reached",
        "bytes",
        "regions",
        "to register",
    ];
    document.table(Table {
        rows: rows.iter().filter_map(line).collect(),
        ..Table::new(&header, 3)
    });
}
