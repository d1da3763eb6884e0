//! Copying memory that is not in the processor's caches.

use super::Extent;

/// No larger than a cache line on any processor supported.
const LINE: usize = 64;

impl Extent<'_> {
    /// Writes the range back to memory and drops it from every cache. False if this processor cannot.
    pub fn evict(self) -> bool {
        let mut lines = (self.address() / LINE
            ..(self.address() + self.length() as usize).div_ceil(LINE))
            .map(|line| line * LINE);
        let done = lines.all(flush);
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        done
    }

    /// `memcpy` to the start of `target`, which is part of another mapping.
    #[inline]
    pub fn copy_to(self, target: Extent) {
        let target = target.part(0, self.length());
        // SAFETY: the borrowed mappings cover both ranges, and no Rust reference points into them.
        unsafe {
            std::ptr::copy(
                self.address() as *const u8,
                target.address() as *mut u8,
                self.length() as usize,
            )
        };
        std::hint::black_box(target.address() as *const u8);
    }
}

#[cfg(target_arch = "x86_64")]
fn flush(address: usize) -> bool {
    // SAFETY: the caller's extent is mapped, and flushing changes no contents.
    unsafe { std::arch::x86_64::_mm_clflush(address as *const u8) };
    true
}

#[cfg(target_arch = "aarch64")]
fn flush(address: usize) -> bool {
    // SAFETY: the caller's extent is mapped, and cleaning a line changes no contents.
    unsafe { std::arch::asm!("dc civac, {0}", in(reg) address, options(nostack)) };
    true
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
fn flush(_address: usize) -> bool {
    false
}
