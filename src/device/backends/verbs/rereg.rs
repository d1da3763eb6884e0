//! `ibv_rereg_mr`.

use super::region::MemoryRegion;
use crate::memory::Extent;
use crate::model::{Context, Error, Op, Result};
use crate::sys::stopwatch::Stopwatch;
use ibverbs_sys as ffi;
use libloading::os::unix::Library;
use std::ffi::{c_int, c_void};
use std::io;
use std::ptr::null_mut;

type Rereg = unsafe extern "C" fn(*mut ffi::ibv_mr, c_int, *mut c_void, u64, usize, c_int) -> c_int;

const CHANGE_RANGE: c_int = 1;
const CHANGE_ACCESS: c_int = 1 << 2;

/// After either of these calls, the region may only be deregistered or changed again.
impl MemoryRegion<'_> {
    /// Times turning remote reads on, or off if the region has them.
    pub fn change_access(&self, stopwatch: &Stopwatch, op: &Op) -> Result<u64> {
        let access = self.flags ^ ffi::ibv_access_flags::IBV_ACCESS_REMOTE_READ.0 as c_int;
        self.change(
            stopwatch,
            op,
            CHANGE_ACCESS,
            Extent {
                address: 0,
                length: 0,
            },
            access,
        )
    }

    /// Times moving the region to another range.
    pub fn change_range(&self, stopwatch: &Stopwatch, op: &Op, range: Extent) -> Result<u64> {
        self.change(stopwatch, op, CHANGE_RANGE, range, 0)
    }

    fn change(
        &self,
        stopwatch: &Stopwatch,
        op: &Op,
        what: c_int,
        range: Extent,
        access: c_int,
    ) -> Result<u64> {
        let mr = self
            .handle()
            .tried("re-register a region that is not registered")?;
        // SAFETY: the type is that of verbs.h, and libibverbs is never unloaded.
        let found = unsafe { Library::this().get::<Rereg>(b"ibv_rereg_mr") };
        let rereg =
            *found.map_err(|_| Error::unsupported("this libibverbs has no ibv_rereg_mr"))?;
        // SAFETY: the region is registered, and the kernel checks the range.
        let (code, ns) = stopwatch.time(op, || unsafe {
            rereg(
                mr,
                what,
                null_mut(),
                range.address,
                range.length as usize,
                access,
            )
        });
        // It returns a code of its own, from -1 to -5, and leaves the cause in errno.
        let cause = io::Error::last_os_error();
        match (code, cause.raw_os_error()) {
            (0, _) => Ok(ns),
            (_, Some(errno)) if super::NOT_IMPLEMENTED.contains(&errno) => {
                Err(Error::unsupported("this device has no ibv_rereg_mr")
                    .hint("mlx5, mlx4, irdma and hns have it"))
            }
            _ => {
                Err(Error::os("re-register the region", &cause)
                    .after(format_args!("with code {code}")))
            }
        }
    }
}
