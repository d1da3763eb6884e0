//! io_uring's fixed buffers: the same long-term pinning as `ibv_reg_mr`, with no NIC step.

use super::Extent;
use super::info::{Info, Odp};
use crate::error::{Error, Result};
use crate::host::{diagnose, limits};
use crate::results::DeviceKind;
use crate::units::GIB;
use io_uring::IoUring;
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
    libc::iovec { iov_base: extent.address() as *mut _, iov_len: extent.length() as usize }
}

/// One `IORING_REGISTER_BUFFERS`. A ring holds one such set at a time.
pub struct SetCall<'a> {
    ring: &'a IoUring,
    buffers: Vec<libc::iovec>,
}

impl<'a> SetCall<'a> {
    pub fn new(ring: &'a IoUring, extent: Extent<'a>) -> Self {
        Self { ring, buffers: extent.pieces(MAX_BUFFER).map(iovec).collect() }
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
