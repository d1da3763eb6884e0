//! Holding constant what the kernel's free pages add to a count.

use super::is_counted;
use crate::memory::{Mapping, Memory, frames, layout};
use crate::model::units::MIB;
use crate::model::{Note, Result};
use crate::sys::pages::page_size;
use std::io::{self, PipeReader};

/// Above this size, the irregular pages are too few to change a count.
const LARGEST_SENSITIVE: u64 = 256 * MIB;

/// Like [`layout::touched`]. In a counted run, huge pages also get a fixed order, and the kernel's free lists a fixed state.
pub fn touched(memory: Memory, length: u64) -> Result<Mapping> {
    if !is_counted() {
        return layout::touched(memory, length);
    }
    let mut mapping = if memory.is_huge() {
        unmerged_huge_pages(memory, length)?
    } else {
        layout::touched(memory, length)?
    };
    mapping.keep_alive(room_on_the_page_lists(length));
    if (8 * MIB..=LARGEST_SENSITIVE).contains(&mapping.extent().length) {
        mapping.keep_alive(leave_lone_blocks());
    }
    Ok(mapping)
}

/// A note for a mapping in which [`touched`] could not keep the huge pages apart.
pub fn merging_state(mapping: &Mapping) -> Option<Note> {
    (is_counted() && has_merged_pages(mapping))
        .then(|| Note::State("a buffer did not get the usual physical layout".into()))
}

/// Huge pages of which none follows its neighbour in physical memory. A driver would merge two such pages.
fn unmerged_huge_pages(memory: Memory, length: u64) -> Result<Mapping> {
    // The kernel hands out a block from its low end, so the pages are faulted in backwards.
    let backwards = |mapping: &mut Mapping| {
        let pages: Vec<_> = mapping.extent().pieces(mapping.page_size()).collect();
        let mut pages = pages.into_iter().rev();
        pages.try_for_each(|page| mapping.populate(page))
    };
    let mut mapping = Mapping::touched_by(memory, length, backwards)?;
    if memory.options.is_attached && mapping.is_from_pool() && are_merged(&mapping) {
        // A pool hands out first the page that it got back last.
        drop(mapping);
        return Mapping::touched(memory, length);
    }
    for _ in 0..3 {
        if !has_merged_pages(&mapping) {
            break;
        }
        let Ok(next) = Mapping::touched_by(memory, length, backwards) else {
            break;
        };
        // Keep the rejected mapping, so that no later attempt gets its pages again.
        let wrong = std::mem::replace(&mut mapping, next);
        mapping.keep_alive(wrong);
    }
    Ok(mapping)
}

fn has_merged_pages(mapping: &Mapping) -> bool {
    mapping.page_size() > page_size()
        && !mapping.is_from_pool()
        && mapping.extent().length <= LARGEST_SENSITIVE
        && are_merged(mapping)
}

/// Whether enough huge pages follow their neighbours to move a count by 1%.
fn are_merged(mapping: &Mapping) -> bool {
    let pages = mapping.extent().length / mapping.page_size();
    frames::of(mapping.extent())
        .is_some_and(|frames| frames::segments(&frames) < pages - pages / 32)
}

/// Takes pages off the per-CPU lists, to make room for those that a call on `length` bytes frees. When the lists are full,
/// the call makes the kernel refill and drain whole batches, which triples a small registration.
fn room_on_the_page_lists(length: u64) -> Result<Mapping> {
    Mapping::touched(Memory::reference(), (4 * MIB + length / 48).min(32 * MIB))
}

/// Leaves the kernel some free blocks of 64 KiB to 1 MiB whose neighbours are in use.
///
/// A driver's page list is one block of kernel memory. If no block of that size is free, each call splits a larger one
/// and merges it again. That takes 80 instructions a level, or up to 7% of deregistering huge pages. The blocks are
/// allocated as the rings of pipes, which take 40 bytes for each page that the pipe can hold.
fn leave_lone_blocks() -> Vec<PipeReader> {
    let block = |pages: u64| {
        let (pipe, _) = io::pipe().ok()?;
        rustix::pipe::fcntl_setpipe_size(&pipe, (pages * page_size()) as usize).ok()?;
        Some(pipe)
    };
    let mut kept = Vec::new();
    for pages in [1024, 2048, 4096, 8192, 16_384] {
        let blocks: Vec<_> = (0..6).filter_map(|_| block(pages)).collect();
        kept.extend(blocks.into_iter().step_by(2));
    }
    kept
}
