//! The live regions whose registration was seen, by the kernel's address for each and by their pages.

use super::journal::Caller;
use super::threads::Request;
use crate::sys::pages::page_size;
use itertools::Itertools;
use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::rc::Rc;

pub struct Region {
    /// The region's number in the trace. Its kernel address is not used, because that is reused and must not be shown.
    pub handle: u64,
    /// The watch's number for its process.
    pub process: u64,
    pub device: Rc<str>,
    pub request: Request,
    /// The start of the call that made the region.
    pub made_ns: u64,
    /// None if no calls are stored.
    pub caller: Option<Rc<Caller>>,
    /// Whether it pins pages of the host.
    pub pins: bool,
    /// The first unmapping of its memory that its library may not have seen.
    pub unmapped: Option<Box<Unmapped>>,
    pub is_at_fault: bool,
}

pub struct Unmapped {
    pub ns: u64,
    pub range: Range<u64>,
    /// The kernel's address of the mapping.
    pub mapping: u64,
}

#[derive(Default)]
pub struct Regions {
    by_pointer: HashMap<u64, Region>,
    /// An index of the regions that pin pages. Each key is the process, the log2 of the length, the address and the kernel's pointer.
    by_address: BTreeSet<(u64, u32, u64, u64)>,
}

impl Region {
    fn key(&self, pointer: u64) -> (u64, u32, u64, u64) {
        (
            self.process,
            self.request.length.max(1).ilog2(),
            self.request.address,
            pointer,
        )
    }
}

impl Unmapped {
    /// Whether the same pages are unmapped once more. One system call reports its range again for each mapping in it.
    pub fn is_repeated_by(&self, later: &Self) -> bool {
        let is_same_call = later.range == self.range
            && later.mapping != self.mapping
            && later.ns < self.ns + 50_000_000;
        !is_same_call && self.range.start < later.range.end && later.range.start < self.range.end
    }
}

impl Regions {
    pub fn pinned_by(&self, process: u64) -> u64 {
        let own = self
            .by_address
            .range((process, 0, 0, 0)..(process + 1, 0, 0, 0));
        let requests = own.map(|(.., pointer)| self.by_pointer[pointer].request);
        requests
            .map(|it| (it.address % page_size() + it.length).next_multiple_of(page_size()))
            .sum()
    }

    pub fn add(&mut self, pointer: u64, region: Region) {
        self.take(pointer);
        if region.pins {
            self.by_address.insert(region.key(pointer));
        }
        self.by_pointer.insert(pointer, region);
    }

    pub fn take(&mut self, pointer: u64) -> Option<Region> {
        let region = self.by_pointer.remove(&pointer)?;
        self.by_address.remove(&region.key(pointer));
        Some(region)
    }

    /// Visits the regions of a process that pin part of `range`. Within each class of length, only nearby regions are looked at.
    pub fn each_over(
        &mut self,
        process: u64,
        range: &Range<u64>,
        mut visit: impl FnMut(&mut Region),
    ) {
        let next_class = |from| {
            self.by_address
                .range((process, from, 0, 0)..(process + 1, 0, 0, 0))
                .next()
                .map(|it| it.1)
        };
        for class in
            std::iter::successors(next_class(0), |class| next_class(class + 1)).collect_vec()
        {
            let lowest = range
                .start
                .saturating_sub(1 << class)
                .saturating_sub(1 << class);
            for (.., pointer) in self
                .by_address
                .range((process, class, lowest, 0)..(process, class, range.end.max(lowest), 0))
            {
                let region = self.by_pointer.get_mut(pointer);
                region
                    .filter(|it| it.request.address.saturating_add(it.request.length) > range.start)
                    .map(&mut visit);
            }
        }
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn exactly_the_overlapping_regions_are_found(all in proptest::collection::vec((0..2u64, 0..500u64, 1..300u64), 0..40), start in 0..500u64, length in 1..100u64) {
        let mut regions = Regions::default();
        for (&(process, address, length), handle) in all.iter().zip(0..) {
            let request = Request { address, length, ..Request::default() };
            regions.add(handle, Region { handle, process, device: "".into(), request, made_ns: 0, caller: None, pins: true, unmapped: None, is_at_fault: false });
        }
        regions.take(0);
        let mut found = Vec::new();
        regions.each_over(0, &(start..start + length), |region| found.push(region.handle as usize));
        found.sort();
        let overlaps = |&(process, address, own): &(u64, u64, u64)| process == 0 && address < start + length && address + own > start;
        assert_eq!(found, all.iter().positions(overlaps).filter(|&at| at > 0).collect_vec());
    }
}
