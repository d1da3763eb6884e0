//! Giving every buffer the same physical pages, and leaving the kernel the same free ones.

use super::is_counted;
use crate::memory::{self, Mapping, Memory, frames};
use crate::model::units::MIB;
use crate::model::{Mode, Note, Result};
use crate::sys::files;
use crate::sys::pages::page_size;

use std::io::{self, PipeReader};

/// A buffer is laid out in physically contiguous runs of exactly this length.
const RUN: u64 = 2 * MIB;
/// Above this size, the irregular pages are too few to change a count.
const LARGEST_SENSITIVE: u64 = 256 * MIB;

/// A note for a mapping whose physical layout [`touched`] could not make regular.
pub fn layout_state(mapping: &Mapping) -> Option<Note> {
    (is_counted() && has_wrong_layout(mapping))
        .then(|| Note::State("a buffer did not get the usual physical layout".into()))
}

/// Like [`Mapping::touched`], but with the same physical layout every time. The kernel merges adjacent pages as it
/// registers them, so the layout can change a count by a third.
pub fn touched(memory: Memory, length: u64) -> Result<Mapping> {
    if !is_counted() {
        return Mapping::touched(memory, length);
    }
    let mut mapping = Mapping::touched_by(memory, length, populate_in_runs)?;
    for _ in 0..3 {
        if !has_wrong_layout(&mapping) {
            break;
        }
        let Ok(next) = Mapping::touched_by(memory, length, populate_in_runs) else {
            break;
        };
        // Keep the rejected mapping, so that no later attempt gets its pages again.
        let wrong = std::mem::replace(&mut mapping, next);
        mapping.keep_alive(wrong);
    }
    if (4 * RUN..=LARGEST_SENSITIVE).contains(&mapping.extent().length) {
        mapping.keep_alive(leave_lone_blocks());
    }
    Ok(mapping)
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

fn populate_in_runs(mapping: &mut Mapping) -> Result<()> {
    take_scattered_pages(mapping)?;
    // The kernel hands out a block from its low end. So if the runs are faulted in backwards, no two are physically adjacent in order.
    let runs: Vec<_> = mapping
        .extent()
        .pieces(mapping.page_size().max(RUN))
        .collect();
    runs.into_iter()
        .rev()
        .try_for_each(|run| mapping.populate(run))
}

/// Fills other mappings with the scattered free pages, so that `mapping` is cut from whole blocks.
/// This also empties the per-CPU page lists: when those are full, each page that a call allocates
/// and frees makes the kernel refill and drain a whole batch, which triples a small registration.
fn take_scattered_pages(mapping: &mut Mapping) -> Result<()> {
    let small = (Memory::reference(), scattered_bytes().min(32 * MIB) + RUN);
    let huge_length = if mapping.page_size() == page_size() {
        RUN
    } else {
        8 * RUN
    };
    let huge_mode = memory::default_huge().map(|source| Mode::pinned(source.name()));
    let huge = huge_mode
        .as_ref()
        .map(Memory::usual)
        .transpose()?
        .map(|memory| (memory, huge_length));
    for (memory, length) in [small].into_iter().chain(huge) {
        if let Ok(mut filler) = Mapping::untouched(memory, length)
            && !filler.is_from_pool()
        {
            filler.populate(filler.extent())?;
            mapping.keep_alive(filler);
        }
    }
    Ok(())
}

/// Free memory on the per-CPU lists, and in blocks smaller than a huge page.
fn scattered_bytes() -> u64 {
    let [blocks, zones] =
        ["/proc/buddyinfo", "/proc/zoneinfo"].map(|path| files::text(path).unwrap_or_default());
    let orders = blocks
        .lines()
        .flat_map(|zone| zone.split_whitespace().skip(4).take(9).enumerate());
    let in_blocks = orders.filter_map(|(order, count)| Some(count.parse::<u64>().ok()? << order));
    in_blocks
        .chain(files::numbers_after(&zones, "count:"))
        .sum::<u64>()
        * page_size()
}

/// Whether the physical layout is irregular. This is false for a large buffer, and if the page frames cannot be read.
fn has_wrong_layout(mapping: &Mapping) -> bool {
    !mapping.is_from_pool()
        && !mapping.places_its_pages()
        && mapping.extent().length <= LARGEST_SENSITIVE
        && frames::of(mapping.extent())
            .is_some_and(|frames| strays(&frames, (RUN / page_size()) as usize))
}

/// Whether runs of `run` frames are broken up, or joined to their neighbours, enough to move a count by 1%.
fn strays(frames: &[u64], run: usize) -> bool {
    let (mut breaks, mut joins) = (0, 0);
    for index in 1..frames.len() {
        let adjacent = frames[index] == frames[index - 1] + 1;
        let begins_run = index.is_multiple_of(run);
        breaks += usize::from(!begins_run && !adjacent);
        joins += usize::from(begins_run && adjacent);
    }
    let runs = frames.len().div_ceil(run);
    breaks > 2 * runs + frames.len() / 64 || joins > runs / 32
}

#[test]
fn scattered_and_joined_frames_are_both_wrong() {
    let wrong = |frames: Vec<u64>| strays(&frames, 512);
    assert!(!wrong((2000..2512).chain(1000..1512).collect()));
    assert!(wrong((1000..2024).rev().collect()));
    assert!(wrong((1000..2024).collect()));
}
