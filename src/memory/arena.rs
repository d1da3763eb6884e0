//! The part of the address space in which buffers are put.

use crate::model::units::MIB;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::io;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicU64, Ordering};

pub fn pointer(address: u64) -> *mut std::ffi::c_void {
    with_exposed_provenance_mut(address as usize)
}

/// Finds a free, aligned range with a gap on each side, so that it merges with no other mapping
/// and smaps describes it alone. The search starts far below where the kernel puts `malloc`'s
/// mappings, so that none of them takes the range while it is unmapped.
pub fn vacant_address(length: u64, page_size: u64) -> io::Result<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    const ARENA: u64 = 1 << 44;
    let gap = page_size.max(2 * MIB);
    let padded = length + 2 * gap;
    let hint = ARENA + NEXT.fetch_add(padded.next_multiple_of(2 * MIB), Ordering::Relaxed) % ARENA;
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: without MAP_FIXED no mapping is replaced, and the new one is never referred to.
    let start = unsafe {
        let start = mm::mmap_anonymous(pointer(hint), padded as usize, ProtFlags::empty(), flags)?;
        mm::munmap(start, padded as usize)?;
        start.addr() as u64
    };
    Ok((start + 1).next_multiple_of(gap))
}
