//! A comparison as it goes under a patch's commit message.

use super::{sentences, trust};
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{CellRatio, Change};
use crate::model::units;
use crate::render::document::Document;
use crate::render::mail;
use crate::render::phrases::exact_percent;
use crate::render::sources::sources;
use crate::render::table::Table;

pub fn document(comparison: &Comparison) -> Document {
    let (clock, sides) = (comparison.clock(), [comparison.base, comparison.new]);
    let mut document = Document::default();
    document.heading(format!("mrbench: {}", sentences::verdict(comparison)));
    document.list(sources(
        &sides,
        ["before (BASE): ", "after (NEW):   "],
        |side| side.run.flags(),
    ));
    let lines = shown(comparison).map(|it| {
        vec![
            it.pair.line.clone(),
            units::size(it.pair.cell.size),
            clock.figure(it.pair.base),
            clock.figure(it.pair.new),
            exact_percent(it.pair.base, it.pair.new),
            mark(it.change).into(),
        ]
    });
    let table = Table::new(&["", "size", "before", "after", "change", ""], 1, lines);
    if !table.rows.is_empty() {
        document.paragraph(format!(
            "Typical {} (* changed beyond noise, ? may have):",
            clock.quantity()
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
    document.list(remarks);
    mail::commands(&sides, &mut document);
    document
}

/// The largest size of each band, and any other with a change that that one lacks.
fn shown<'a>(comparison: &'a Comparison) -> impl Iterator<Item = &'a CellRatio> {
    comparison.judged.bands.iter().flat_map(|band| {
        let (largest, rest) = comparison
            .judged
            .cells_of(band)
            .split_last()
            .expect("a band has cells");
        let odd = rest
            .iter()
            .filter(|it| it.change > Change::Unsettled && it.change != largest.change);
        odd.chain([largest])
    })
}

fn mark(change: Change) -> &'static str {
    match change {
        Change::None | Change::Control | Change::Unsettled => "",
        Change::Unsure => "?",
        _ => "*",
    }
}
