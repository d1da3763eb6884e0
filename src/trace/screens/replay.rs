//! How a replay compares with the program that it imitates.

use crate::model::{Clock, Mode, Op, Run};
use crate::render::phrases::percent;
use crate::trace::findings::script::Replay;
use crate::trace::findings::{Pages, Site};
use itertools::Itertools;

/// A replay that differs from the trace by more than this ratio needs explaining.
const LARGE_GAP: f64 = 1.5;

/// What must be kept of a trace, which may be too large to stay in memory during its replay.
pub struct Original {
    pub likeness: Option<(Mode, f64)>,
    ns: f64,
    clock: Clock,
    kernel: String,
    devices: Vec<String>,
    /// How the replay differs from the program, on any device.
    differences: Vec<String>,
    /// What the largest region that is not simply in base pages is made of.
    pages: Option<String>,
}

impl Original {
    pub fn of(replay: &Replay, is_touched: bool) -> Self {
        let scaled = (replay.scale > 1).then(|| "the replay's sizes are smaller".into());
        let touched = is_touched.then(|| "--touched leaves the page faults out".into());
        let mixed = replay.likeness.as_ref().filter(|(_, share)| *share < 0.9);
        let mixed =
            mixed.map(|_| "the program used several kinds of memory, and a replay uses one".into());
        let threads = (replay.threads > 1).then(|| {
            format!(
                "the program's calls came from {} threads, which can wait for each other",
                replay.threads
            )
        });
        let traces = std::slice::from_ref(replay.trace);
        Self {
            pages: super::findings::pages(&Pages::all(traces, &Site::of_origins(traces))).next(),
            likeness: replay.likeness.clone(),
            ns: replay.traced_ns as f64,
            clock: replay.trace.clock(),
            kernel: replay.trace.facts.kernel.clone(),
            devices: replay
                .trace
                .origins
                .iter()
                .map(|it| it.device.clone())
                .unique()
                .collect(),
            differences: [scaled, touched, mixed, threads]
                .into_iter()
                .flatten()
                .collect(),
        }
    }

    pub fn sentences(&self, runs: &[Run]) -> Vec<String> {
        let Some((mode, share)) = &self.likeness else {
            return vec!["The trace does not say which pages the program had. It may have had huge pages already.".into()];
        };
        let pages = match mode {
            _ if *mode == Mode::REFERENCE => "were in regions that are mostly base pages",
            _ if mode.registration.is_on_demand() => "were registered on demand",
            _ => "were in regions that are mostly huge pages already",
        };
        let like = format!(
            "The mode that matches the program is {mode}: {}% of its registered bytes {pages}.",
            percent(*share)
        );
        let against = runs.iter().filter_map(|run| {
            let total = run
                .rows
                .iter()
                .find(|row| row.cell.op == Op::TOTAL && row.cell.mode == *mode)?;
            self.gap(run, total.typical()?, mode)
        });
        [like]
            .into_iter()
            .chain(self.pages.clone())
            .chain(against)
            .collect()
    }

    fn gap(&self, run: &Run, ns: f64, mode: &Mode) -> Option<String> {
        let is_close = (1.0 / LARGE_GAP..LARGE_GAP).contains(&(ns / self.ns));
        if is_close && run.clock() == self.clock {
            return None;
        }
        let of_run = [
            (run.clock() != self.clock, "the trace has another clock"),
            (
                self.devices != [run.device()],
                "the trace was not made on this device alone",
            ),
            (
                run.kernel() != self.kernel,
                "the trace was made on another kernel",
            ),
        ];
        let of_run = of_run
            .into_iter()
            .filter_map(|(differs, cause)| differs.then_some(cause));
        let always = "a replay repeats its calls on warm caches and gives the median, while the program made each call once, beside its other work";
        Some(format!(
            "On {}, {mode} took {}, and the program's own calls {}. Possible causes: {}.",
            run.device(),
            run.clock().show(ns),
            self.clock.show(self.ns),
            of_run
                .chain(self.differences.iter().map(String::as_str))
                .chain([always])
                .join("; ")
        ))
    }
}
