//! The physical pages behind a range, which only a process with CAP_SYS_ADMIN may see.

use super::extent::Extent;
use crate::sys::pages::page_size;
use crate::sys::process::Process;
use itertools::Itertools;
use std::os::unix::fs::FileExt;

const IS_PRESENT: u64 = 1 << 63;
const NUMBER: u64 = (1 << 55) - 1;

/// The frame number of each page. None if they are hidden, or if a page is not resident.
pub fn of(extent: Extent) -> Option<Vec<u64>> {
    of_process(&Process::own(), extent)
}

pub fn of_process(process: &Process, extent: Extent) -> Option<Vec<u64>> {
    let (map, first) = (process.page_map()?, extent.address / page_size());
    let (end, mut entries, mut frames) = (
        (extent.address + extent.length).div_ceil(page_size()),
        [[0; 8]; 512],
        Vec::new(),
    );
    for page in (first..end).step_by(entries.len()) {
        let entries = &mut entries[..(end - page).min(512) as usize];
        map.read_exact_at(entries.as_flattened_mut(), 8 * page)
            .ok()?;
        for entry in entries.iter().copied().map(u64::from_ne_bytes) {
            frames
                .push(Some(entry & NUMBER).filter(|&frame| frame > 0 && entry & IS_PRESENT != 0)?);
        }
    }
    Some(frames)
}

/// The physically contiguous pieces, each of which a driver can map as one.
pub fn segments(frames: &[u64]) -> u64 {
    frames.chunk_by(|a, b| a + 1 == *b).count() as u64
}

/// The indices of the pages that are physically next to the page before them, whether above or below.
pub fn adjacent(frames: &[u64]) -> impl Iterator<Item = usize> {
    let pairs = frames.iter().tuple_windows();
    pairs
        .positions(|(a, b)| a.abs_diff(*b) == 1)
        .map(|before| before + 1)
}
