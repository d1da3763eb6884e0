//! A comparison in words and tables, and as data.

mod data;
mod mail;
mod sentences;
mod tables;
mod trust;

pub use sentences::{changes, grounds, in_brief, lacks, regressions, verdict};
pub use tables::{details, environment};
pub use trust::{doubts, method, unfit_baseline};

use super::document::Document;
use super::pivot::Sizes;
use super::{Format, pretty};
use crate::analysis::gate::compare::Comparison;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum ComparisonFormat {
    Table,
    Csv,
    Json,
    Markdown,
    Mail,
}

pub fn comparison(comparison: &Comparison, format: ComparisonFormat) -> Vec<u8> {
    match format {
        ComparisonFormat::Csv => data::csv(comparison),
        ComparisonFormat::Json => pretty(&data::json(comparison)),
        ComparisonFormat::Mail => mail::document(comparison).mail(),
        ComparisonFormat::Table => document(comparison, Sizes::Distinct).show(Format::Table),
        ComparisonFormat::Markdown => document(comparison, Sizes::All).show(Format::Markdown),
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
    details(comparison, sizes, &mut document);
    environment(
        comparison.differences.as_deref(),
        &["BASE", "NEW"],
        &mut document,
    );
    document
}
