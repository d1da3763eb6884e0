//! What a workload has found, in sentences and small tables.

use super::cost;
use super::document::Document;
use super::phrases::percent;
use super::pivot::pivot;
use super::table::Table;
use crate::analysis::Change;
use crate::analysis::findings::{
    Bandwidth, Creep, Findings, OdpTotal, Of, Saving, SlowestStep, SpeedUp,
};
use crate::model::units::{self, three_digits};
use crate::model::{Cell, Op, Row, group_by};
use crate::workload::{self, Figure, Finding, Role};
use itertools::Itertools;

/// `rows` are those of one workload.
pub fn add(all: &Findings, rows: &[&Row], document: &mut Document) {
    let Some(first) = rows.first() else { return };
    let name = &first.cell.workload;
    let declared = workload::declared(name);
    match declared.finding {
        _ if declared.figure == Figure::Capacity => capacities(rows, document),
        _ if declared.role == Role::Core => {
            let sentences = all
                .cost
                .as_ref()
                .and_then(|summary| cost::sentences(summary, first.clock));
            sentences
                .into_iter()
                .chain(all.natural.map(cost::natural))
                .for_each(|text| document.paragraph(text));
        }
        Some(Finding::Bandwidth { .. }) => bandwidth(&of(name, &all.bandwidths), document),
        Some(Finding::OdpPayoff { touched }) => {
            odp_payoff(&of(name, &all.odp_totals), touched, document)
        }
        Some(Finding::Tail { ops }) => tail(rows, ops, document),
        Some(Finding::SpeedUp) => {
            speed_ups(&of(name, &all.speed_ups), document);
            stalls(rows, document);
        }
        Some(Finding::Creep { .. }) => creep(&of(name, &all.creep), document),
        Some(Finding::Shortcuts(_)) => {
            document.list(of(name, &all.shortcuts).into_iter().map(saving))
        }
        Some(Finding::Recipe { .. }) => {}
        None => document.list(of(name, &all.slowest_steps).into_iter().map(slowest_step)),
    }
}

fn of<'a, T>(workload: &str, findings: &'a [Of<'a, T>]) -> Vec<&'a Of<'a, T>> {
    findings
        .iter()
        .filter(|it| it.cell.workload == workload)
        .collect()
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

fn slowest_step(Of { row, cell, found }: &Of<SlowestStep>) -> String {
    format!(
        "{} at {}: {} in all, and the most costly step is {} ({}%).",
        cell.mode,
        units::size(cell.size),
        row.clock.show(found.total_ns),
        found.step,
        percent(found.share)
    )
}

fn saving(Of { row, cell, found }: &Of<Saving>) -> String {
    let (verb, sizes) = match found.wins_from_bytes {
        _ if found.wins_at_every_size => ("costs", " at every size that was measured".into()),
        Some(size) => ("costs", format!(" from {}", units::size(size))),
        None => ("does not cost", String::new()),
    };
    format!(
        "{}: {} {verb} less than registering and deregistering{sizes}. At {} it is {} against {}.",
        cell.mode,
        found.shortcut,
        units::size(cell.size),
        row.clock.show(found.ns),
        row.clock.show(found.registration_ns)
    )
}

fn bandwidth(all: &[&Of<Bandwidth>], document: &mut Document) {
    let Some(first) = all.first() else { return };
    let per_iteration = if first.row.clock.is_time() {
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
    document.paragraph(
        "Bytes count both directions. Rates are means that leave out the first iteration.",
    );
    document.table(Table::new(
        &header,
        2,
        all.iter().copied().map(bandwidth_line),
    ));
}

fn bandwidth_line(Of { row, cell, found }: &Of<Bandwidth>) -> Vec<String> {
    let mut line = vec![
        cell.mode.to_string(),
        row.status.name().into(),
        units::size(cell.size),
        found.exchanges.to_string(),
        found.bytes.to_string(),
    ];
    line.extend(match found.mbit_per_s {
        Some(rate) => [
            format!("{rate:.2}"),
            format!("{:.2}", found.mean_ns / 1000.0),
        ],
        None => ["-".into(), format!("{:.0}", found.mean_ns)],
    });
    let times = [row.first, row.stats.min, row.stats.p99, row.stats.max];
    line.extend(times.map(|ns| ns.map_or("-".into(), |ns| row.clock.show(ns))));
    line
}

fn odp_payoff(all: &[&Of<OdpTotal>], touched: bool, document: &mut Document) {
    let modes = group_by(all.iter().copied(), |it| &it.cell.mode).into_iter();
    let answers = modes.map(|(mode, own)| {
        let mut stretches = own
            .chunk_by(|a, b| a.found.call == b.found.call)
            .map(stretch);
        format!("{mode}: {}", stretches.join("; "))
    });
    if !all.is_empty() {
        let question = if touched {
            "touched memory, which explicit ODP maps as it registers it"
        } else {
            "untouched memory including the page faults"
        };
        document.paragraph(format!(
            "Does ODP pay off on {question}? The ratios are its total divided by plain's."
        ));
        document.list(answers);
    }
}

/// As in "costs more at 4 KiB to 1 MiB (1.20, 1.31)".
fn stretch(alike: &[&Of<OdpTotal>]) -> String {
    format!(
        "{} at {} ({})",
        match alike[0].found.call {
            OdpTotal::LOWER => "costs less",
            OdpTotal::HIGHER => "costs more",
            same => same,
        },
        units::size_range(alike[0].cell.size, alike[alike.len() - 1].cell.size),
        alike
            .iter()
            .map(|it| three_digits(it.found.over_plain))
            .join(", ")
    )
}

/// Each size of chunk, with what it costs the registering threads and what it costs the others.
fn stalls(rows: &[&Row], document: &mut Document) {
    let waits = rows.iter().filter(|row| row.cell.op == workload::BYSTANDER);
    let lines = waits.filter_map(|wait| {
        let (
            Cell {
                mode,
                size,
                threads,
                ..
            },
            clock,
        ) = (&wait.cell, wait.clock);
        let reg = rows
            .iter()
            .find(|row| row.cell == wait.cell.with_op(Op::REG))?;
        let chunk = wait
            .flags()
            .find_map(|flag| flag.strip_prefix("--chunk "))?;
        let keys = [
            mode.to_string(),
            units::size(*size),
            chunk.into(),
            threads.to_string(),
        ];
        Some(
            keys.into_iter()
                .chain([reg.typical()?, wait.stats.max?].map(|ns| clock.show(ns)))
                .collect(),
        )
    });
    let table = Table::new(
        &["mode", "size", "chunk", "thread count", "reg", "worst wait"],
        1,
        lines,
    );
    if !table.rows.is_empty() {
        document.paragraph("The bystander is another thread that maps a page meanwhile. Its worst wait in any round:");
        document.table(table);
    }
}

fn tail(rows: &[&Row], ops: &[Op], document: &mut Document) {
    let lines = rows
        .iter()
        .filter(|row| ops.contains(&row.cell.op))
        .filter_map(|row| {
            let (
                Cell {
                    mode, size, held, ..
                },
                stats,
            ) = (&row.cell, &row.stats);
            let times = [stats.min?, row.typical()?, stats.p99?, stats.max?];
            let keys = [
                row.cell.op.to_string(),
                mode.to_string(),
                units::size(*size),
                held.to_string(),
            ];
            Some(
                keys.into_iter()
                    .chain(times.map(|ns| row.clock.show(ns)))
                    .collect(),
            )
        });
    let table = Table::new(
        &[
            "op", "mode", "size", "regions", "min", "median", "p99", "max",
        ],
        2,
        lines,
    );
    if !table.rows.is_empty() {
        document.paragraph(
            "These are the calls that registered the held regions. On mlx5 only a run's first pile misses the key cache, \
             and only if no pile as large was made in the last 2 to 5 minutes:",
        );
        document.table(table);
    }
}

fn speed_ups(all: &[&Of<SpeedUp>], document: &mut Document) {
    let Some(first) = all.first() else { return };
    let clock = first.row.clock;
    let entries = all.iter().map(|Of { cell, found, .. }| {
        let gain = found
            .over_one_thread
            .map(|factor| format!(" ({factor:.2}×)"));
        (
            *cell,
            three_digits(clock.rate(found.gib_per_s)) + &gain.unwrap_or_default(),
        )
    });
    document.paragraph(format!(
        "{}, and the speed-up over one thread",
        clock.rate_unit()
    ));
    document.table(pivot(entries));
}

fn creep(all: &[&Of<Creep>], document: &mut Document) {
    let Some(first) = all.first() else { return };
    let mut table = Table::new(&["mode", "size", "calls"], 1, []);
    table.header.extend(
        first
            .found
            .drifts
            .iter()
            .map(|drift| format!("{} drift", drift.of)),
    );
    table
        .header
        .extend(["pinned growth".into(), "mappings growth".into()]);
    for Of { row, cell, found } in all {
        let mut line = vec![
            cell.mode.to_string(),
            units::size(cell.size),
            row.samples.iter().join(""),
        ];
        let drifts = found.drifts.iter().map(|drift| {
            drift.ratio.map(|ratio| {
                let is_real = matches!(drift.change, Change::Slower | Change::Faster);
                format!(
                    "{:+.1}%, {}",
                    (ratio - 1.0) * 100.0,
                    if is_real { "real" } else { "may be noise" }
                )
            })
        });
        let growth = [
            found.pinned_growth_bytes.map(units::rough_size),
            found.mappings_growth.map(|count| count.to_string()),
        ];
        line.extend(drifts.chain(growth).map(|text| text.unwrap_or("-".into())));
        table.rows.push(line);
    }
    document.paragraph(
        "Drift from the first twentieth of the run to the last, and growth over all of it",
    );
    document.table(table);
    if all.iter().any(|it| it.cell.mode.registration.is_cached()) {
        document.paragraph("A library's cache keeps the buffer pinned, so in a cached mode growth by one buffer is no leak.");
    }
}
