//! A comparison in words and tables, and as data.

mod data;
mod sentences;
mod tables;
mod trust;

pub use sentences::{headline, in_brief};
pub use tables::{details, environment};

use super::document::Document;
use super::{Format, pretty};
use crate::analysis::compare::Comparison;

pub fn comparison(comparison: &Comparison, format: Format) -> Vec<u8> {
    match format {
        Format::Csv => data::csv(comparison),
        Format::Json => pretty(&data::json(comparison)),
        _ => {
            let mut document = Document::default();
            headline(comparison, &mut document);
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
