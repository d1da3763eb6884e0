//! Turning results into text for people and for programs.

mod advice;
mod alts;
mod answers;
mod axis;
mod charts;
mod comparison;
mod document;
mod fleet;
pub mod report;
mod svg;
mod tables;

pub use advice::advice;
pub use alts::alts;
pub use comparison::comparison;
pub use document::{Document, Table};
pub use fleet::fleet;

use crate::results::{Run, summary};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Table,
    Csv,
    Json,
    Markdown,
}

/// The formats of output that is not one table, and so has no CSV form.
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

/// What a measuring command prints.
pub fn runs(runs: &[Run], format: Format) -> Vec<u8> {
    match format {
        Format::Table | Format::Markdown => {
            let mut document = Document::default();
            runs.iter()
                .for_each(|run| tables::describe(run, &mut document));
            document.show(format)
        }
        Format::Csv => summary::table(runs.iter().flat_map(|run| &run.rows)),
        Format::Json => pretty(&json!({ "runs": runs.iter().map(run_json).collect::<Value>() })),
    }
}

fn run_json(run: &Run) -> Value {
    json!({
        "folder": run.path.to_string_lossy(),
        "caveat": run.caveat(),
        "environment": run.environment.iter().collect::<Value>(),
        "cells": run.rows.iter().map(|row| summary::object(summary::columns(), summary::fields(row))).collect::<Value>(),
    })
}

fn pretty(value: &Value) -> Vec<u8> {
    format!("{value:#}\n").into()
}
