//! A comparison as it goes under a patch's commit message.

use super::{sentences, trust};
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{CellRatio, Change, Judgement, PooledRuns};
use crate::model::units;
use crate::render::document::Document;
use crate::render::mail;
use crate::render::phrases::{exact_percent, percent};
use crate::render::sources::sources;
use crate::render::table::Table;

pub fn document(comparison: &Comparison) -> Document {
    let (clock, sides) = (comparison.clock(), [comparison.base, comparison.new]);
    let mut document = Document::default();
    document.heading(format!("mrbench: {}", sentences::verdict(comparison)));
    let modes = comparison.judged.cells.iter().map(|it| &it.pair.cell.mode);
    mail::introduce(&comparison.new.run, modes, &mut document);
    document.list(sources(
        &sides,
        ["before (BASE): ", "after (NEW):   "],
        |side| side.run.flags(),
    ));
    document.list(sentences::selection(&comparison.criteria));
    if clock.is_time() {
        document.list(
            ["before", "after"]
                .iter()
                .zip(sides)
                .map(|(role, side)| format!("{role}: {}", conditions(side))),
        );
    }
    let lines = shown(comparison).map(|it| {
        let main = &it.judgement.main;
        vec![
            it.pair.line.clone(),
            units::size(it.pair.cell.size),
            clock.figure(main.base),
            clock.figure(main.new),
            exact_percent(main.base, main.new),
            mark(&it.judgement).into(),
        ]
    });
    let table = Table::new(&["", "size", "before", "after", "change", ""], 1, lines);
    if !table.rows.is_empty() {
        document.paragraph(format!(
            "The table shows the {}. A * marks a change, and a ? a possible one.",
            sentences::main_figure(comparison)
        ));
        document.table(table);
    }
    let warnings = comparison
        .warnings
        .iter()
        .map(|warning| format!("Warning: {warning}."));
    let remarks = sentences::changes(comparison)
        .into_iter()
        .chain(sentences::lacks(comparison));
    let remarks = remarks.chain(warnings).chain(trust::doubts(comparison));
    document.list(remarks.chain(trust::cleared_page(comparison)));
    mail::commands(&sides, &mut document);
    document
}

/// What a reader needs to weigh a side's times.
fn conditions(PooledRuns { run, count, .. }: &PooledRuns) -> String {
    let noise = run
        .facts
        .control_spread
        .map_or("not recorded".into(), |spread| {
            format!(
                "{}% (a control loop's median over its least time)",
                percent(spread - 1.0)
            )
        });
    format!(
        "CPU {}; {}; noise {noise}",
        run.environment.get("cpu").unwrap_or("not recorded"),
        units::several(*count as u64, "run")
    )
}

/// The largest size of each band, and each other size that has a different change.
fn shown<'a>(comparison: &'a Comparison) -> impl Iterator<Item = &'a CellRatio> {
    comparison.judged.bands.iter().flat_map(|band| {
        let (largest, rest) = comparison
            .judged
            .cells_of(band)
            .split_last()
            .expect("a band has cells");
        let odd = rest.iter().filter(|it| {
            it.judgement.change > Change::Unsettled
                && it.judgement.change != largest.judgement.change
        });
        odd.chain([largest])
    })
}

/// The mark for a row. If another statistic than the table's has changed, a sentence says so instead.
fn mark(judgement: &Judgement) -> &'static str {
    match judgement.change {
        _ if judgement.deciding.statistic != judgement.main.statistic => "",
        Change::None | Change::Control | Change::Unsettled => "",
        Change::Unsure => "?",
        _ => "*",
    }
}
