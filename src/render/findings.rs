//! The answer to the question that a workload declares, worked out from its cells.

use super::document::Document;
use super::gist;
use super::phrases::percent;
use super::pivot::pivot;
use super::table::Table;
use crate::model::units::{self, three_digits};
use crate::model::{Cell, Mode, Op, Row, Run, Window, group_by};
use crate::workload::{self, Ends, Figure, Finding, Role};
use itertools::Itertools;

/// `rows` are those of one workload.
pub fn add(run: &Run, rows: &[&Row], document: &mut Document) {
    let Some(first) = rows.first() else { return };
    let declared = workload::declared(&first.cell.workload);
    match declared.finding {
        _ if declared.figure == Figure::Capacity => capacities(rows, document),
        _ if declared.role == Role::Core => gist::add(run, rows, document),
        Some(Finding::Bandwidth { exchanges }) => bandwidth(rows, exchanges, document),
        Some(Finding::OdpPayoff { touched }) => odp_payoff(rows, touched, document),
        Some(Finding::Tail { op }) => tail(rows, op, document),
        Some(Finding::SpeedUp) => speed_ups(rows, document),
        Some(Finding::Creep { ends }) => creep(run, rows, ends, document),
        Some(Finding::Recipe { .. }) => {}
        None => dearest_steps(rows, document),
    }
}

fn row_of<'a>(rows: &[&'a Row], cell: &Cell) -> Option<&'a Row> {
    rows.iter().copied().find(|row| row.cell == *cell)
}

fn capacities(rows: &[&Row], document: &mut Document) {
    let lines = rows.iter().filter_map(|row| {
        let Cell {
            mode,
            op,
            size,
            held,
            ..
        } = &row.cell;
        Some(vec![
            mode.to_string(),
            op.to_string(),
            row.limit()?.into(),
            units::rough_size(*size),
            size.to_string(),
            held.to_string(),
            row.clock.show(row.typical()?),
        ])
    });
    document.paragraph(format!(
        "{}: the largest single region and the largest total",
        rows[0].cell.workload
    ));
    let header = [
        "mode",
        "search",
        "limit",
        "reached",
        "bytes",
        "regions",
        "to register",
    ];
    document.table(Table::new(&header, 3, lines));
}

/// For a workload whose steps add up to a total: the one that takes the most, at the largest size.
fn dearest_steps(rows: &[&Row], document: &mut Document) {
    let totals = rows
        .iter()
        .copied()
        .filter(|row| row.cell.op == Op::TOTAL && row.is_ok());
    let lines = group_by(totals, |&row| &row.cell.mode)
        .into_values()
        .filter_map(|totals| {
            let total = totals.into_iter().max_by_key(|row| row.cell.size)?;
            let steps = rows.iter().filter(|row| {
                row.cell.op != Op::TOTAL && row.cell.with_op(Op::TOTAL) == total.cell
            });
            let steps = steps.filter_map(|row| Some((&row.cell.op, row.typical()?)));
            let ((step, ns), whole) = (steps.max_by(|a, b| a.1.total_cmp(&b.1))?, total.typical()?);
            Some(format!(
                "{} at {}: {} in all, and the dearest step is {step} ({}%).",
                total.cell.mode,
                units::size(total.cell.size),
                total.clock.show(whole),
                percent(ns / whole)
            ))
        });
    document.list(lines);
}

fn bandwidth(rows: &[&Row], exchanges: &[Op], document: &mut Document) {
    let per_iteration = if rows[0].clock.is_time() {
        "µs/iter"
    } else {
        "instr/iter"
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
    let rows = rows.iter().filter(|row| exchanges.contains(&row.cell.op));
    let table = Table {
        keys: 3,
        ..Table::new(&header, 2, rows.filter_map(|row| bandwidth_line(row)))
    };
    if !table.rows.is_empty() {
        document.paragraph(
            "Bytes count both directions. Rates are means that leave out the first iteration.",
        );
        document.table(table);
    }
}

/// A row with figures stays in even if the peer failed later, so that nothing measured is hidden.
fn bandwidth_line(row: &Row) -> Option<Vec<String>> {
    let (mean, size) = (row.stats.mean?, row.cell.size);
    let exchanges = row.samples?.saturating_add(row.rounds?);
    let mut line = vec![
        row.cell.mode.to_string(),
        row.status.name().into(),
        units::size(size),
        exchanges.to_string(),
        (2 * u128::from(size) * u128::from(exchanges)).to_string(),
    ];
    if row.clock.is_time() {
        let us = mean / 1000.0;
        line.extend([
            format!("{:.2}", 2.0 * 8.0 * size as f64 / us),
            format!("{us:.2}"),
        ]);
    } else {
        line.extend(["-".into(), format!("{mean:.0}")]);
    }
    let times = [row.first, row.stats.min, row.stats.p99, row.stats.max];
    line.extend(times.map(|ns| ns.map_or("-".into(), |ns| row.clock.show(ns))));
    Some(line)
}

struct SizeRatio {
    size: u64,
    ratio: f64,
}

impl SizeRatio {
    fn word(&self) -> &'static str {
        match self.ratio {
            ..0.95 => "cheaper",
            1.05.. => "dearer",
            _ => "about the same",
        }
    }
}

fn odp_payoff(rows: &[&Row], touched: bool, document: &mut Document) {
    let totals = rows
        .iter()
        .filter(|row| row.cell.op == Op::TOTAL && row.cell.mode.registration.is_on_demand());
    let mut answers = Vec::new();
    for (mode, own) in group_by(totals.copied(), |&row| &row.cell.mode) {
        let ratios = own.iter().filter_map(|row| {
            let pinned = row_of(
                rows,
                &Cell {
                    mode: Mode::REFERENCE,
                    ..row.cell.clone()
                },
            )?;
            Some(SizeRatio {
                size: row.cell.size,
                ratio: row.typical()? / pinned.typical()?,
            })
        });
        let stretches = ratios
            .collect_vec()
            .chunk_by(|a, b| a.word() == b.word())
            .map(stretch)
            .join("; ");
        if !stretches.is_empty() {
            answers.push(format!("{mode}: {stretches}"));
        }
    }
    if !answers.is_empty() {
        let question = if touched {
            "touched memory, which explicit ODP maps as it registers it"
        } else {
            "untouched memory once the faults are paid"
        };
        document.paragraph(format!(
            "Is ODP cheaper on {question}? Its total over plain's:"
        ));
        document.list(answers);
    }
}

/// As in "dearer at 4 KiB to 1 MiB (1.20, 1.31)".
fn stretch(alike: &[SizeRatio]) -> String {
    let sizes = units::size_range(alike[0].size, alike[alike.len() - 1].size);
    format!(
        "{} at {sizes} ({})",
        alike[0].word(),
        alike.iter().map(|one| three_digits(one.ratio)).join(", ")
    )
}

fn tail(rows: &[&Row], op: &Op, document: &mut Document) {
    let lines = rows
        .iter()
        .filter(|row| row.cell.op == *op)
        .filter_map(|row| {
            let (
                Cell {
                    mode, size, held, ..
                },
                stats,
            ) = (&row.cell, &row.stats);
            let times = [stats.min?, row.typical()?, stats.p99?, stats.max?];
            let keys = [mode.to_string(), units::size(*size), held.to_string()];
            Some(
                keys.into_iter()
                    .chain(times.map(|ns| row.clock.show(ns)))
                    .collect(),
            )
        });
    let table = Table::new(
        &["mode", "size", "regions", "min", "median", "p99", "max"],
        1,
        lines,
    );
    if !table.rows.is_empty() {
        document.paragraph(format!(
            "{op}: every registration on the way there, where a NIC's key cache misses"
        ));
        document.table(table);
    }
}

fn speed_ups(rows: &[&Row], document: &mut Document) {
    let mut entries = Vec::new();
    for row in rows {
        let Some(rate) = workload::gib_per_s(row) else {
            continue;
        };
        let mut text = three_digits(row.clock.rate(rate));
        let alone = row_of(
            rows,
            &Cell {
                threads: 1,
                ..row.cell.clone()
            },
        )
        .and_then(Row::typical);
        if let Some((alone, own)) = alone.zip(row.typical()) {
            text += &format!(" ({:.2}×)", alone / own);
        }
        entries.push((&row.cell, text));
    }
    if !entries.is_empty() {
        document.paragraph(format!(
            "{}, and the speed-up over one thread",
            rows[0].clock.rate_unit()
        ));
        document.table(pivot(entries));
    }
}

fn creep(run: &Run, rows: &[&Row], ends: &[Ends], document: &mut Document) {
    let mut table = Table {
        keys: 2,
        ..Table::new(&["mode", "size", "calls"], 1, [])
    };
    table
        .header
        .extend(ends.iter().map(|ends| format!("{} drift", ends.op)));
    table
        .header
        .extend(["pinned growth".into(), "mappings growth".into()]);
    for Row { cell, samples, .. } in rows.iter().filter(|row| row.cell.op == ends[0].op) {
        let Some(calls) = samples else { continue };
        let mut line = vec![
            cell.mode.to_string(),
            units::size(cell.size),
            calls.to_string(),
        ];
        line.extend(
            ends.iter()
                .map(|ends| drift(rows, cell, ends).unwrap_or("-".into())),
        );
        line.push(
            growth(run, cell, |window| window.pinned_bytes).map_or("-".into(), units::rough_size),
        );
        line.push(
            growth(run, cell, |window| window.mappings)
                .map_or("-".into(), |count| count.to_string()),
        );
        table.rows.push(line);
    }
    document.paragraph(
        "Drift from the first twentieth of the run to the last, and growth over all of it",
    );
    document.table(table);
}

fn drift(rows: &[&Row], cell: &Cell, ends: &Ends) -> Option<String> {
    let [early, late] =
        [&ends.early, &ends.late].map(|op| row_of(rows, &cell.with_op(op.clone()))?.stats.median);
    Some(format!("{:+.1}%", (late? / early? - 1.0) * 100.0))
}

/// In the worst round.
fn growth(run: &Run, cell: &Cell, level: fn(&Window) -> u64) -> Option<u64> {
    let rounds = Window::rounds(&run.timeline).filter(|round| round[0].is_of(cell));
    rounds
        .map(|round| level(&round[round.len() - 1]).saturating_sub(level(&round[0])))
        .max()
}
