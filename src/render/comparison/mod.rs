//! A comparison in words and tables, and as data.

pub mod cluster;
mod data;
mod flags;
mod mail;
mod sentences;
mod several;
mod tables;
mod trust;

pub use sentences::{
    change_of_key, changes, failures, grounds, in_brief, lacks, regressions, verdict,
};
pub use several::worst;
pub use tables::{details, environment};
pub use trust::{cautions, doubts, method, repeating};

use super::document::Document;
use super::{Format, pretty};
use crate::analysis::gate::compare::Comparison;
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ComparisonFormat {
    Table,
    Csv,
    Json,
    Markdown,
    Mail,
}

/// `all` is not empty, and its comparisons have one BASE.
pub fn comparison(all: &[Comparison], format: ComparisonFormat) -> Vec<u8> {
    match (format, all) {
        (ComparisonFormat::Csv, _) => data::csv(all),
        (ComparisonFormat::Mail, _) => {
            let overall = (all.len() > 1)
                .then(|| format!("mrbench: {}\n", several::verdict(all)).into_bytes());
            let each = all.iter().map(|it| mail::document(it).mail());
            overall
                .into_iter()
                .chain(each)
                .collect::<Vec<_>>()
                .join(&b'\n')
        }
        (ComparisonFormat::Json, [only]) => pretty(&data::json(only)),
        (ComparisonFormat::Table, [only]) => screen(only).show(Format::Table),
        (ComparisonFormat::Markdown, [only]) => document(only).show(Format::Markdown),
        (ComparisonFormat::Json, _) => pretty(&json!({
            "verdict": worst(all).name(),
            "comparisons": all.iter().map(data::json).collect::<Value>(),
        })),
        (ComparisonFormat::Table, _) => several::document(all).show(Format::Table),
        (ComparisonFormat::Markdown, _) => several::document(all).show(Format::Markdown),
    }
}

/// The verdict, the two sides, one table and what differed. A pass fits in 20 lines.
pub fn screen(comparison: &Comparison) -> Document {
    let mut document = Document::default();
    sentences::headline(
        comparison,
        sentences::most_changes(comparison),
        &mut document,
    );
    tables::overview(comparison, &mut document);
    document.list(sentences::uncompared(comparison));
    if let Some(text) = sentences::differences(comparison) {
        document.paragraph(text);
    }
    document
}

fn document(comparison: &Comparison) -> Document {
    let mut document = Document::default();
    sentences::headline(comparison, changes(comparison), &mut document);
    document.fold("The tables".into(), |inner| {
        inner.list(method(comparison));
        details(comparison, inner);
        environment(comparison.differences.as_deref(), &["BASE", "NEW"], inner);
    });
    document
}
