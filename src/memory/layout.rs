//! A repeatable physical layout, for the counted clock.
//!
//! The kernel merges physically adjacent pages as it registers them, so the same call counts up to
//! a third more or less depending on which free pages the buffer happened to get. Native runs
//! average over that in their rounds. A counted run has one round, so it fixes the layout instead.

use super::backing::Source;
use super::{Mapping, page_size};
use crate::error::Result;
use crate::host::files;
use crate::units::MIB;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicBool, Ordering};

/// The buffer is physically contiguous for this long, and no longer.
const RUN: u64 = 2 * MIB;

static FIXED: AtomicBool = AtomicBool::new(false);

/// Applies to every buffer that this process touches from now on.
pub fn fix_layout() {
    FIXED.store(true, Ordering::Relaxed);
}

/// Makes the whole mapping resident. Returns mappings that must live as long as it does.
pub(super) fn populate(mapping: &Mapping, source: Source) -> Result<Vec<Mapping>> {
    let whole = mapping.whole();
    if !FIXED.load(Ordering::Relaxed) {
        return mapping.populate(whole).map(|()| Vec::new());
    }
    // Sponges soak up the scattered free pages, so that the buffer is cut from whole blocks. They
    // also empty the per-CPU page lists: when those are full, each page that a call allocates and
    // frees makes the kernel refill and drain a whole batch, which triples a small registration.
    let mut sponges = Vec::new();
    let huge = if source == Source::Base { RUN } else { 8 * RUN };
    for (source, length) in [
        (Source::Base, scattered_bytes().min(32 * MIB) + RUN),
        (Source::Transparent, huge),
    ] {
        if let Ok(sponge) = Mapping::create(source, length) {
            sponge.populate(sponge.whole())?;
            sponges.push(sponge);
        }
    }
    // A block is handed out from its low end, so taken backwards no run follows on from its neighbour.
    let runs: Vec<_> = whole.pieces(source.page().max(RUN)).collect();
    runs.into_iter()
        .rev()
        .try_for_each(|run| mapping.populate(run))?;
    Ok(sponges)
}

/// Whether the frame numbers show that a layout which was to be fixed is not. Large buffers are let
/// be: stray pages are too few to move their counts. So are those whose frames cannot be read.
pub(super) fn is_wrong(mapping: &Mapping) -> bool {
    let whole = mapping.whole();
    if !FIXED.load(Ordering::Relaxed) || mapping.pool_page().is_some() || whole.length() > 256 * MIB
    {
        return false;
    }
    let mut entries = vec![0; (whole.length() / page_size() * 8) as usize];
    let start = whole.address() as u64 / page_size() * 8;
    let read =
        File::open("/proc/self/pagemap").and_then(|file| file.read_exact_at(&mut entries, start));
    let frames: Vec<_> = entries
        .as_chunks()
        .0
        .iter()
        .map(|&entry| u64::from_ne_bytes(entry) & ((1 << 55) - 1))
        .collect();
    read.is_ok() && !frames.contains(&0) && strays(&frames, (RUN / page_size()) as usize)
}

/// Whether runs of `run` frames are broken up, or joined to their neighbours, enough to move a count by 1%.
fn strays(frames: &[u64], run: usize) -> bool {
    let count = |boundary: bool, adjacent: bool| {
        let pairs = frames.windows(2).zip(1..);
        pairs
            .filter(|(pair, next)| {
                (next % run == 0) == boundary && (pair[1] == pair[0] + 1) == adjacent
            })
            .count()
    };
    let runs = frames.len().div_ceil(run);
    count(false, false) > 2 * runs + frames.len() / 64 || count(true, true) > runs / 32
}

/// Free memory on the per-CPU lists, and in blocks smaller than a huge page.
fn scattered_bytes() -> u64 {
    let [blocks, zones] =
        ["/proc/buddyinfo", "/proc/zoneinfo"].map(|path| files::text(path).unwrap_or_default());
    let orders = blocks
        .lines()
        .flat_map(|zone| zone.split_whitespace().skip(4).take(9).enumerate());
    let in_blocks = orders.filter_map(|(order, count)| Some(count.parse::<u64>().ok()? << order));
    let on_lists = zones
        .lines()
        .filter_map(|line| files::field_in(line.trim(), "count")?.parse::<u64>().ok());
    in_blocks.chain(on_lists).sum::<u64>() * page_size()
}

#[test]
fn scattered_and_joined_frames_are_both_wrong() {
    let wrong = |frames: Vec<u64>| strays(&frames, 512);
    assert!(!wrong((2000..2512).chain(1000..1512).collect()));
    assert!(wrong((1000..2024).rev().collect()));
    assert!(wrong((1000..2024).collect()));
}
