//! Turning results into text for people and for programs.

mod advice;
mod alts;
mod bmf;
pub mod chart;
mod comparison;
mod cost;
mod document;
mod escape;
mod explanation;
mod findings;
pub mod flame;
mod fleet;
mod history;
mod hostlist;
mod mail;
pub mod phrases;
mod pivot;
mod recipe_code;
pub mod report;
mod runs;
mod shell;
mod sources;
mod startup;
mod table;

pub use advice::{advice, ucx_settings};
pub use alts::alts;
pub use bmf::bmf;
pub use comparison::cluster::{ClusterView, line_of_rank};
pub use comparison::{
    ComparisonFormat, cautions, change_of_key, comparison, in_brief as comparison_in_brief,
    regressions, repeating, screen as comparison_screen, worst as worst_verdict,
};
pub use document::Document;
pub use explanation::{Explanation, ExplanationFormat};
pub use fleet::{fleet, groups as groups_of_fleet};
pub use history::HistoryView;
pub use runs::{environment, in_brief as run_in_brief, runs};
pub use table::Table;

use serde_json::Value;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
}

/// The formats for output that is more than one table, and so cannot be CSV.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Prose {
    Table,
    Json,
    Markdown,
}

impl Prose {
    pub fn show(self, document: &Document, json: &Value) -> Vec<u8> {
        match self {
            Self::Table => document.show(Format::Table),
            Self::Markdown => document.show(Format::Markdown),
            Self::Json => pretty(json),
        }
    }
}

pub fn pretty(value: &Value) -> Vec<u8> {
    format!("{value:#}\n").into()
}
