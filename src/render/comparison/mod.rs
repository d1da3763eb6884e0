//! A comparison in words and tables, and as data.

mod data;
mod mail;
mod sentences;
mod several;
mod tables;
mod trust;

pub use sentences::{changes, grounds, in_brief, lacks, regressions, verdict};
pub use several::worst;
pub use tables::{details, environment};
pub use trust::{cautions, doubts, method};

use super::document::Document;
use super::pivot::Sizes;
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
        (ComparisonFormat::Table, [only]) => document(only, Sizes::Distinct).show(Format::Table),
        (ComparisonFormat::Markdown, [only]) => document(only, Sizes::All).show(Format::Markdown),
        (ComparisonFormat::Json, _) => pretty(&json!({
            "verdict": worst(all).name(),
            "comparisons": all.iter().map(data::json).collect::<Value>(),
        })),
        (ComparisonFormat::Table, _) => several::document(all).show(Format::Table),
        (ComparisonFormat::Markdown, _) => several::document(all).show(Format::Markdown),
    }
}

/// The verdict and its reasons, without the tables.
pub fn headline(comparison: &Comparison) -> Document {
    let mut document = Document::default();
    sentences::headline(comparison, &mut document);
    document
}

fn document(comparison: &Comparison, sizes: Sizes) -> Document {
    let mut document = headline(comparison);
    document.fold("The tables".into(), |inner| {
        details(comparison, sizes, inner);
        environment(comparison.differences.as_deref(), &["BASE", "NEW"], inner);
    });
    document
}
