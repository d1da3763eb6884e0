//! A sweep's result in two or three sentences.

use super::phrases::percent;
use crate::analysis::cost::summary::{CostSummary, HugePages};
use crate::model::units::{self, GIB};
use crate::model::{Clock, NaturalFactor};
use itertools::Itertools;

pub fn sentences(summary: &CostSummary, clock: Clock) -> Option<String> {
    let copying = summary.beats_copying_from_bytes.map(|size| {
        format!(
            "For one use, registering beats copying from {} up.",
            units::size(size)
        )
    });
    let huge = summary.huge_pages.as_ref().map(|huge| saving(huge, clock));
    let text = [cost(summary, clock), huge, copying]
        .into_iter()
        .flatten()
        .join(" ");
    (!text.is_empty()).then_some(text)
}

pub fn natural(NaturalFactor { size_bytes, factor }: NaturalFactor) -> String {
    format!(
        "Pages as they come (natural) take {factor:.2} times as long as plain at {}.",
        units::size(size_bytes)
    )
}

fn cost(summary: &CostSummary, clock: Clock) -> Option<String> {
    let fixed = summary
        .fixed_ns
        .map(|ns| format!("{} for each call", clock.show(ns)));
    let rate = summary.ns_per_gib.map(|ns| match summary.largest_bytes {
        GIB.. => format!("{} per GiB", clock.show(ns)),
        size => format!(
            "{} per GiB, estimated from {}",
            clock.show(ns),
            units::size(size)
        ),
    });
    let parts = fixed.into_iter().chain(rate).join(", plus ");
    (!parts.is_empty()).then(|| format!("Registering {} memory costs about {parts}.", summary.mode))
}

fn saving(huge: &HugePages, clock: Clock) -> String {
    let (saved, joint) = match 1.0 - huge.ns / huge.base_pages_ns {
        ..0.05 => ("little or nothing".into(), "against"),
        0.995.. => ("over 99%".into(), "in place of"),
        share => (format!("{}%", percent(share)), "in place of"),
    };
    format!(
        "Huge pages ({}) save {saved} at {}: {} {joint} {}.",
        huge.mode,
        units::size(huge.size_bytes),
        clock.show(huge.ns),
        clock.show(huge.base_pages_ns)
    )
}
