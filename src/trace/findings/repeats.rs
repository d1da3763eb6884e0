//! Registrations of pages that the process had registered before: in the same domain, or on another device.

use super::sites::Site;
use crate::model::units::MIB;
use crate::trace::{Action, Call, Trace};
use indexmap::IndexMap;
use rangemap::RangeMap;
use serde::Serialize;
use std::collections::{BTreeSet, HashMap};

/// One call site's registrations of pages that the process had registered before, on the same device and with the same flags.
/// The protection domain was the same, or had been closed since.
#[derive(Default, Serialize)]
pub struct Repeats {
    pub site: Site,
    pub count: u64,
    /// How many of the calls faulted at least half of their pages in again. That memory had been freed, so no cache could have kept it.
    pub remapped: u64,
    /// How many of the calls came after the earlier region's domain or device had been closed.
    pub reopened: u64,
    /// Whether the buffers begin where glibc's malloc puts those that it maps one by one.
    pub is_from_malloc: bool,
    pub memory: Fate,
    /// Their time, with that of their deregistrations.
    pub saved_ns: u64,
    pub largest_bytes: u64,
    #[serde(skip)]
    faults: Faults,
}

/// Page faults, as evidence of whether the memory was replaced between the repeats.
#[derive(Default)]
struct Faults {
    /// The fewest page faults with which the program could have replaced the memory of all repeats.
    needed: f64,
    /// The faults that the registering threads took between the repeats, counted up to `needed`.
    seen: f64,
    /// The part of `needed` that the trace cannot check, as when another thread made the repeat.
    hidden: f64,
}

/// What happened to most of the memory between two registrations. Fresh memory must be faulted in, so too few page
/// faults show that the memory stayed mapped. Many faults prove that it was freed only if the call itself took them.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    Stayed,
    Freed,
    MaybeFreed,
    #[default]
    Unknown,
}

/// The page faults that one thread took while one site repeated itself.
#[derive(Default)]
struct Span {
    first: Option<u64>,
    last: u64,
    /// The sum, over the repeats, of the faults since that range was last registered. Each term is capped at the range's pages.
    by_repeat: f64,
}

impl Repeats {
    /// `sites` has an entry for each of the trace's origins.
    pub fn add(trace: &Trace, sites: &[Site], all: &mut Vec<Self>) {
        let (base_page, page_sizes) = (trace.facts.page_size, trace.page_sizes());
        // For each range, the thread that last registered it, that thread's page faults by then, and the domain.
        let mut seen = HashMap::<_, RangeMap<u64, (u32, u64, u32)>>::new();
        // A new domain takes the place of a closed one. These are each domain's place, and the latest domain in each place.
        let (mut heirs, mut latest) = (HashMap::new(), HashMap::<_, Vec<u32>>::new());
        let (mut places, mut is_repeat) = (HashMap::new(), vec![false; trace.calls.len()]);
        let mut spans = HashMap::<_, Span>::new();
        for (at, call) in trace.calls.iter().enumerate() {
            let (origin, pages) = (trace.origin(call), call.pages(base_page));
            if let Some(made) = call
                .ends
                .filter(|&made| origin.action == Action::Dereg && is_repeat[made as usize])
            {
                let own: &mut Self = &mut all[places[&trace.calls[made as usize].origin]];
                own.saved_ns = own.saved_ns.saturating_add(call.ns);
            }
            let is_usable =
                origin.action == Action::Reg && origin.makes_a_region() && !origin.is_dmabuf();
            if !is_usable || pages.is_empty() || !origin.seen.note.is_empty() {
                continue;
            }
            let heir = *heirs
                .entry((origin.process, call.domain, &origin.device))
                .or_insert_with(|| {
                    let all = latest.entry((origin.process, &origin.device)).or_default();
                    let is_closed = |it: &u32| {
                        trace
                            .closed_domains
                            .get(it)
                            .is_some_and(|&ns| ns <= call.start_ns)
                    };
                    let place = all.iter().position(is_closed).unwrap_or(all.len());
                    all.splice(place..all.len().min(place + 1), [call.domain]);
                    place
                });
            let key = (origin.process, heir, &origin.device, &origin.access);
            let ranges = seen.entry(key).or_default();
            let faults = call.thread_faults.saturating_add(call.faults.into());
            if let Some(&(thread, earlier_faults, domain)) = ranges.get(&pages.start)
                && ranges.gaps(&pages).next().is_none()
            {
                is_repeat[at] = true;
                let place = *places
                    .entry(call.origin)
                    .or_insert_with(|| Self::place_of(&sites[call.origin as usize], all));
                let (own, bytes) = (&mut all[place], pages.end - pages.start);
                let page_size = page_sizes[call.origin as usize];
                let needed = bytes as f64 / page_size.unwrap_or(2 * MIB) as f64;
                own.count += 1;
                own.reopened += u64::from(domain != call.domain);
                own.is_from_malloc |= call.address % base_page == 16;
                own.remapped += u64::from(
                    2 * u64::from(call.faults) >= bytes.div_ceil(page_size.unwrap_or(base_page)),
                );
                own.saved_ns = own.saved_ns.saturating_add(call.ns);
                own.largest_bytes = own.largest_bytes.max(call.size);
                own.faults.needed += needed;
                // GPU memory takes no page faults, and another thread's are not comparable.
                if thread == call.thread && origin.pins_host_pages() && call.thread_faults > 0 {
                    let span = spans.entry((place, origin.process, thread)).or_default();
                    span.first = Some(
                        span.first
                            .map_or(earlier_faults, |first| first.min(earlier_faults)),
                    );
                    span.last = faults;
                    span.by_repeat += needed.min(faults.saturating_sub(earlier_faults) as f64);
                } else {
                    own.faults.hidden += needed;
                }
            }
            ranges.insert(pages, (call.thread, faults, call.domain));
        }
        for ((place, ..), span) in spans {
            let in_all = span.last.saturating_sub(span.first.unwrap_or(0));
            all[place].faults.seen += span.by_repeat.min(in_all as f64);
        }
        for own in all {
            let Faults {
                needed,
                seen,
                hidden,
            } = own.faults;
            // One call may take a stray fault, on the library's own memory.
            own.memory = if 2 * own.remapped > own.count.max(2) {
                Fate::Freed
            } else if 4.0 * (seen + hidden) < needed {
                Fate::Stayed
            } else if seen > hidden {
                Fate::MaybeFreed
            } else {
                Fate::Unknown
            };
        }
    }

    fn place_of(site: &Site, all: &mut Vec<Self>) -> usize {
        let place = all.iter().position(|own| own.site == *site);
        place.unwrap_or_else(|| {
            all.push(Self {
                site: site.clone(),
                ..Self::default()
            });
            all.len() - 1
        })
    }
}

/// One call site's registrations of a range that was registered on another device at the time.
#[derive(Default, Serialize)]
pub struct Rails {
    pub site: Site,
    pub count: u64,
    pub devices: BTreeSet<String>,
    /// Their time, with that of their deregistrations.
    pub ns: u64,
}

impl Rails {
    pub fn add(trace: &Trace, sites: &[Site], all: &mut IndexMap<Site, Self>) {
        if super::devices(trace).count() < 2 {
            return;
        }
        let key = |call: &Call| (trace.origin(call).process, call.address, call.size);
        // For each range, the first of its live regions.
        let (mut first, mut is_extra) = (HashMap::new(), vec![false; trace.calls.len()]);
        for change in trace.changes() {
            let ns = change.call.map_or(0, |call| trace.calls[call as usize].ns);
            if let Some(made) = change.ends {
                let call = &trace.calls[made as usize];
                if is_extra[made as usize] {
                    let own = &mut all[&sites[call.origin as usize]];
                    own.ns = own.ns.saturating_add(ns);
                } else if first.get(&key(call)) == Some(&made) {
                    first.remove(&key(call));
                }
            }
            let Some(place) = change.call else { continue };
            let call = &trace.calls[place as usize];
            let origin = trace.origin(call);
            if !origin.makes_a_region() || origin.is_cuda() {
                continue;
            }
            let other =
                trace.origin(&trace.calls[*first.entry(key(call)).or_insert(place) as usize]);
            if other.device != origin.device {
                is_extra[place as usize] = true;
                let site = &sites[call.origin as usize];
                let own = all.entry(site.clone()).or_insert_with(|| Self {
                    site: site.clone(),
                    ..Self::default()
                });
                own.count += 1;
                own.ns = own.ns.saturating_add(ns);
                own.devices
                    .extend([other.device.clone(), origin.device.clone()]);
            }
        }
    }
}
