//! The registrations that a user's program made.

use crate::model::{Clock, Environment, TraceFacts};
use indexmap::IndexSet;
use std::collections::HashMap;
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
    /// What the program calls the region. No two live regions of a process share one.
    pub handle: u64,
    /// The page faults that the thread had taken before this call.
    pub thread_faults: u64,
    pub faults: u32,
    pub thread: u32,
    /// Its place in [`Trace::origins`].
    pub origin: u32,
    /// The place of the call that made the region which this call ends.
    pub ends: Option<u32>,
}

/// What many calls have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    /// These two are places in the trace's lists.
    pub process: usize,
    pub stack: usize,
    pub action: Action,
    pub function: String,
    pub device: String,
    /// The names of the flags, joined by `|`.
    pub access: String,
    /// The error's name and its diagnosis, if the call failed.
    pub failure: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    Reg,
    Dereg,
    Rereg,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Where it has no symbol, this is the library and an offset, as in `libc.so.6+0x2724a`.
    pub function: String,
    /// The file's name, without its folder.
    pub library: String,
}

#[derive(Clone, Debug, Default)]
pub struct TracedProcess {
    pub pid: u32,
    /// Empty if the trace has no record of the process.
    pub program: String,
    pub rank: Option<String>,
    /// The limit at its first call. None if no limit applied.
    pub memlock: Option<u64>,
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
        self.action != Action::Dereg && self.failure.is_none()
    }

    pub fn is_dmabuf(&self) -> bool {
        self.access.contains(Self::DMABUF)
    }

    pub fn pins(&self) -> bool {
        !self.is_dmabuf() && !self.access.contains(Self::ON_DEMAND)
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
    pub fn origin(&self, call: &Call) -> &Origin {
        &self.origins[call.origin as usize]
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

    /// How long the recording went on.
    pub fn duration_ns(&self) -> u64 {
        let last = self.calls.iter().map(Call::end_ns).max().unwrap_or(0);
        let whole = self
            .facts
            .duration_ns
            .filter(|_| self.facts.stopped.is_none());
        whole.unwrap_or(0).max(last)
    }

    /// When the call changes what is registered. A region exists from the end of the call that makes
    /// it to the start of the call that ends it. In this order, threads never confuse two handles.
    pub fn moment(&self, call: &Call) -> u64 {
        match self.origin(call).action {
            Action::Dereg => call.start_ns,
            _ => call.end_ns(),
        }
    }

    /// The places of the calls, by [`Self::moment`].
    pub fn in_order(&self) -> Vec<u32> {
        let mut places: Vec<_> = (0..self.calls.len() as u32).collect();
        places.sort_by_key(|&place| self.moment(&self.calls[place as usize]));
        places
    }

    /// Sorts the calls, and finds the region that each one ends. A call then gets from its region
    /// whatever its own arguments did not say.
    pub fn link(&mut self) {
        if !self.calls.is_sorted_by_key(|call| call.start_ns) {
            self.calls
                .sort_unstable_by_key(|call| (call.start_ns, call.ns));
        }
        // For each handle, its newest region. A file without handles can have several alike.
        let (mut live, mut older) = (HashMap::new(), HashMap::new());
        for place in self.in_order() {
            let mut call = self.calls[place as usize];
            let origin = self.origin(&call);
            let (key, succeeded) = (
                (origin.process as u32, call.handle),
                origin.failure.is_none(),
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
    }

    fn complete(&mut self, call: &mut Call, made: Call) {
        let (own, first) = (self.origin(call), self.origin(&made));
        if own.action == Action::Dereg {
            (call.address, call.size) = (made.address, made.size);
        }
        let keeps_access = own.access == Origin::SAME_ACCESS;
        if own.device.is_empty() || keeps_access {
            let whole = Origin {
                device: first.device.clone(),
                access: if keeps_access { first } else { own }.access.clone(),
                ..own.clone()
            };
            call.origin = self.origins.insert_full(whole).0 as u32;
        }
    }
}
