//! io_uring's fixed buffers: the same long-term pinning as `ibv_reg_mr`, with no NIC step.

use super::Extent;
use super::info::{Info, Odp};
use crate::error::{Context, Error, Result};
use crate::host::{diagnose, limits};
use crate::results::DeviceKind;
use crate::units::GIB;
use io_uring::IoUring;
use std::cell::{Cell, OnceCell};
use std::io;
use std::mem::ManuallyDrop;

pub const NAME: &str = "io_uring";
/// The largest buffer that most kernels take.
pub const MAX_BUFFER: u64 = GIB;

pub fn info() -> Info {
    Info {
        name: NAME.into(),
        kind: DeviceKind::IoUring,
        driver: None,
        firmware: None,
        max_mr_size: None,
        max_mr: None,
        odp: Odp::default(),
    }
}

pub fn ring() -> Result<IoUring> {
    IoUring::new(1).map_err(|cause| {
        let error = Error::os("set up io_uring", &cause);
        match cause.raw_os_error() {
            Some(libc::ENOMEM) => error
                .hint(format!("a ring counts against memlock, which is {}", limits::memlock_text()))
                .hint(limits::MEMLOCK_FIX),
            _ => error
                .hint("a container's seccomp profile or the sysctl kernel.io_uring_disabled may block it")
                .hint(diagnose::GET_VERBS),
        }
    })
}

fn iovec(extent: Extent) -> libc::iovec {
    libc::iovec {
        iov_base: extent.address() as *mut _,
        iov_len: extent.length() as usize,
    }
}

/// One `IORING_REGISTER_BUFFERS`. A ring holds one such set at a time.
pub struct SetCall<'a> {
    ring: &'a IoUring,
    buffers: Vec<libc::iovec>,
}

impl<'a> SetCall<'a> {
    pub fn new(ring: &'a IoUring, extent: Extent<'a>) -> Self {
        Self {
            ring,
            buffers: extent.pieces(MAX_BUFFER).map(iovec).collect(),
        }
    }

    #[inline(always)]
    pub fn register(&self) -> io::Result<Set<'a>> {
        // SAFETY: the buffers stay mapped for 'a, and no I/O is ever submitted on them.
        unsafe { self.ring.submitter().register_buffers(&self.buffers) }.map(|()| Set(self.ring))
    }
}

pub struct Set<'a>(&'a IoUring);

impl Set<'_> {
    #[inline(always)]
    pub fn deregister(self) -> io::Result<()> {
        ManuallyDrop::new(self).0.submitter().unregister_buffers()
    }
}

impl Drop for Set<'_> {
    fn drop(&mut self) {
        let _ = self.0.submitter().unregister_buffers();
    }
}

const SLOTS_PER_RING: usize = 1 << 14;
const MOST_RINGS: usize = 256;

/// Rings with empty tables, for holding many buffers at once. A slot is given out only once.
pub struct Slots {
    rings: Vec<OnceCell<IoUring>>,
    used: Cell<usize>,
}

impl Slots {
    pub fn new() -> Self {
        Self {
            rings: (0..MOST_RINGS).map(|_| OnceCell::new()).collect(),
            used: Cell::new(0),
        }
    }

    pub fn reserve<'a>(&'a self, extent: Extent<'a>) -> Result<SlotCall<'a>> {
        let used = self.used.get();
        let cell = self
            .rings
            .get(used / SLOTS_PER_RING)
            .ok_or_else(|| Error::new(format!("mrbench holds at most {used} io_uring buffers")))?;
        let ring = match cell.get() {
            Some(ring) => ring,
            None => {
                let new = ring()?;
                new.submitter()
                    .register_buffers_sparse(SLOTS_PER_RING as u32)
                    .tried("make an io_uring buffer table, which takes Linux 5.19")?;
                cell.get_or_init(|| new)
            }
        };
        self.used.set(used + 1);
        Ok(SlotCall {
            ring,
            index: (used % SLOTS_PER_RING) as u32,
            buffer: iovec(extent),
        })
    }
}

/// One `IORING_REGISTER_BUFFERS_UPDATE`.
pub struct SlotCall<'a> {
    ring: &'a IoUring,
    index: u32,
    buffer: libc::iovec,
}

#[inline(always)]
fn update(ring: &IoUring, index: u32, buffer: libc::iovec) -> io::Result<()> {
    // SAFETY: the buffer is empty or stays mapped while it is registered, and no I/O is submitted on it.
    unsafe {
        ring.submitter()
            .register_buffers_update(index, &[buffer], None)
    }
}

const EMPTY: libc::iovec = libc::iovec {
    iov_base: std::ptr::null_mut(),
    iov_len: 0,
};

impl<'a> SlotCall<'a> {
    #[inline(always)]
    pub fn register(&self) -> io::Result<Slot<'a>> {
        update(self.ring, self.index, self.buffer).map(|()| Slot(self.ring, self.index))
    }
}

pub struct Slot<'a>(&'a IoUring, u32);

impl Slot<'_> {
    #[inline(always)]
    pub fn deregister(self) -> io::Result<()> {
        let slot = ManuallyDrop::new(self);
        update(slot.0, slot.1, EMPTY)
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let _ = update(self.0, self.1, EMPTY);
    }
}
