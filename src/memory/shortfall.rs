//! Surviving the SIGBUS of touching a page that a file system cannot supply.
//!
//! Free space is checked before a buffer is made, but another process can take it afterwards, and
//! the touches that are timed cannot ask first. So the handler puts anonymous pages under the whole
//! mapping, the loop runs to its end, and its owner then fails the case.

use super::arena::pointer;
use super::extent::Extent;
use rustix::mm::{self, MapFlags, ProtFlags};
use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

struct Slot {
    /// 0 while the slot is free.
    address: AtomicU64,
    length: AtomicU64,
    struck: AtomicBool,
}

/// Far more than the buffers that a case has at once.
static SLOTS: [Slot; 64] = [const {
    Slot {
        address: AtomicU64::new(0),
        length: AtomicU64::new(0),
        struck: AtomicBool::new(false),
    }
}; 64];

/// Covers a mapping until it is dropped.
pub struct Watch(&'static Slot);

impl Watch {
    pub fn over(mapping: Extent) -> Option<Self> {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(install);
        let slot = SLOTS.iter().find(|slot| {
            slot.address
                .compare_exchange(0, mapping.address, SeqCst, SeqCst)
                .is_ok()
        })?;
        slot.struck.store(false, SeqCst);
        slot.length.store(mapping.length, SeqCst);
        Some(Self(slot))
    }

    pub fn shorten(&self, length: u64) {
        self.0.length.store(length, SeqCst);
    }

    /// Whether the file's pages have been replaced.
    pub fn has_struck(&self) -> bool {
        self.0.struck.load(SeqCst)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.shorten(0);
        self.0.address.store(0, SeqCst);
    }
}

fn install() {
    // SAFETY: all zeros is a valid `sigaction`, and the handler uses only atomics and system calls.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        action.sa_sigaction = on_bus_error as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO;
        libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut());
    }
}

extern "C" fn on_bus_error(_: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel has filled `info` in.
    let fault = unsafe { (*info).si_addr() }.addr() as u64;
    for slot in &SLOTS {
        let (address, length) = (slot.address.load(SeqCst), slot.length.load(SeqCst));
        if (address..address + length).contains(&fault) {
            slot.struck.store(true, SeqCst);
            let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
            let access = ProtFlags::READ | ProtFlags::WRITE;
            // SAFETY: the range is one mapping's, and stays readable and writable.
            if unsafe { mm::mmap_anonymous(pointer(address), length as usize, access, flags) }
                .is_ok()
            {
                return;
            }
        }
    }
    // SAFETY: both calls are allowed in a handler. The process now dies as it would have.
    unsafe {
        libc::signal(libc::SIGBUS, libc::SIG_DFL);
        libc::raise(libc::SIGBUS);
    }
}
