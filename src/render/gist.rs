//! What a sweep comes to, in two or three sentences.

use super::document::Document;
use super::phrases::percent;
use crate::analysis::advice::{Crossover, crossover};
use crate::analysis::gist::{Gist, HugePages};
use crate::model::units::{self, GIB};
use crate::model::{Clock, Row, Run};
use itertools::Itertools;

pub fn add(run: &Run, rows: &[&Row], document: &mut Document) {
    let Some(gist) = Gist::of(rows) else { return };
    let sentences = [
        cost(&gist, run.clock()),
        gist.huge_pages
            .as_ref()
            .map(|huge| saving(huge, run.clock())),
        crossover(run).and_then(against_copying),
    ];
    let text = sentences.into_iter().flatten().join(" ");
    if !text.is_empty() {
        document.paragraph(text);
    }
}

fn cost(gist: &Gist, clock: Clock) -> Option<String> {
    let fixed = gist
        .fixed_ns
        .map(|ns| format!("{} however small the buffer", clock.show(ns)));
    let rate = gist.rate.as_ref().map(|rate| match rate.size {
        GIB.. => format!("{} per GiB", clock.show(rate.ns_per_gib)),
        size => format!(
            "{} per GiB, going by {}",
            clock.show(rate.ns_per_gib),
            units::size(size)
        ),
    });
    let parts = fixed.into_iter().chain(rate).join(", plus ");
    (!parts.is_empty()).then(|| format!("Registering {} memory costs {parts}.", gist.mode))
}

fn saving(huge: &HugePages, clock: Clock) -> String {
    let saved = match 1.0 - huge.ns / huge.base_pages_ns {
        ..0.05 => "next to nothing".into(),
        0.995.. => "over 99%".into(),
        share => format!("{}%", percent(share)),
    };
    format!(
        "Huge pages ({}) save {saved} at {}: {} in place of {}.",
        huge.mode,
        units::size(huge.size),
        clock.show(huge.ns),
        clock.show(huge.base_pages_ns)
    )
}

/// Only where the sizes measured show the turn.
fn against_copying(found: Crossover) -> Option<String> {
    let size = found
        .from_bytes
        .filter(|&size| size > found.measured_bytes.0)?;
    Some(format!(
        "For one use, registering beats copying from {} up.",
        units::size(size)
    ))
}
