//! How much of the registrations' time went on page faults.

use super::{Owner, Site};
use crate::model::units::MIB;
use crate::trace::{Call, Trace};
use itertools::Itertools;
use serde::Serialize;
use std::collections::HashMap;

/// The page faults in registrations. A call's time includes its faults, so their own time is known only within bounds.
#[derive(Default, Serialize)]
pub struct Faults {
    pub count: u64,
    /// The number of registrations that took a page fault.
    pub calls: u64,
    /// Left out of the other figures: the faults of a few small registrations, which are probably on libibverbs's own memory.
    pub stray: u64,
    /// The lower bound: how much longer the faulting calls took than similar calls without faults. It is 0 if there are no such calls.
    pub least_ns: u64,
    /// The upper bound: the whole time of the faulting calls.
    pub most_ns: u64,
    /// The part of `most_ns` in which a large buffer of the program's was faulted in by base pages.
    pub in_base_pages_ns: u64,
}

/// The sums over registrations without faults, whose sizes lie between two powers of 2.
#[derive(Default)]
struct Warm {
    count: f64,
    ns: f64,
    bytes: f64,
}

impl Warm {
    /// The most that a call of `size` can take without faults. A larger call is at most proportionally slower, and a smaller call is no slower.
    fn most_for(&self, size: u64) -> f64 {
        (self.ns / self.count).max(self.ns / self.bytes * size as f64)
    }
}

impl Faults {
    pub fn of(traces: &[Trace], sites: &[Vec<Site>]) -> Self {
        let mut found = Self::default();
        for (trace, sites) in traces.iter().zip(sites) {
            let pinning = |call: &&Call| {
                let origin = trace.origin(call);
                origin.makes_a_region() && origin.pins_host_pages() && call.size > 0
            };
            let calls = || {
                trace
                    .calls
                    .iter()
                    .filter(pinning)
                    .map(|call| (&trace.origin(call).device, call))
            };
            let mut warm = HashMap::<_, Warm>::new();
            // A few faults, such as those on the library's own code, hardly add to a large call.
            let is_warm =
                |call: &Call| 16 * u64::from(call.faults) <= call.size / trace.facts.page_size;
            for (device, call) in calls().filter(|(_, call)| is_warm(call)) {
                let sums = warm.entry((device, call.size.ilog2())).or_default();
                sums.count += 1.0;
                sums.ns += call.ns as f64;
                sums.bytes += call.size as f64;
            }
            let is_small = |call: &Call| call.size < 16 * trace.facts.page_size;
            let small = calls()
                .filter(|(_, call)| is_small(call))
                .counts_by(|(_, call)| call.faults > 0);
            let are_stray = small.get(&true) <= small.get(&false).max(Some(&3));
            for (device, call) in calls().filter(|(_, call)| call.faults > 0) {
                if are_stray && is_small(call) {
                    found.stray += u64::from(call.faults);
                    continue;
                }
                let of_device = warm.iter().filter(|((own, _), _)| *own == device);
                let without = of_device
                    .map(|(_, sums)| sums.most_for(call.size))
                    .fold(f64::MAX, f64::min);
                found.count += u64::from(call.faults);
                found.calls += 1;
                found.least_ns = found
                    .least_ns
                    .saturating_add(call.ns.saturating_sub(without as u64));
                found.most_ns = found.most_ns.saturating_add(call.ns);
                if call.size >= 4 * MIB
                    && 2 * u64::from(call.faults) >= call.size / trace.facts.page_size
                    && sites[call.origin as usize].owner == Owner::Program
                    && trace.origin(call).seen.node.is_none()
                {
                    found.in_base_pages_ns = found.in_base_pages_ns.saturating_add(call.ns);
                }
            }
        }
        found
    }
}
