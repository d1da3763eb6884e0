//! Registrations of pages that the process had registered before, which a cache would have saved.

use super::sites::Site;
use crate::trace::{Action, Trace};
use rangemap::RangeMap;
use serde::Serialize;
use std::collections::HashMap;

/// Those of one call site.
#[derive(Serialize)]
pub struct Repeats {
    pub site: Site,
    pub count: u64,
    /// How many were of memory that had probably been freed and mapped again. No cache keeps that.
    pub remapped: u64,
    /// Their time, with that of their deregistrations.
    pub saved_ns: u64,
    pub largest_bytes: u64,
}

impl Repeats {
    /// `sites` has an entry for each of the trace's origins.
    pub fn add(trace: &Trace, sites: &[Site], all: &mut Vec<Self>) {
        let page_size = trace.facts.page_size;
        // For each range, the thread that last registered it, and that thread's page faults by then.
        let mut seen = HashMap::<_, RangeMap<u64, (u32, u64)>>::new();
        let (mut places, mut is_repeat) = (HashMap::new(), vec![false; trace.calls.len()]);
        for (at, call) in trace.calls.iter().enumerate() {
            let (origin, pages) = (trace.origin(call), call.pages(page_size));
            if let Some(made) = call
                .ends
                .filter(|&made| origin.action == Action::Dereg && is_repeat[made as usize])
            {
                let own: &mut Self = &mut all[places[&trace.calls[made as usize].origin]];
                own.saved_ns = own.saved_ns.saturating_add(call.ns);
            }
            if origin.action != Action::Reg
                || origin.failure.is_some()
                || origin.is_dmabuf()
                || pages.is_empty()
            {
                continue;
            }
            let ranges = seen
                .entry((origin.process, &origin.device, &origin.access))
                .or_default();
            let faults = call.thread_faults.saturating_add(call.faults.into());
            if let Some(&(thread, earlier_faults)) = ranges.get(&pages.start)
                && ranges.gaps(&pages).next().is_none()
            {
                is_repeat[at] = true;
                let place = *places
                    .entry(call.origin)
                    .or_insert_with(|| Self::place_of(&sites[call.origin as usize], all));
                // Fresh memory must be faulted in, before the call or within it.
                let half = ((pages.end - pages.start) / page_size / 2).max(4);
                let own = &mut all[place];
                own.count += 1;
                own.remapped += u64::from(
                    thread == call.thread && faults.saturating_sub(earlier_faults) >= half,
                );
                own.saved_ns = own.saved_ns.saturating_add(call.ns);
                own.largest_bytes = own.largest_bytes.max(call.size);
            }
            ranges.insert(pages, (call.thread, faults));
        }
    }

    fn place_of(site: &Site, all: &mut Vec<Self>) -> usize {
        all.iter()
            .position(|own| own.site == *site)
            .unwrap_or_else(|| {
                all.push(Self {
                    site: site.clone(),
                    count: 0,
                    remapped: 0,
                    saved_ns: 0,
                    largest_bytes: 0,
                });
                all.len() - 1
            })
    }

    pub fn is_mostly_remapped(&self) -> bool {
        2 * self.remapped > self.count
    }
}
