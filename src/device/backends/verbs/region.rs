//! `ibv_reg_mr`, `ibv_reg_dmabuf_mr` and `ibv_dereg_mr`.

use super::handles::{Domain, created, status};
use crate::device::backend::Calls;
use crate::device::info::Access;
use crate::memory::Extent;
use crate::model::Registration;
use crate::model::units::GIB;
use crate::sys::pages::page_size;
use ibverbs_sys::{self as ffi, ibv_access_flags as Flags};
use std::ffi::c_int;
use std::io;
use std::marker::PhantomData;
use std::os::fd::RawFd;
use std::ptr::NonNull;

unsafe extern "C" {
    fn mrbench_prefetch(mr: *mut ffi::ibv_mr, address: u64, length: u32) -> c_int;
}

/// Owns an `ibv_mr` while it is registered. Dropping it deregisters it.
pub struct MemoryRegion<'a> {
    pd: NonNull<ffi::ibv_pd>,
    buffer: Extent,
    /// The buffer, or for implicit ODP the whole address space.
    pub(super) covered: Extent,
    pub(super) flags: c_int,
    /// Present while the region is registered.
    handle: Option<NonNull<ffi::ibv_mr>>,
    domain: PhantomData<&'a Domain>,
}

impl<'a> MemoryRegion<'a> {
    pub fn new(
        domain: &'a Domain,
        buffer: Extent,
        registration: Registration,
        access: &[Access],
    ) -> Self {
        let mut flags = Flags::IBV_ACCESS_LOCAL_WRITE;
        for right in access {
            flags |= match right {
                Access::LocalWrite => Flags::IBV_ACCESS_LOCAL_WRITE,
                Access::RemoteRead => Flags::IBV_ACCESS_REMOTE_READ,
                Access::RemoteWrite => Flags::IBV_ACCESS_REMOTE_WRITE,
                Access::RemoteAtomic => Flags::IBV_ACCESS_REMOTE_ATOMIC,
                Access::RelaxedOrdering => Flags::IBV_ACCESS_RELAXED_ORDERING,
                Access::BindWindows => Flags::IBV_ACCESS_MW_BIND,
            };
        }
        if registration.is_on_demand() {
            flags |= Flags::IBV_ACCESS_ON_DEMAND;
        }
        let everything = Extent {
            address: 0,
            length: u64::MAX,
        };
        Self {
            pd: domain.pd.0,
            buffer,
            covered: if registration.has_size() {
                buffer
            } else {
                everything
            },
            flags: flags.0 as c_int,
            handle: None,
            domain: PhantomData,
        }
    }

    /// None unless the region is registered.
    pub fn local_key(&self) -> Option<u32> {
        // SAFETY: the region is registered.
        self.handle.map(|handle| unsafe { handle.as_ref() }.lkey)
    }

    /// The local key. Returns `None` unless the region is registered and covers `part`.
    pub(super) fn key_for(&self, part: Extent) -> Option<u32> {
        self.local_key().filter(|_| self.covered.contains(part))
    }

    #[inline(always)]
    pub(super) fn handle(&self) -> io::Result<*mut ffi::ibv_mr> {
        self.handle
            .map(NonNull::as_ptr)
            .ok_or_else(|| io::Error::from_raw_os_error(libc::EINVAL))
    }
}

impl Calls for MemoryRegion<'_> {
    #[inline(always)]
    fn register(&mut self) -> io::Result<()> {
        let Extent { address, length } = self.covered;
        // SAFETY: the domain is borrowed, and the kernel checks the range.
        let handle = unsafe {
            let (pd, start, length) = (self.pd.as_ptr(), address as *mut _, length as usize);
            // Optional flags need `ibv_reg_mr_iova2`. The macro in verbs.h makes the same choice.
            if self.flags & Flags::IBV_ACCESS_RELAXED_ORDERING.0 as c_int == 0 {
                ffi::ibv_reg_mr(pd, start, length, self.flags)
            } else {
                ffi::ibv_reg_mr_iova2(pd, start, length, address, self.flags as u32)
            }
        };
        self.handle = Some(created(handle)?);
        Ok(())
    }

    #[inline(always)]
    fn deregister(&mut self) -> io::Result<()> {
        // SAFETY: the region is registered. libibverbs frees the handle only if it succeeds.
        status(unsafe { ffi::ibv_dereg_mr(self.handle()?) })?;
        self.handle = None;
        Ok(())
    }

    /// Faults the buffer in for writing and waits for that. An SGE's length has only 32 bits.
    fn prefetch(&mut self) -> io::Result<()> {
        for piece in self.buffer.pieces(GIB) {
            // SAFETY: the region is registered, and the kernel checks the range against it.
            status(unsafe {
                mrbench_prefetch(self.handle()?, piece.address, piece.length as u32)
            })?;
        }
        Ok(())
    }

    fn verbs(&self) -> Option<&MemoryRegion<'_>> {
        Some(self)
    }
}

impl Drop for MemoryRegion<'_> {
    fn drop(&mut self) {
        if self.handle.is_some() {
            let _ = self.deregister();
        }
    }
}

/// Whether the device can register dma-bufs. No capability bit says so, so this tries a bad descriptor, which only such a
/// device gets far enough to refuse.
pub fn takes_dmabuf(domain: &Domain) -> bool {
    // SAFETY: the domain is alive, and with no file nothing is registered.
    let refusal = created(unsafe { ffi::ibv_reg_dmabuf_mr(domain.pd.0.as_ptr(), 0, 0, 0, -1, 0) });
    !matches!(
        refusal.map_err(|cause| cause.raw_os_error()),
        Err(Some(
            libc::EOPNOTSUPP | libc::EPROTONOSUPPORT | libc::ENOTTY
        ))
    )
}

pub struct DmabufRegion<'a> {
    region: MemoryRegion<'a>,
    file: RawFd,
    /// The dma-buf starts at a page's boundary.
    offset: u64,
}

impl<'a> DmabufRegion<'a> {
    pub fn new(region: MemoryRegion<'a>) -> Self {
        Self {
            offset: region.buffer.address % page_size(),
            region,
            file: -1,
        }
    }
}

impl Calls for DmabufRegion<'_> {
    #[inline(always)]
    fn register(&mut self) -> io::Result<()> {
        let MemoryRegion {
            pd, buffer, flags, ..
        } = self.region;
        // SAFETY: the domain is borrowed, and the kernel checks the file and the range.
        let handle = unsafe {
            ffi::ibv_reg_dmabuf_mr(
                pd.as_ptr(),
                self.offset,
                buffer.length as usize,
                buffer.address,
                self.file,
                flags,
            )
        };
        self.region.handle = Some(created(handle)?);
        Ok(())
    }

    #[inline(always)]
    fn deregister(&mut self) -> io::Result<()> {
        self.region.deregister()
    }

    fn set_dmabuf(&mut self, file: RawFd) {
        self.file = file;
    }
}
