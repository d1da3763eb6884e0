//! Looking at the memory of regions that registered without an error, which can still be at fault.

use crate::memory::{Extent, PageSizes, placement};
use crate::model::units::{GIB, KIB, MIB};
use crate::sys::nodes;
use crate::sys::process::Process;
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
    is_read_only: bool,
    is_kept_from_forks: bool,
    is_heap: bool,
}

impl Inspector {
    /// Reads a process's mappings. They lack smaps' details if reading those would take too long. Returns `None` once
    /// the process's allowance is used up.
    fn areas(&self, pid: u32, with_details: bool) -> Option<Vec<MemoryMap>> {
        let add = |bytes| {
            let mut all = self.walked.lock().ok()?;
            let walked = all.entry(pid).or_default();
            *walked += bytes;
            Some(*walked)
        };
        let (process, walked) = (Process::with_id(pid), add(0)?);
        let resident = process
            .status()
            .filter(|_| walked <= 2 * MOST_WALKED)?
            .vmrss?
            * KIB;
        let with_details = with_details && walked + resident <= MOST_WALKED;
        let areas = process
            .areas(with_details)
            .filter(|areas| !areas.is_empty())?;
        add(areas.len() as u64 * LIKE_ONE_MAPPING + if with_details { resident } else { 0 })?;
        Some(areas)
    }

    /// For a call that has just succeeded: what is wrong with its region, and what its pages are.
    pub fn first_call(&self, pid: u32, origin: &Origin, call: &Call) -> Option<Inspected> {
        let areas = self.areas(pid, true)?;
        let fault = Mappings::of(&areas).read_only(origin, call);
        let mut seen = fault.map(Inspected::from).unwrap_or_default();
        if !origin.pins() {
            return Some(seen);
        }
        let range = Extent {
            address: call.address,
            length: call.size,
        };
        seen.pages = PageSizes::of(&Process::with_id(pid), &areas, range);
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
            is_read_only: area.perms.contains(MMPermissions::READ)
                && !area.perms.contains(MMPermissions::WRITE),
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

    fn read_only(&self, origin: &Origin, call: &Call) -> Option<RegionFault> {
        let range = call.address
            ..call
                .address
                .checked_add(call.size)
                .filter(|_| call.size < 1 << 56)?;
        let is_at_fault = origin.is_on_demand()
            && origin.writes()
            && self
                .0
                .overlapping(range)
                .any(|(_, rights)| rights.is_read_only);
        is_at_fault.then_some(RegionFault::ReadOnlyPages)
    }
}

impl Snapshot {
    /// `is_ever_ended` says whether the program ends the region later.
    fn fault_of(&self, trace: &Trace, call: &Call, is_ever_ended: bool) -> Option<RegionFault> {
        let (origin, page_size, mappings) =
            (trace.origin(call), trace.facts.page_size, &self.mappings);
        let pages = call.pages(page_size);
        if !origin.pins_host_pages() || pages.is_empty() {
            return mappings.read_only(origin, call);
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
