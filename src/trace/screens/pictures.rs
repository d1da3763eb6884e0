//! A trace's report: the summary, a timeline and a flame graph.

use super::sentences;
use crate::model::{Error, Result};
use crate::render::chart::{Chart, Line, Panel, Point, Quantity, Style, Unit};
use crate::render::flame;
use crate::trace::Trace;
use crate::trace::findings::{Held, ProcessSummary, Summary};
use itertools::Itertools;
use std::cmp::Reverse;
use std::collections::BTreeMap;

const MOST_PROCESSES: usize = 8;

pub fn html(traces: &[Trace]) -> String {
    let summary = Summary::of(traces);
    let mut document = sentences::summary(traces, &summary, false);
    if !summary.sites.is_empty() {
        timeline(&summary)
            .into_iter()
            .for_each(|chart| document.chart(chart));
        let key = "Width is the cost of the calls. Each function stands on its caller. Point at one for its cost.";
        let notes = summary
            .sources
            .iter()
            .chain(&summary.caveats)
            .cloned()
            .chain([key.into()]);
        if let Some(figure) = flame::figure(
            "registration by caller",
            &stacks(traces),
            summary.clock.unit(),
            notes,
        ) {
            document.picture(figure);
        }
    }
    document.page("mrbench trace")
}

pub fn svg(traces: &[Trace]) -> Result<String> {
    let chart = timeline(&Summary::of(traces)).map(|chart| chart.svg());
    chart.ok_or_else(|| {
        Error::new("there is nothing to draw: the trace has no calls, or has lost some")
    })
}

fn timeline(summary: &Summary) -> Option<Chart> {
    let largest = summary
        .processes
        .iter()
        .filter(|it| !it.lacks_ends)
        .sorted_by_key(|it| Reverse(it.peak.pinned_bytes));
    let shown = largest.take(MOST_PROCESSES).collect_vec();
    let panel = |title: &str, y, value: fn(&Held) -> u64| Panel {
        title: title.into(),
        x: Quantity::new(
            &format!("{} since the start", summary.clock.quantity()),
            Unit::Elapsed(summary.clock),
        ),
        y,
        lines: shown
            .iter()
            .enumerate()
            .map(|(colour, process)| line(process, colour, value))
            .collect(),
    };
    let left_out = (summary.processes.len() > MOST_PROCESSES)
        .then(|| format!("The {MOST_PROCESSES} processes that pinned most are shown."));
    (!shown.is_empty() && !summary.sites.is_empty()).then(|| Chart {
        bars: Vec::new(),
        title: "what was registered, over time".into(),
        subtitles: summary
            .sources
            .iter()
            .chain(&summary.caveats)
            .cloned()
            .chain(left_out)
            .collect(),
        panels: vec![
            panel(
                "pinned memory",
                Quantity::new("pinned host memory", Unit::HeldBytes),
                |held| held.pinned_bytes,
            ),
            panel(
                "regions",
                Quantity::new("live regions", Unit::HeldCount),
                |held| held.regions,
            ),
        ],
    })
}

fn line(process: &ProcessSummary, colour: usize, value: fn(&Held) -> u64) -> Line {
    let step_ns = process.run_ns as f64 / process.timeline.len() as f64;
    let points = process
        .timeline
        .iter()
        .enumerate()
        .flat_map(|(step, held)| {
            [step, step + 1].map(|edge| Point {
                x: edge as f64 * step_ns,
                y: Some(value(held) as f64),
                band: None,
            })
        });
    Line {
        name: process.name.clone(),
        colour,
        dash: colour,
        style: Style::Stroke,
        points: points.collect(),
    }
}

/// The time of each stack, as the folded lines that a flame graph is made from.
fn stacks(traces: &[Trace]) -> Vec<String> {
    let mut costs = BTreeMap::<String, u64>::new();
    for trace in traces {
        let mut by_origin = vec![0u64; trace.origins.len()];
        for call in &trace.calls {
            by_origin[call.origin as usize] =
                by_origin[call.origin as usize].saturating_add(call.ns);
        }
        for (origin, ns) in trace.origins.iter().zip(by_origin) {
            let names = trace.stacks[origin.stack]
                .iter()
                .map(|frame| &frame.function);
            let cost = costs
                .entry(names.chain([&origin.function]).join(";"))
                .or_default();
            *cost = cost.saturating_add(ns);
        }
    }
    costs
        .into_iter()
        .map(|(stack, ns)| format!("{stack} {ns}"))
        .collect()
}
