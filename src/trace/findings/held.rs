//! Each process over time: how long it was registering, and how much it held.

use super::Cost;
use super::sites::Site;
use crate::trace::{Call, Change, Earlier, Memory, Trace};
use itertools::Itertools;
use serde::Serialize;
use std::collections::HashMap;

/// A timeline has the peak of each of this many equal parts of the run.
const STEPS: usize = 200;

#[derive(Default, Serialize)]
pub struct ProcessSummary {
    /// As in `app (rank 1, pid 4242)`.
    pub name: String,
    pub pid: u32,
    pub rank: Option<String>,
    pub host: Option<String>,
    pub container: Option<String>,
    pub cost: Cost,
    /// The time in which any of its threads was in a call, and that as a share of the whole run.
    pub ns: u64,
    pub run_ns: u64,
    pub share: f64,
    pub peak: Held,
    /// None if no limit applied, or if the trace does not say.
    pub memlock_bytes: Option<u64>,
    pub memlock_is_known: bool,
    /// False if some of the process's calls may be missing from the trace. What it held is then not known.
    pub is_whole: bool,
    /// Whether the process was still running at the end of the trace. The regions that it held are then no leak.
    pub is_running: bool,
    /// Whether calls were lost, so that the process may seem to hold regions that it has deregistered.
    pub lacks_ends: bool,
    /// Whether a watch saw the process die with regions still registered.
    pub has_died: bool,
    /// What the process held before the watch, and how many of those regions it deregistered. The other fields leave them out.
    pub earlier: Option<Earlier>,
    pub earlier_ended: u64,
    /// The regions that ended when their device was closed.
    pub closed_regions: u64,
    /// What was never deregistered, and the site that made most of it.
    pub left: Held,
    pub left_by: Option<Site>,
    pub timeline: Vec<Held>,
}

/// What a process has registered at one time. A page counts once for each region that pins it, as it does against memlock.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Held {
    pub regions: u64,
    /// The host's memory, and that of a GPU or a dma-buf.
    pub pinned_bytes: u64,
    pub gpu_bytes: u64,
    /// What counts against memlock. GPU memory does unless it is a dma-buf, and CUDA's calls do not.
    pub locked_bytes: u64,
}

impl Held {
    pub fn by(trace: &Trace, call: &Call) -> Self {
        let (origin, pages) = (trace.origin(call), call.pages(trace.facts.page_size));
        let bytes_if = |condition: bool| {
            if condition {
                pages.end - pages.start
            } else {
                0
            }
        };
        Self {
            regions: 1,
            pinned_bytes: bytes_if(origin.pins_host_pages()),
            gpu_bytes: bytes_if(origin.memory != Memory::Host),
            locked_bytes: bytes_if(origin.pins() && !origin.is_cuda()),
        }
    }

    /// Applies the process's next change.
    pub fn follow(&mut self, trace: &Trace, change: Change) {
        let call = |place: u32| &trace.calls[place as usize];
        if let Some(made) = change.ends.map(call) {
            *self = self.with(Self::by(trace, made), u64::saturating_sub);
        }
        if let Some(call) = change
            .call
            .map(call)
            .filter(|call| trace.origin(call).makes_a_region())
        {
            *self = self.with(Self::by(trace, call), u64::saturating_add);
        }
    }

    fn with(self, other: Self, combine: fn(u64, u64) -> u64) -> Self {
        Self {
            regions: combine(self.regions, other.regions),
            pinned_bytes: combine(self.pinned_bytes, other.pinned_bytes),
            gpu_bytes: combine(self.gpu_bytes, other.gpu_bytes),
            locked_bytes: combine(self.locked_bytes, other.locked_bytes),
        }
    }
}

/// For each process, the origin of most of the bytes that it never deregistered.
fn largest_leavers(trace: &Trace) -> HashMap<usize, usize> {
    let mut bytes = vec![0u128; trace.origins.len()];
    for (call, end) in trace.calls.iter().zip(trace.ends()) {
        if end.is_none() && trace.origin(call).makes_a_region() {
            bytes[call.origin as usize] += u128::from(call.size.max(1));
        }
    }
    let rising = (0..bytes.len())
        .filter(|&origin| bytes[origin] > 0)
        .sorted_by_key(|&origin| bytes[origin]);
    rising
        .map(|origin| (trace.origins[origin].process, origin))
        .collect()
}

impl ProcessSummary {
    /// Summarises each process of the trace, in order. `sites` has an entry for each of the trace's origins.
    pub fn all(trace: &Trace, sites: &[Site]) -> Vec<Self> {
        let run_ns = trace.duration_ns().max(1);
        let mut all = (0..trace.processes.len())
            .map(|process| Self::idle(trace, process, run_ns))
            .collect_vec();
        let steps_until =
            |ns: u64| ((ns as f64 / run_ns as f64 * STEPS as f64) as usize).min(STEPS - 1) + 1;
        let mut busy_until = vec![0; all.len()];
        for call in &trace.calls {
            let process = trace.origin(call).process;
            all[process].ns += call
                .end_ns()
                .saturating_sub(call.start_ns.max(busy_until[process]));
            busy_until[process] = call.end_ns().max(busy_until[process]);
            all[process].cost.add(trace.origin(call), call);
            all[process].earlier_ended += u64::from(trace.ends_an_unseen_region(call));
        }

        for change in trace.changes() {
            let call = &trace.calls[change.call.or(change.ends).unwrap_or(0) as usize];
            let own = &mut all[trace.origin(call).process];
            own.timeline.resize(steps_until(change.ns), own.left);
            own.closed_regions += u64::from(change.call.is_none());
            own.left.follow(trace, change);
            own.peak = own.peak.with(own.left, u64::max);
            own.timeline
                .last_mut()
                .into_iter()
                .for_each(|peak| *peak = peak.with(own.left, u64::max));
        }
        let largest = largest_leavers(trace);
        for (process, own) in all.iter_mut().enumerate() {
            own.share = own.ns as f64 / run_ns as f64;
            own.left_by = largest.get(&process).map(|&origin| sites[origin].clone());
            own.timeline.resize(
                trace.processes[process].ended_ns.map_or(STEPS, steps_until),
                own.left,
            );
            own.timeline.resize(STEPS, Held::default());
        }
        all
    }

    fn idle(trace: &Trace, process: usize, run_ns: u64) -> Self {
        let own = &trace.processes[process];
        Self {
            name: trace.process_name(process),
            pid: own.pid,
            rank: own.rank.clone().or(trace.facts.rank.clone()),
            host: trace.facts.host.clone(),
            container: own.container.clone(),
            run_ns,
            memlock_bytes: own.memlock,
            memlock_is_known: own.memlock.is_some()
                || (!own.program.is_empty() && trace.facts.watched.is_none()),
            is_whole: trace.facts.is_whole(Some(own.pid)),
            is_running: own.is_running || (trace.facts.was_cut_off() && own.ended_ns.is_none()),
            lacks_ends: trace.facts.lost_calls > 0 && !trace.facts.is_whole(Some(own.pid)),
            has_died: own.ended_ns.is_some(),
            earlier: own.earlier.filter(|it| it.regions > 0),
            ..Self::default()
        }
    }
}
