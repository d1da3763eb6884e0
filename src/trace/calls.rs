//! The registrations that a user's program made.

use crate::model::{Clock, Environment};
use crate::trace::facts::TraceFacts;
use crate::trace::{Frame, Inspected};
use indexmap::IndexSet;
use itertools::Itertools;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::path::PathBuf;

/// One traced command on one host, with all of its processes.
#[derive(Default)]
pub struct Trace {
    pub path: PathBuf,
    pub environment: Environment,
    pub facts: TraceFacts,
    /// In order of their start.
    pub calls: Vec<Call>,
    /// The calls that had not returned when their process, or the trace, ended. They have no time.
    pub unfinished: Vec<Call>,
    /// When each protection domain was freed, or its device closed. That ends the regions that it still has.
    pub closed_domains: BTreeMap<u32, u64>,
    /// The regions that ended with their domain, sorted. Each is the time, and the index of the call that made the region.
    pub closings: Vec<(u64, u32)>,
    pub origins: IndexSet<Origin>,
    /// Each stack has its outermost frame first.
    pub stacks: IndexSet<Vec<Frame>>,
    pub processes: Vec<TracedProcess>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Call {
    /// Since the trace began.
    pub start_ns: u64,
    pub ns: u64,
    pub address: u64,
    pub size: u64,
    /// The program's handle for the region. No two live regions of a process share one.
    pub handle: u64,
    /// The page faults that the thread had taken before this call.
    pub thread_faults: u64,
    pub faults: u32,
    pub has_slept: bool,
    pub thread: u32,
    /// The trace's number for the protection domain. 0 if there is none, or it is not known.
    pub domain: u32,
    /// An index into [`Trace::origins`].
    pub origin: u32,
    /// The index of the call that made the region which this call ends.
    pub ends: Option<u32>,
}

/// A moment at which a call is made, a region ends, or both.
#[derive(Clone, Copy)]
pub struct Change {
    pub ns: u64,
    /// The index of the call. `None` if a region ends because its device is closed.
    pub call: Option<u32>,
    /// The index of the call that made the region which ends.
    pub ends: Option<u32>,
}

/// The fields that many calls share, stored once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Origin {
    /// An index into [`Trace::processes`], as `stack` is into [`Trace::stacks`].
    pub process: usize,
    pub stack: usize,
    pub action: Action,
    pub function: String,
    pub device: String,
    /// The names of the flags, joined by `|`.
    pub access: String,
    pub memory: Memory,
    pub outcome: Outcome,
    /// The errno, or CUDA's error code. 0 if the call did not fail, or the trace does not say.
    pub error: u32,
    pub seen: Inspected,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Outcome {
    #[default]
    Ok,
    Failed,
    /// A library's test for a capability, which is meant to fail.
    Probe,
    Unfinished,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Memory {
    #[default]
    Host,
    /// A peer-memory driver pinned the range.
    Gpu,
    /// A dma-buf. The call does not say which device exported it.
    Dmabuf,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Action {
    #[default]
    Reg,
    Dereg,
    Rereg,
}

#[derive(Clone, Debug, Default)]
pub struct TracedProcess {
    pub pid: u32,
    /// Empty if the trace has no record of the process.
    pub program: String,
    pub rank: Option<String>,
    /// The memlock limit at the process's first call. `None` if no limit applied.
    pub memlock: Option<u64>,
    /// Whether it was still running when the trace ended.
    pub is_running: bool,
    /// The function that turned fork protection on.
    pub fork_init_caller: Option<String>,
    /// What the process held before a watch. `None` if it started during the watch, or if the trace is not a watch.
    pub earlier: Option<Earlier>,
    pub container: Option<String>,
    /// When the process died and so ended its remaining regions. Only a watch sees that.
    pub ended_ns: Option<u64>,
    /// The recorder's number for the process. It is 0 in a trace that is read from CSV.
    pub number: u64,
}

/// What a process held when the watch began, according to the kernel.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct Earlier {
    pub regions: u64,
    pub bytes: u64,
    /// What counted against its memlock limit.
    pub pinned_bytes: u64,
}

impl Outcome {
    pub const ALL: [Self; 4] = [Self::Ok, Self::Failed, Self::Probe, Self::Unfinished];

    pub fn name(self) -> &'static str {
        ["ok", "failed", "probe", "unfinished"][self as usize]
    }
}

impl Memory {
    pub fn name(self) -> &'static str {
        const GPU_LABEL: &str = "gpu";
        ["host", GPU_LABEL, Origin::DMABUF][self as usize]
    }

    /// Parses the columns `memory` and `access`. Older traces have no `memory` column.
    pub fn of(name: &str, access: &str) -> Self {
        let name = if access.contains(Origin::DMABUF) {
            Origin::DMABUF
        } else {
            name
        };
        let mut others = [Self::Gpu, Self::Dmabuf].into_iter();
        others
            .find(|own| name.eq_ignore_ascii_case(own.name()))
            .unwrap_or_default()
    }
}

impl Action {
    const IMPLIED_REREG: &str = "rereg";
    pub const ALL: [Self; 3] = [Self::Reg, Self::Dereg, Self::Rereg];

    pub fn name(self) -> &'static str {
        match self {
            Self::Reg => "reg",
            Self::Dereg => "dereg",
            Self::Rereg => Self::IMPLIED_REREG,
        }
    }
}

impl Origin {
    pub const ON_DEMAND: &str = "on-demand";
    pub const DMABUF: &str = "dma-buf";
    /// The access of a re-registration that keeps the region's rights.
    pub const SAME_ACCESS: &str = "unchanged";

    pub fn makes_a_region(&self) -> bool {
        self.action != Action::Dereg && self.outcome == Outcome::Ok
    }

    pub fn is_cuda(&self) -> bool {
        self.function.starts_with("cu")
    }

    pub fn is_on_demand(&self) -> bool {
        self.access.contains(Self::ON_DEMAND)
    }

    pub fn writes(&self) -> bool {
        self.access.contains("-write")
    }

    /// Whether it pins pages of the host.
    pub fn pins_host_pages(&self) -> bool {
        self.pins() && self.memory == Memory::Host
    }

    pub fn is_dmabuf(&self) -> bool {
        self.memory == Memory::Dmabuf
    }

    pub fn pins(&self) -> bool {
        !self.is_dmabuf() && !self.is_on_demand()
    }
}

impl TracedProcess {
    pub fn held_earlier(&self) -> bool {
        self.earlier.is_some_and(|it| it.regions > 0)
    }
}

impl Call {
    pub fn end_ns(&self) -> u64 {
        self.start_ns.saturating_add(self.ns)
    }

    /// Its range, widened to whole pages.
    pub fn pages(&self, page_size: u64) -> Range<u64> {
        let end = self
            .address
            .saturating_add(self.size)
            .checked_next_multiple_of(page_size);
        self.address / page_size * page_size..end.unwrap_or(u64::MAX)
    }
}

impl Trace {
    #[inline]
    pub fn origin(&self, call: &Call) -> &Origin {
        &self.origins[call.origin as usize]
    }

    /// Returns the index of an origin that is like the call's, but for what `change` does.
    pub fn origin_with(&mut self, call: &Call, change: impl FnOnce(&mut Inspected)) -> u32 {
        let mut origin = self.origin(call).clone();
        change(&mut origin.seen);
        self.origins.insert_full(origin).0 as u32
    }

    pub fn clock(&self) -> Clock {
        self.facts.clock
    }

    /// As in `app (rank 1, pid 4242)`.
    pub fn process_name(&self, process: usize) -> String {
        let (own, facts) = (&self.processes[process], &self.facts);
        let rank = own
            .rank
            .as_ref()
            .or(facts.rank.as_ref())
            .map(|rank| format!("rank {rank}, "));
        let host = facts
            .rank
            .as_ref()
            .and(facts.host.as_ref())
            .map(|host| format!(" on {host}"));
        let program = if own.program.is_empty() {
            "The program"
        } else {
            &own.program
        };
        format!(
            "{program} ({}pid {}{})",
            rank.unwrap_or_default(),
            own.pid,
            host.unwrap_or_default()
        )
    }

    /// Whether it is the deregistration of a region that was made before the watch, or by a call that was lost.
    pub fn ends_an_unseen_region(&self, call: &Call) -> bool {
        self.facts.watched.is_some()
            && call.handle == 0
            && self.origin(call).action == Action::Dereg
    }

    /// How long the recording went on.
    pub fn duration_ns(&self) -> u64 {
        let last = self.calls.iter().map(Call::end_ns).max().unwrap_or(0);
        let whole = self
            .facts
            .duration_ns
            .filter(|_| self.facts.stopped.is_none());
        whole.unwrap_or(0).max(last)
    }

    /// The time at which the call changes what is registered. A region exists from the end of the call that makes it to
    /// the start of the call that ends it. In this order, a handle that another thread reuses is never confused with
    /// the earlier region.
    fn moment(&self, call: &Call) -> u64 {
        match self.origin(call).action {
            Action::Dereg => call.start_ns,
            _ => call.end_ns(),
        }
    }

    /// The indexes of the calls, sorted by [`Self::moment`].
    fn in_order(&self) -> Vec<u32> {
        let mut places: Vec<_> = (0..self.calls.len() as u32).collect();
        places.sort_by_key(|&place| self.moment(&self.calls[place as usize]));
        places
    }

    /// Every call and every end of a region, in order.
    pub fn changes(&self) -> impl Iterator<Item = Change> {
        let of_calls = self.in_order().into_iter().map(|place| {
            let call = &self.calls[place as usize];
            Change {
                ns: self.moment(call),
                call: Some(place),
                ends: call.ends,
            }
        });
        let of_closings = self.closings.iter().map(|&(ns, made)| Change {
            ns,
            call: None,
            ends: Some(made),
        });
        of_calls.merge_by(of_closings, |call, closing| call.ns <= closing.ns)
    }

    /// For each call, when the region that it made ended.
    pub fn ends(&self) -> Vec<Option<u64>> {
        let mut ends = vec![None; self.calls.len()];
        let of_calls = self
            .calls
            .iter()
            .filter_map(|call| Some((self.moment(call), call.ends?)));
        for (ns, made) in of_calls.chain(self.closings.iter().copied()) {
            ends[made as usize] = Some(ns);
        }
        ends
    }

    /// For each origin, the largest pages that an inspected call with its stack had.
    pub fn page_sizes(&self) -> Vec<Option<u64>> {
        let mut by_stack = vec![None; self.stacks.len()];
        for origin in &self.origins {
            by_stack[origin.stack] = origin.seen.page_size.max(by_stack[origin.stack]);
        }
        self.origins
            .iter()
            .map(|origin| by_stack[origin.stack])
            .collect()
    }

    /// Sorts the calls, and finds the region that each one ends. A deregistration then gets its address and size from that region.
    pub fn link(&mut self) {
        if !self.calls.is_sorted_by_key(|call| call.start_ns) {
            self.calls
                .sort_unstable_by_key(|call| (call.start_ns, call.ns));
        }
        // The newest region of each handle. In a file without handles, several regions can have the same key.
        let (mut live, mut older) = (HashMap::new(), HashMap::new());
        for place in self.in_order() {
            let mut call = self.calls[place as usize];
            let origin = self.origin(&call);
            let (key, succeeded) = (
                (origin.process as u32, call.handle),
                origin.outcome == Outcome::Ok,
            );
            let (action, makes_a_region) = (origin.action, origin.makes_a_region());
            if let Some(&made) = live.get(&key).filter(|_| action != Action::Reg) {
                self.complete(&mut call, self.calls[made as usize]);
                if succeeded {
                    call.ends = Some(made);
                    match older.remove(&made) {
                        Some(other) => live.insert(key, other),
                        None => live.remove(&key),
                    };
                }
            }
            if makes_a_region && let Some(other) = live.insert(key, place) {
                older.insert(place, other);
            }
            self.calls[place as usize] = call;
        }
        let left = live.into_values().chain(older.into_values());
        let closed = left.filter_map(|made| {
            let call = &self.calls[made as usize];
            Some((
                call.end_ns().max(*self.closed_domains.get(&call.domain)?),
                made,
            ))
        });
        self.closings = closed.sorted().collect();
    }

    fn complete(&mut self, call: &mut Call, made: Call) {
        let (own, first) = (self.origin(call), self.origin(&made));
        if own.action == Action::Dereg {
            (call.address, call.size, call.domain) = (made.address, made.size, made.domain);
        }
        let keeps_access = own.access == Origin::SAME_ACCESS;
        if own.device.is_empty() || keeps_access || own.memory != first.memory {
            let whole = Origin {
                memory: first.memory,
                device: first.device.clone(),
                access: if keeps_access { first } else { own }.access.clone(),
                ..own.clone()
            };
            call.origin = self.origins.insert_full(whole).0 as u32;
        }
    }
}
