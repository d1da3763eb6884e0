//! A trace as a summary, as a page with pictures, and as events for Perfetto.

mod findings;
mod perfetto;
mod pictures;
mod replay;
mod sentences;

pub use pictures::{html, svg};
pub use replay::Original;
pub use sentences::warnings;

use crate::model::Clock;
use crate::render::{self, pretty};
use crate::store::table;
use crate::trace::Trace;
use crate::trace::findings::{Owner, Summary};
use serde::Serialize;
use serde_json::json;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
    Markdown,
    Perfetto,
}

/// Renders the traces. The output comes in pieces, because the events of a large trace would not fit in memory.
pub fn show(traces: &[Trace], format: Format) -> Box<dyn Iterator<Item = Vec<u8>> + '_> {
    let document = |format| {
        sentences::summary(
            traces,
            &Summary::of(traces),
            format == render::Format::Table,
        )
        .show(format)
    };
    Box::new(std::iter::once(match format {
        Format::Perfetto => return Box::new(perfetto::pieces(traces)),
        Format::Table => document(render::Format::Table),
        Format::Markdown => document(render::Format::Markdown),
        Format::Csv => csv(&Summary::of(traces)),
        Format::Json => {
            let mut json = json!(Summary::of(traces));
            json["warnings"] = json!(warnings(traces));
            pretty(&json)
        }
    }))
}

#[derive(Default, Serialize)]
struct SiteLine<'a> {
    caller: &'a str,
    library: &'a str,
    owner: Option<Owner>,
    registrations: u64,
    deregistrations: u64,
    ns: u64,
    smallest_bytes: u64,
    largest_bytes: u64,
    source: String,
    clock: Clock,
    dereg_ns: u64,
}

fn csv(summary: &Summary) -> Vec<u8> {
    table::csv(summary.sites.iter().map(|it| SiteLine {
        caller: &it.site.caller,
        library: &it.site.library,
        owner: Some(it.site.owner),
        registrations: it.cost.registrations,
        deregistrations: it.cost.deregistrations,
        ns: it.cost.ns,
        smallest_bytes: it.cost.smallest_bytes,
        largest_bytes: it.cost.largest_bytes,
        dereg_ns: it.cost.dereg_ns,

        source: summary.sources.join("; "),
        clock: summary.clock,
    }))
}
