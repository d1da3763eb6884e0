//! From one process of a trace to the steps that `replay` makes.

use crate::memory::{self, Reach};
use crate::model::units::MIB;
use crate::model::{Error, Mode, Registration, Result};
use crate::sys::pages::{page_size, thp_size};
use crate::trace::{Action, Call, Memory, Outcome, Trace};
use crate::workload::kinds::replay::{Script, Step};

use itertools::Itertools;
use rangemap::RangeSet;
use std::collections::HashMap;

/// More calls than this would take too long to hand to each measuring process.
const MOST_CALLS: usize = 1_000_000;

pub struct Replay<'a> {
    pub script: Script,
    pub trace: &'a Trace,
    pub process: String,
    /// Whether the trace has all of the process's calls.
    pub is_recorded_whole: bool,
    /// What the calls in the script took when they were traced.
    pub traced_ns: u64,
    /// Every size has been divided by this.
    pub scale: u64,
    /// Calls that failed, that register no ordinary memory, or that end a region which is not in the script.
    pub unusable: usize,
    /// The number of calls that were dropped from the end, because their buffers did not fit in memory.
    pub cut: usize,
    /// Of the unusable calls, those on GPU memory or a dma-buf.
    pub on_gpu: usize,
    /// The mode that matches most of the program's registered bytes, and the share of those bytes. `None` if that is not known.
    pub likeness: Option<(Mode, f64)>,
    pub threads: usize,
}

/// Returns `None` if the trace does not have the page size of most of the registered bytes.
fn likeness(trace: &Trace, calls: &[u32]) -> Option<(Mode, f64)> {
    let page_sizes = trace.page_sizes();
    let made = calls
        .iter()
        .map(|&at| &trace.calls[at as usize])
        .filter(|call| trace.origin(call).makes_a_region());
    let huge = |size| {
        let private = memory::ALL
            .iter()
            .copied()
            .filter(|it| it.reach() == Reach::Private);
        let mut all = memory::default_huge().into_iter().chain(private);
        let alike = all.find(|it| it.is_huge() && it.page_size() == size);
        Some(Mode::pinned(alike.or_else(memory::default_huge)?.name()))
    };
    let mode = |&(is_on_demand, page_size): &(bool, Option<u64>)| match page_size {
        _ if is_on_demand => Some(Mode::implied(Registration::Odp)),
        Some(size) if size > trace.facts.page_size => huge(size),
        _ => page_size.map(|_| Mode::REFERENCE),
    };
    let kind = |call: &Call| {
        let is_on_demand = trace.origin(call).is_on_demand();
        (
            is_on_demand,
            page_sizes[call.origin as usize].filter(|_| !is_on_demand),
        )
    };
    let bytes = made
        .map(|call| (kind(call), call.size as f64))
        .into_grouping_map()
        .sum();
    let (commonest, most) = bytes
        .iter()
        .max_by(|a, b| a.1.total_cmp(b.1).then(a.0.cmp(b.0)))?;
    Some((mode(commonest)?, most / bytes.values().sum::<f64>()))
}

impl<'a> Replay<'a> {
    /// Makes the script for process `pid` or, without one, for the process that spent longest in its calls. The
    /// script's buffer may take `room` bytes.
    pub fn of(traces: &'a [Trace], pid: Option<u32>, room: u64) -> Result<Self> {
        let mut times = HashMap::<_, u64>::new();
        for (place, trace) in traces.iter().enumerate() {
            for call in &trace.calls {
                let time = times
                    .entry((place, trace.origin(call).process))
                    .or_default();
                *time = time.saturating_add(call.ns);
            }
        }
        let is_wanted = |&(place, process): &(usize, usize)| {
            pid.is_none_or(|pid| traces[place].processes[process].pid == pid)
        };
        let chosen = times
            .into_iter()
            .filter(|(key, _)| is_wanted(key))
            .max_by_key(|&(key, ns)| (ns, key));
        let ((place, process), _) = chosen.ok_or_else(|| {
            Error::new("the trace has no such calls to replay")
                .hint("mrbench trace DIR --format json lists its processes")
        })?;
        let trace = &traces[place];
        let own = trace
            .changes()
            .filter_map(|change| change.call)
            .filter(|&at| {
                let origin = trace.origin(&trace.calls[at as usize]);
                origin.process == process && origin.outcome != Outcome::Probe
            });
        let (mut calls, unusable): (Vec<_>, Vec<_>) =
            own.partition(|&at| is_usable(trace, &trace.calls[at as usize]));
        let usable = calls.len();
        calls.truncate(MOST_CALLS);
        let mut scale = 1;
        let layout = loop {
            let layout = Layout::of(trace, &calls, scale);
            if layout.bytes <= room || calls.is_empty() {
                break layout;
            } else if layout.bytes > layout.islands.len() as u64 * page_size() && scale < 1 << 48 {
                scale *= 2;
            } else {
                calls.truncate(calls.len() / 2);
                scale = 1;
            }
        };
        if calls.is_empty() {
            return Err(Error::new("none of the traced calls can be replayed")
                .hint("they failed, or registered GPU memory, a dma-buf or the whole address space, or need a larger --fit"));
        }
        Ok(Self {
            script: Script {
                bytes: layout.bytes,
                steps: layout.steps(trace, &calls),
            },
            trace,
            process: trace.process_name(process),
            is_recorded_whole: trace.facts.is_whole(Some(trace.processes[process].pid))
                && !trace.facts.was_cut_off(),
            traced_ns: calls.iter().fold(0, |sum, &at| {
                trace.calls[at as usize].ns.saturating_add(sum)
            }),
            scale,
            on_gpu: unusable
                .iter()
                .filter(|&&at| trace.origin(&trace.calls[at as usize]).memory != Memory::Host)
                .count(),
            unusable: unusable.len(),
            likeness: likeness(trace, &calls),
            threads: calls
                .iter()
                .map(|&at| trace.calls[at as usize].thread)
                .unique()
                .count(),
            cut: usable - calls.len(),
        })
    }
}

fn is_usable(trace: &Trace, call: &Call) -> bool {
    let origin = trace.origin(call);
    match origin.action {
        Action::Dereg => call
            .ends
            .is_some_and(|made| is_usable(trace, &trace.calls[made as usize])),
        _ => {
            origin.makes_a_region()
                && origin.memory == Memory::Host
                && (1..1 << 48).contains(&call.size)
                && call.address < 1 << 62
        }
    }
}

/// An island is a stretch of pages that the program registered. The islands lie side by side in
/// one buffer, so ranges overlap there exactly as they did in the program.
struct Layout {
    /// Where each began in the program, and where it begins in the buffer.
    islands: Vec<(u64, u64)>,
    bytes: u64,
    scale: u64,
}

impl Layout {
    fn of(trace: &Trace, calls: &[u32], scale: u64) -> Self {
        let ranges: RangeSet<u64> = calls
            .iter()
            .map(|&at| trace.calls[at as usize].pages(page_size()))
            .collect();
        let mut bytes = 0u64;
        let islands = ranges.iter().map(|island| {
            let start = bytes;
            bytes += (island.end - island.start)
                .div_ceil(scale)
                .next_multiple_of(page_size());
            (island.start, start)
        });
        let islands = islands.collect();
        // The size is shown in every result, so it should be easy to read.
        let step = if bytes > 4 * MIB { MIB } else { 1 };
        Self {
            islands,
            bytes: bytes.next_multiple_of(step),
            scale,
        }
    }

    fn steps(&self, trace: &Trace, calls: &[u32]) -> Vec<Step> {
        let (mut steps, mut places) = (Vec::new(), HashMap::new());
        let mut closings = trace.closings.iter().peekable();
        for &at in calls {
            let call = &trace.calls[at as usize];
            let closed = closings.peeking_take_while(|(ns, _)| *ns <= call.start_ns);
            steps.extend(
                closed
                    .filter_map(|(_, made)| places.remove(made))
                    .map(Step::Close),
            );
            steps.extend(
                call.ends
                    .and_then(|made| places.remove(&made))
                    .map(Step::Dereg),
            );
            if trace.origin(call).action != Action::Dereg {
                let (first, start) = self.islands[self
                    .islands
                    .partition_point(|&(first, _)| first <= call.address)
                    - 1];
                let length = (call.size / self.scale).max(1);
                places.insert(at, steps.len());
                steps.push(Step::Reg(
                    start + (call.address - first) / self.scale,
                    length,
                    cold_bytes(call) / self.scale,
                ));
            }
        }
        steps
    }
}

/// Estimates how many bytes of the call's range were not yet resident. One fault can bring in a whole huge page, while
/// the two ends of such a range are in base pages. In a small range, a few stray faults would look the same.
fn cold_bytes(call: &Call) -> u64 {
    let (faults, huge_pages) = (u64::from(call.faults), call.size / thp_size());
    let at_the_ends = 2 * thp_size() / page_size();
    let were_huge = huge_pages >= 8 && (huge_pages..=huge_pages + at_the_ends).contains(&faults);
    if were_huge {
        call.size
    } else {
        call.size.min(faults * page_size())
    }
}
