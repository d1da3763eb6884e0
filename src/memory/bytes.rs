//! Accesses that are made for their effect on pages and caches, which the compiler must not drop.

use crate::model::{Context, Error, Result};
use crate::sys::pages::page_size;
use rustix::io::Errno;
use rustix::mm::{Advice, madvise};
use std::sync::atomic::{Ordering, fence};

/// No larger than a cache line on any processor supported.
const LINE: usize = 64;

/// The index of one byte in each aligned block that `bytes` overlaps, the partial ones included.
fn one_per_block(bytes: &[u8], block: usize) -> impl Iterator<Item = usize> + use<> {
    let second = block - bytes.as_ptr().addr() % block;
    (0..bytes.len().min(1)).chain((second..bytes.len()).step_by(block))
}

/// Faults the pages in as a program would: by writing to each.
pub fn touch(bytes: &mut [u8]) {
    for index in one_per_block(bytes, page_size() as usize) {
        // SAFETY: the pointer comes from an exclusive reference.
        unsafe { std::ptr::write_volatile(&mut bytes[index], 1) };
    }
}

/// Has the kernel fault the pages in. `bytes` starts at a page's boundary.
pub fn populate(bytes: &mut [u8]) -> Result<()> {
    // SAFETY: the range is borrowed exclusively, and its contents do not change.
    match unsafe {
        madvise(
            bytes.as_mut_ptr().cast(),
            bytes.len(),
            Advice::LinuxPopulateWrite,
        )
    } {
        Err(Errno::INVAL) => Err(Error::unsupported("MADV_POPULATE_WRITE needs Linux 5.14")),
        other => other.tried("fault the buffer in"),
    }
}

/// Writes the bytes back to memory and drops them from every cache. False if this processor cannot.
pub fn evict(bytes: &[u8]) -> bool {
    let done = one_per_block(bytes, LINE).all(|index| flush(&bytes[index]));
    fence(Ordering::SeqCst);
    done
}

/// `memcpy` to the start of `target`.
#[inline]
pub fn copy(source: &[u8], target: &mut [u8]) {
    target[..source.len()].copy_from_slice(source);
    std::hint::black_box(target);
}

#[cfg(target_arch = "x86_64")]
fn flush(byte: &u8) -> bool {
    // SAFETY: the byte is mapped, and flushing changes no contents.
    unsafe { std::arch::x86_64::_mm_clflush(byte) };
    true
}

#[cfg(target_arch = "aarch64")]
fn flush(byte: &u8) -> bool {
    // SAFETY: the byte is mapped, and cleaning a line changes no contents.
    unsafe { std::arch::asm!("dc civac, {0}", in(reg) byte, options(nostack)) };
    true
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn flush(_byte: &u8) -> bool {
    false
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn every_block_is_reached_once(start in 0..200usize, length in 0..300usize) {
        let bytes = &[0; 500][start..start + length];
        let block_of = |index: usize| (bytes.as_ptr().addr() + index) / 64;
        let mut all: Vec<_> = (0..length).map(block_of).collect();
        all.dedup();
        assert_eq!(one_per_block(bytes, 64).map(block_of).collect::<Vec<_>>(), all);
    }
}
