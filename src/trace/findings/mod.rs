//! What a program's registrations cost it, and what would lower that.

mod faults;
mod held;
mod pages;
mod repeats;
pub mod script;
mod sites;
mod trends;
mod unmapping;

pub use faults::Faults;
pub use held::{Held, ProcessSummary};
pub use pages::Pages;
pub use repeats::{Fate, Rails, Repeats};
pub use sites::{Owner, Site};
pub use trends::{Growth, Phase, SlowDown, Trends};
pub use unmapping::Unmapping;

use crate::analysis::caveat_of;
use crate::analysis::gate::bands::band_of;
use crate::device;
use crate::model::units::MIB;
use crate::model::{Cause, Clock, provenance};
use crate::trace::{Action, Call, Origin, Outcome, Trace};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The traces of one job, taken together. Each list has its most costly entry first.
#[derive(Serialize)]
pub struct Summary {
    pub clock: Clock,
    /// The devices, kernel and clock of the traces.
    pub sources: Vec<String>,
    pub caveats: Vec<String>,
    pub total: Cost,
    pub processes: Vec<ProcessSummary>,
    pub sites: Vec<SiteCost>,
    /// By rising size.
    pub sizes: Vec<Cost>,
    pub devices: BTreeMap<String, Cost>,
    pub repeats: Vec<Repeats>,
    pub rails: Vec<Rails>,
    #[serde(flatten)]
    pub trends: Trends,
    pub movable: Option<Movable>,
    /// The number of calls that only test for a capability. They count as neither registrations nor failures.
    pub probes: u64,
    /// `None` for a watch, which does not count page faults.
    pub faults: Option<Faults>,
    /// The time of the registrations, and of the deregistrations, in which the thread slept.
    pub slept_ns: [u64; 2],
    pub pages: Vec<Pages>,
    pub failures: Vec<Failure>,
    pub faulty_regions: Vec<Failure>,
    /// Regions in the heap that a fork left out. That is a fault only if their buffers had been freed.
    pub kept_from_forks: Vec<Failure>,
    /// The names of the signals that ended the traced commands.
    pub signals: Vec<String>,
    pub unfinished: Vec<Unfinished>,
}

/// The host had to move pages out of a movable zone or CMA, to pin them.
#[derive(Serialize)]
pub struct Movable {
    pub pinnable_bytes: u64,
    pub migrated_bytes: u64,
    pub woke_the_oom_killer: bool,
}

impl Movable {
    /// Compaction migrates pages too, so this needs much movable memory, and migration in proportion to what was pinned.
    fn of(trace: &Trace, processes: &[ProcessSummary]) -> Option<Self> {
        let facts = &trace.facts;
        let pinned = processes.iter().map(|it| it.peak.pinned_bytes).max()?;
        (facts.movable_bytes > facts.pinnable_bytes / 8
            && pinned >= 16 * MIB
            && facts.migrated_bytes >= pinned / 4)
            .then_some(Self {
                pinnable_bytes: facts.pinnable_bytes,
                migrated_bytes: facts.migrated_bytes,
                woke_the_oom_killer: facts.oom_kills > 0,
            })
    }
}

/// A call that had not returned when its process, or the trace, ended.
#[derive(Serialize)]
pub struct Unfinished {
    #[serde(flatten)]
    pub call: Failure,
    /// How long before the end of the trace it began.
    pub age_ns: u64,
}

/// The cost of some registrations, and of the deregistrations of their regions. Failed calls count too.
#[derive(Clone, Default, Serialize)]
pub struct Cost {
    pub registrations: u64,
    pub deregistrations: u64,
    pub ns: u64,
    /// The range of their sizes. Both ends are 0 if no size is known.
    pub smallest_bytes: u64,
    pub largest_bytes: u64,
    /// The deregistrations' part of `ns`.
    pub dereg_ns: u64,
}

#[derive(Serialize)]
pub struct SiteCost {
    #[serde(flatten)]
    pub site: Site,
    #[serde(flatten)]
    pub cost: Cost,
}

/// The calls of one site that failed with one error, or whose regions have one fault. The details are those of the first.
#[derive(Serialize)]
pub struct Failure {
    pub count: u64,
    pub function: String,
    pub device: String,
    pub site: Site,
    pub process: String,
    pub size_bytes: u64,
    pub note: String,
    pub cause: Option<Cause>,
    /// The function that called `ibv_fork_init`, if fork protection is to blame.
    pub fork_init_caller: Option<String>,
}

impl Cost {
    fn add(&mut self, origin: &Origin, call: &Call) {
        if origin.outcome == Outcome::Probe {
            return;
        }
        match origin.action {
            Action::Dereg => {
                self.deregistrations += 1;
                self.dereg_ns = self.dereg_ns.saturating_add(call.ns);
            }
            _ => self.registrations += 1,
        }
        self.ns = self.ns.saturating_add(call.ns);
        // A size of 0 is not known, or made the call fail.
        if call.size > 0 && (self.largest_bytes == 0 || call.size < self.smallest_bytes) {
            self.smallest_bytes = call.size;
        }
        self.largest_bytes = self.largest_bytes.max(call.size);
    }

    fn has_calls(&self) -> bool {
        self.registrations + self.deregistrations > 0
    }
}

impl Failure {
    fn of(trace: &Trace, call: &Call, sites: &[Site], count: u64) -> Self {
        let origin = trace.origin(call);
        let (cause, caller) = (
            origin.seen.cause,
            &trace.processes[origin.process].fork_init_caller,
        );
        Self {
            count,
            function: origin.function.clone(),
            device: origin.device.clone(),
            site: sites[call.origin as usize].clone(),
            process: trace.process_name(origin.process),
            size_bytes: call.size,
            note: origin.seen.note.clone(),
            cause,
            fork_init_caller: caller
                .clone()
                .filter(|_| cause.is_some_and(Cause::needs_fork_protection)),
        }
    }
}

fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or(format!("signal {signal}"), Into::into)
}

impl Summary {
    /// `traces` is not empty.
    pub fn of(traces: &[Trace]) -> Self {
        let (mut total, mut sizes) = (Cost::default(), BTreeMap::<_, Cost>::new());
        let (mut costs, mut by_device) =
            (IndexMap::<Site, Cost>::new(), BTreeMap::<&str, Cost>::new());
        let (mut repeats, mut rails) = (Vec::new(), IndexMap::new());
        let (mut failures, mut faulty_regions) = (IndexMap::new(), IndexMap::new());
        let (mut processes, mut unfinished, mut movable, mut probes) =
            (Vec::new(), Vec::new(), None, 0);
        let mut slept_ns = [0u64; 2];
        let all_sites = Site::of_origins(traces);
        for (trace, sites) in traces.iter().zip(&all_sites) {
            let places = sites.iter().map(|site| {
                let entry = costs.entry(site.clone());
                let place = entry.index();
                entry.or_default();
                place
            });
            let places = places.collect_vec();
            for call in &trace.calls {
                let origin = trace.origin(call);
                // A deregistration is part of the cost of the site that made its region.
                let made = call.ends.filter(|_| origin.action == Action::Dereg);
                let cause = made.map_or(call, |made| &trace.calls[made as usize]);
                costs[places[cause.origin as usize]].add(origin, call);
                sizes
                    .entry((call.size > 0).then(|| band_of(call.size)))
                    .or_default()
                    .add(origin, call);
                by_device
                    .entry(&origin.device)
                    .or_default()
                    .add(origin, call);
                total.add(origin, call);
                let slept = &mut slept_ns[usize::from(origin.action == Action::Dereg)];
                *slept = slept.saturating_add(call.ns * u64::from(call.has_slept));
                probes += u64::from(origin.outcome == Outcome::Probe);
            }
            add_noted(trace, sites, Outcome::Failed, &mut failures);
            add_noted(trace, sites, Outcome::Ok, &mut faulty_regions);
            let end_ns = trace.facts.duration_ns.unwrap_or(0);
            unfinished.extend(trace.unfinished.iter().map(|call| Unfinished {
                call: Failure::of(trace, call, sites, 1),
                age_ns: end_ns.saturating_sub(call.start_ns),
            }));
            let own = ProcessSummary::all(trace, sites);
            movable = movable.or(Movable::of(trace, &own));
            processes.extend(own);
            Repeats::add(trace, sites, &mut repeats);
            Rails::add(trace, sites, &mut rails);
        }
        let (kept_from_forks, faulty_regions) = faulty_regions
            .into_values()
            .partition(|it| it.cause == Some(Cause::ForkHeap));
        unfinished.sort_by_key(|call| Reverse(call.age_ns));
        processes.sort_by(|a, b| b.share.total_cmp(&a.share));
        repeats.sort_by_key(|repeats| Reverse(repeats.saved_ns));
        by_device.retain(|_, cost| cost.has_calls());
        let sites = costs.into_iter().filter(|(_, cost)| cost.has_calls());
        Self {
            clock: traces[0].clock(),
            sources: traces.iter().filter_map(source).unique().collect(),
            caveats: traces.iter().flat_map(caveats).unique().collect(),
            total,
            processes,
            sites: sites
                .map(|(site, cost)| SiteCost { site, cost })
                .sorted_by_key(|it| Reverse(it.cost.ns))
                .collect(),
            sizes: sizes.into_values().filter(Cost::has_calls).collect(),
            devices: by_device
                .into_iter()
                .map(|(name, cost)| (name.into(), cost))
                .collect(),
            repeats,
            rails: rails
                .into_values()
                .sorted_by_key(|it| Reverse(it.ns))
                .collect(),
            trends: Trends::of(traces, &all_sites),
            movable,
            probes,
            faults: traces
                .iter()
                .all(|it| it.facts.watched.is_none())
                .then(|| Faults::of(traces, &all_sites)),
            slept_ns,
            pages: Pages::all(traces, &all_sites),
            failures: failures.into_values().collect(),
            faulty_regions,
            kept_from_forks,
            signals: traces
                .iter()
                .filter_map(|trace| trace.facts.signal)
                .unique()
                .map(signal_name)
                .collect(),
            unfinished,
        }
    }

    pub fn ns_of(&self, owner: Owner) -> u64 {
        let sites = self.sites.iter().filter(|it| it.site.owner == owner);
        sites.fold(0, |sum, it| it.cost.ns.saturating_add(sum))
    }
}

fn devices(trace: &Trace) -> impl Iterator<Item = &String> {
    trace
        .origins
        .iter()
        .map(|origin| &origin.device)
        .filter(|name| !name.is_empty())
        .sorted()
        .dedup()
}

/// The trace's devices, kernel and clock. `None` if it has no calls.
pub fn source(trace: &Trace) -> Option<String> {
    (!trace.calls.is_empty()).then(|| {
        provenance(
            &devices(trace).join(" and "),
            &trace.facts.kernel,
            trace.clock(),
        )
    })
}

fn caveats(trace: &Trace) -> impl Iterator<Item = String> {
    devices(trace).filter_map(|name| {
        let recorded = || device::kind_named(trace.facts.device_kind.as_deref(), name);
        caveat_of(
            device::kind_named(None, name).or_else(recorded),
            trace.clock(),
        )
    })
}

/// What the calls of one [`Failure`] share: the site, the function, the error, and the cause or else the note.
type Alike = ((Site, String, u32), Result<Option<Cause>, String>);

/// Adds the failed calls, or the successful ones that have a note.
fn add_noted(
    trace: &Trace,
    sites: &[Site],
    outcome: Outcome,
    failures: &mut IndexMap<Alike, Failure>,
) {
    let is_noted = |it: &Origin| {
        it.outcome == outcome
            && (outcome == Outcome::Failed || (it.makes_a_region() && !it.seen.note.is_empty()))
    };
    let failed = trace
        .calls
        .iter()
        .filter(|call| is_noted(trace.origin(call)));
    let mut by_origin = IndexMap::new();
    failed.for_each(|call| by_origin.entry(call.origin).or_insert((call, 0)).1 += 1);
    for (call, count) in by_origin.into_values() {
        let (own, error) = (Failure::of(trace, call, sites, 0), trace.origin(call).error);
        // The note of a region at fault has no amounts. An older trace lacks the columns `error` and `cause`.
        let kind = if error == 0 {
            Err(own.note.clone())
        } else {
            Ok(own.cause)
        };
        let key = ((own.site.clone(), own.function.clone(), error), kind);
        // A call that failed soon after another has no diagnosis of its own, so it joins the last failure with the same error.
        let earlier = failures
            .keys()
            .rfind(|it| key.1 == Ok(None) && it.0 == key.0)
            .cloned();
        failures.entry(earlier.unwrap_or(key)).or_insert(own).count += count;
    }
}
