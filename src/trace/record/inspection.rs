//! Looking at the memory of regions that registered without an error, which can still be at fault.

use crate::memory::{Extent, PageSizes, placement};
use crate::model::units::{GIB, KIB, MIB};
use crate::sys::process::Process;
use crate::sys::{nodes, pages};
use crate::trace::{Call, Inspected, Origin, RegionFault, Trace};
use itertools::Itertools;
use procfs::process::{MMPermissions, MMapPath, MemoryMap, VmFlags};
use rangemap::RangeMap;
use std::collections::HashMap;
use std::sync::Mutex;

/// Reading smaps walks a process's page tables, while one of its threads waits. All the walks for one process may cover
/// this much memory, which takes about 0.4 s.
const MOST_WALKED: u64 = 32 * GIB;
/// Each mapping counts as this much walked memory, which takes about as long to read.
const LIKE_ONE_MAPPING: u64 = MIB;

#[derive(Default)]
pub struct Inspector {
    /// The bytes walked so far, by pid.
    walked: Mutex<HashMap<u32, u64>>,
}

/// A process's mappings, when it forked or exited with regions.
pub struct Snapshot {
    /// The recorder's number for the process.
    pub process: u64,
    pub ns: u64,
    pub is_fork: bool,
    pub mappings: Mappings,
}

pub struct Mappings(RangeMap<u64, Rights>);

#[derive(Clone, PartialEq, Eq)]
struct Rights {
    is_kept_from_forks: bool,
    is_heap: bool,
}

impl Inspector {
    fn add_walked(&self, pid: u32, bytes: u64) -> Option<u64> {
        let mut all = self.walked.lock().ok()?;
        Some(
            *all.entry(pid)
                .and_modify(|it| *it += bytes)
                .or_insert(bytes),
        )
    }

    /// Reads a process's mappings. They lack smaps' details if reading those would take too long. Returns `None` once
    /// the process's allowance is used up.
    fn areas(&self, pid: u32, with_details: bool) -> Option<Vec<MemoryMap>> {
        let (process, walked) = (Process::with_id(pid), self.add_walked(pid, 0)?);
        let resident = process
            .status()
            .filter(|_| walked <= 2 * MOST_WALKED)?
            .vmrss?
            * KIB;
        let with_details = with_details && walked + resident <= MOST_WALKED;
        let areas = process
            .areas(with_details)
            .filter(|areas| !areas.is_empty())?;
        self.add_walked(
            pid,
            areas.len() as u64 * LIKE_ONE_MAPPING + if with_details { resident } else { 0 },
        )?;
        Some(areas)
    }

    /// For a call that has just succeeded: what is wrong with its region, and what its pages are.
    pub fn first_call(&self, pid: u32, origin: &Origin, call: &Call) -> Option<Inspected> {
        let areas = self.areas(pid, true)?;
        if !origin.pins() {
            let fault = RegionFault::of_writable_odp(&areas, call.address, call.size);
            return fault
                .filter(|_| origin.is_on_demand() && origin.writes())
                .map(Into::into);
        }
        let mut seen = Inspected::default();
        let range = Extent {
            address: call.address,
            length: call.size,
        };
        seen.pages = PageSizes::of(&Process::with_id(pid), &areas, range);
        if seen.pages.bytes.len() > 1 || pages::has_mid_sizes() {
            // The frames may have been read, which takes longer than smaps.
            self.add_walked(pid, 4 * call.size.min(MOST_WALKED));
        }
        seen.page_size = seen.pages.commonest();
        let is_shared = |it: &MemoryMap| {
            it.perms.contains(MMPermissions::SHARED)
                && (it.address.0..it.address.1).contains(&call.address)
        };
        let has_faulted = seen
            .page_size
            .is_some_and(|page| 2 * u64::from(call.faults) * page >= call.size);
        if has_faulted
            && call.size >= 2 * MIB
            && areas.iter().any(is_shared)
            && nodes::with_memory().len() > 1
        {
            seen.node = placement::nodes_of(pid, range)
                .into_iter()
                .exactly_one()
                .ok();
        }
        Some(seen)
    }

    /// Fork protection shows only in the details. Those are read if a region has part of a page, or if the heap has been split.
    pub fn mappings(&self, pid: u32, is_fork: bool, has_part_of_a_page: bool) -> Option<Mappings> {
        let mut areas = self.areas(pid, has_part_of_a_page)?;
        let heaps = areas
            .iter()
            .filter(|it| it.pathname == MMapPath::Heap)
            .count();
        if is_fork && !has_part_of_a_page && heaps > 1 {
            areas = self.areas(pid, true)?;
        }
        Some(Mappings::of(&areas))
    }
}

impl Mappings {
    fn of(areas: &[MemoryMap]) -> Self {
        let rights = |area: &MemoryMap| Rights {
            is_kept_from_forks: area.extension.vm_flags.contains(VmFlags::DC),
            is_heap: area.pathname == MMapPath::Heap,
        };
        Self(
            areas
                .iter()
                .map(|area| (area.address.0..area.address.1, rights(area)))
                .collect(),
        )
    }
}

impl Snapshot {
    /// `is_ever_ended` says whether the program ends the region later.
    fn fault_of(&self, trace: &Trace, call: &Call, is_ever_ended: bool) -> Option<RegionFault> {
        let (origin, page_size, mappings) =
            (trace.origin(call), trace.facts.page_size, &self.mappings);
        let pages = call.pages(page_size);
        if !origin.pins_host_pages() || pages.is_empty() {
            return None;
        }
        let is_shared_with_more = |edge: u64| {
            !edge.is_multiple_of(page_size)
                && mappings
                    .0
                    .get(&edge)
                    .is_some_and(|it| it.is_kept_from_forks)
        };
        // A library's cache ends such a region some time after its memory has gone, which is no fault.
        if !is_ever_ended && mappings.0.gaps(&pages).next().is_some() {
            Some(RegionFault::MemoryGone)
        } else if !self.is_fork {
            None
        } else if [call.address, call.address.saturating_add(call.size)]
            .into_iter()
            .any(is_shared_with_more)
        {
            Some(RegionFault::PartOfAPage)
        } else {
            let first = mappings.0.get(&pages.start)?;
            (first.is_heap && first.is_kept_from_forks).then_some(RegionFault::InTheHeap)
        }
    }

    /// Gives a note to each call whose region was alive in a snapshot, and at fault there.
    pub fn apply_all(snapshots: &[Self], trace: &mut Trace) {
        let by_process = crate::model::group_by(snapshots, |it| it.process);
        let ends = if snapshots.is_empty() {
            Vec::new()
        } else {
            trace.ends()
        };
        for (place, end) in ends.into_iter().enumerate() {
            let call = trace.calls[place];
            let origin = trace.origin(&call);
            let process = &trace.processes[origin.process];
            let may_end = end.is_some() || !trace.facts.is_whole(Some(process.pid));
            let own = by_process
                .get(&process.number)
                .filter(|_| origin.makes_a_region());
            let life = call.end_ns()..end.unwrap_or(u64::MAX);
            let mut alive = own.into_iter().flatten().filter(|it| life.contains(&it.ns));
            if let Some(fault) = alive.find_map(|it| it.fault_of(trace, &call, may_end)) {
                let Inspected { note, cause, .. } = fault.into();
                trace.calls[place].origin =
                    trace.origin_with(&call, |seen| (seen.note, seen.cause) = (note, cause));
            }
        }
    }
}
