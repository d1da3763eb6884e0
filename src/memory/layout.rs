//! The fixed physical layout of base pages: within each 2 MiB, they descend.
//!
//! Pinning reads and writes the kernel's record of each page, and the CPU prefetches those records only if they are in
//! order. So pages that lie as they come make the cost depend on what the host has done since it booted. Ascending pages
//! would repeat too, but drivers merge those, which would hide the cost of each segment.
//!
//! The pages come from a donor: huge pages that have been split. The kernel hands out first the page that this CPU freed
//! last, so freeing a page of the donor chooses the next page of the buffer.

use super::kinds::Transparent;
use super::{Extent, Mapping, Memory, bytes, frames, placement};
use crate::model::units::MIB;
use crate::model::{Context, Layout, Result};
use crate::sys::cpus;
use crate::sys::pages::{self, page_size, thp_size};

/// Even the smallest buffer needs a whole huge page as its donor. With base pages of 64 KiB, that would be 512 MiB.
const LARGEST_HUGE_PAGE: u64 = 32 * MIB;
/// A split fails if something else holds the huge page at that moment, and another process can take a freed page.
const TRIES: u32 = 4;

/// Whether this host, and this process's memory policy, allow the fixed layout.
pub fn is_possible() -> bool {
    pages::thp_enabled() && thp_size() <= LARGEST_HUGE_PAGE && !placement::interleaves()
}

/// Like [`Mapping::touched`], but base pages get the fixed layout if that can be had. [`Mapping::layout`] says if they did.
pub fn touched(memory: Memory, length: u64) -> Result<Mapping> {
    Mapping::touched_by(memory, length, |mapping| {
        if !memory.takes_fixed_layout() || !mapping.has_base_pages() {
            return mapping.populate(mapping.extent());
        }
        let mut is_fixed = is_possible();
        mapping.populate_by(mapping.extent(), |mapping, part| {
            // One page has no order.
            if is_fixed && mapping.extent().length > page_size() {
                is_fixed = on_this_cpu(|| lay_out(mapping, part))?;
            }
            mapping.fault_in(part)
        })?;
        mapping.layout = Some(if is_fixed {
            Layout::Fixed
        } else {
            Layout::Natural
        });
        Ok(())
    })
}

/// Each CPU has its own list of free pages, so the thread must not move while `work` runs.
fn on_this_cpu<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    let allowed = cpus::allowed()?;
    placement::run_on(&[cpus::current()].into())?;
    let result = work();
    placement::run_on(&allowed).and(result)
}

/// Fills `part` with descending pages. If that fails, it returns false and leaves `part` without pages.
fn lay_out(mapping: &mut Mapping, part: Extent) -> Result<bool> {
    for _ in 0..TRIES {
        let Some(mut donor) = donor(part.length) else {
            continue;
        };
        let blocks = part.pieces(thp_size());
        for (block, given) in blocks.zip(donor.extent().pieces(thp_size())) {
            let from_the_end = (0..thp_size() / page_size()).rev();
            for (page, index) in block.pieces(page_size()).zip(from_the_end) {
                // One page at a time, because kernels differ in the order in which they free several.
                let given = given.part(index * page_size(), page_size());
                donor.free_part(given).tried("free a page")?;
                mapping.fault_in(page)?;
            }
        }
        // Only root can read frame numbers. For other users, the donor's two checks have to do.
        if frames::of(part).is_none_or(|frames| descend(&frames, thp_size() / page_size())) {
            return Ok(true);
        }
        mapping.free_part(part).tried("free a part of the buffer")?;
    }
    Ok(false)
}

/// At least `length` bytes of huge pages that have been split. `None` if the kernel did not give or split them all.
fn donor(length: u64) -> Option<Mapping> {
    let mut donor = Mapping::create(Box::new(Transparent), length).ok()?;
    // A split gives back the pages that hold only zeros.
    bytes::touch(donor.bytes_mut(donor.extent()));
    donor.prove().ok()?;
    donor.split_huge_pages().then_some(donor)
}

/// Whether the frames descend within each block of `block` frames. One in 64 may stray, as when an interrupt took a page.
fn descend(frames: &[u64], block: u64) -> bool {
    let pairs = frames.chunks(block as usize).flat_map(|it| it.windows(2));
    pairs.filter(|pair| pair[0] != pair[1] + 1).count() <= frames.len() / 64
}

#[test]
fn only_descending_blocks_are_the_fixed_layout() {
    let blocks = |starts: [u64; 2]| starts.into_iter().flat_map(|at| (at..at + 512).rev());
    let mut frames: Vec<_> = blocks([1024, 8192]).collect();
    assert!(descend(&frames, 512));
    frames[7] = 3;
    assert!(descend(&frames, 512) && !descend(&frames[..16], 512));
    assert!(!descend(&(1024..2048).collect::<Vec<_>>(), 512));
}
