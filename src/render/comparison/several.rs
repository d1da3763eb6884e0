//! Several comparisons with one BASE, side by side.

use super::{sentences, tables};
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{Change, Verdict, differences};
use crate::render::document::Document;
use crate::render::phrases::ratio;
use crate::render::table::Table;
use indexmap::IndexMap;
use itertools::Itertools;

pub fn worst(all: &[Comparison]) -> Verdict {
    all.iter()
        .map(|it| it.verdict)
        .max()
        .unwrap_or(Verdict::TooNoisy)
}

pub fn verdict(all: &[Comparison]) -> String {
    format!(
        "{} (the worst of {} comparisons)",
        worst(all).name(),
        all.len()
    )
}

/// `all` is not empty.
pub fn document(all: &[Comparison]) -> Document {
    let names = (1..=all.len())
        .map(|number| format!("NEW {number}"))
        .collect_vec();
    let mut document = Document::default();
    document.heading(format!("Verdict: {}", verdict(all)));
    document.list(
        [format!("BASE  {}", sentences::title(all[0].base))]
            .into_iter()
            .chain(sentences::selection(&all[0].criteria)),
    );
    for (name, comparison) in names.iter().zip(all) {
        document.heading(format!("{name}: {}", sentences::verdict(comparison)));
        let found = sentences::changes(comparison)
            .into_iter()
            .chain(sentences::lacks(comparison));
        document.list(
            [sentences::title(comparison.new)]
                .into_iter()
                .chain(found)
                .chain(sentences::cautions(comparison)),
        );
    }
    document.fold("The tables".into(), |inner| {
        inner.heading(format!(
            "NEW / BASE by range of sizes ({})",
            tables::key(all[0].clock())
        ));
        inner.table(ratios(all, &names));
        let sides = [all[0].base].into_iter().chain(all.iter().map(|it| it.new));
        let found = differences(&sides.map(|side| &side.run.environment).collect_vec());
        let header = ["BASE"].into_iter().chain(names.iter().map(String::as_str));
        tables::environment(found.as_deref(), &header.collect_vec(), inner);
    });
    document
}

fn ratios(all: &[Comparison], names: &[String]) -> Table {
    let mut rows = IndexMap::new();
    for (column, Comparison { judged, .. }) in all.iter().enumerate() {
        for band in &judged.bands {
            let cells = judged.cells_of(band);
            let row = rows.entry([cells[0].pair.line.clone(), sentences::sizes(cells)]);
            let (change, figure) = (
                judged.summary_of(band).change,
                ratio(band.judgement.main.ratio),
            );
            let in_part = if change == band.judgement.change || change <= Change::Unsettled {
                ""
            } else {
                "partly "
            };
            row.or_insert_with(|| vec!["-".to_owned(); all.len()])[column] =
                format!("{in_part}{}{figure}", tables::mark(change));
        }
    }
    let header = ["what", "sizes"]
        .into_iter()
        .chain(names.iter().map(String::as_str));
    Table::new(
        &header.collect_vec(),
        2,
        rows.into_iter()
            .map(|(words, ratios)| [words.into(), ratios].concat()),
    )
}
