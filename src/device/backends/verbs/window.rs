//! Memory windows: a key to a part of a region, which can be granted and taken back without pinning.

use super::completions::{Awaited, SEND};
use super::handles::{Domain, created, status};
use super::posting::{ReceiveBuffer, Segment};
use super::queue_pair::QueuePair;
use super::region::MemoryRegion;
use crate::device::backend::Device;
use crate::memory::pattern::Arriving;
use crate::model::{Cause, Context, Error, Op, Result};
use crate::sys::stopwatch::Stopwatch;
use ibverbs_sys as ffi;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;

unsafe extern "C" {
    fn mrbench_alloc_mw(pd: *mut ffi::ibv_pd, kind: c_int) -> *mut ffi::ibv_mw;
    fn mrbench_dealloc_mw(mw: *mut ffi::ibv_mw) -> c_int;
    fn mrbench_bind_mw(
        qp: *mut ffi::ibv_qp,
        id: u64,
        mw: *mut ffi::ibv_mw,
        mr: *mut ffi::ibv_mr,
        address: u64,
        length: u64,
    ) -> c_int;
    fn mrbench_invalidate_mw(
        qp: *mut ffi::ibv_qp,
        id: u64,
        mw: *mut ffi::ibv_mw,
        mr: *mut ffi::ibv_mr,
    ) -> c_int;
    fn mrbench_post_write(
        qp: *mut ffi::ibv_qp,
        id: u64,
        data: *mut ffi::ibv_sge,
        address: u64,
        key: u32,
    ) -> c_int;
}

#[derive(Clone, Copy)]
pub enum WindowType {
    One = 1,
    Two = 2,
}

/// A window onto all of one region. Dropping it frees it.
pub struct Window<'a> {
    mw: NonNull<ffi::ibv_mw>,
    region: &'a MemoryRegion<'a>,
    /// The key of its last binding.
    key: u32,
    domain: PhantomData<&'a Domain>,
}

impl<'a> Window<'a> {
    pub fn allocate(
        device: &'a dyn Device,
        region: &'a MemoryRegion,
        kind: WindowType,
        stopwatch: &Stopwatch,
        op: &Op,
    ) -> Result<(Self, u64)> {
        let pd = Domain::of(device)?.pd.0.as_ptr();
        let (mw, ns) = stopwatch.time(op, || {
            // SAFETY: the domain is borrowed.
            created(unsafe { mrbench_alloc_mw(pd, kind as c_int) })
        });
        let mw = mw.map_err(|cause| match cause.raw_os_error() {
            Some(errno) if super::NOT_IMPLEMENTED.contains(&errno) => Error::unsupported(format!(
                "{} has no memory windows of type {}",
                device.info().name,
                kind as u8
            ))
            .hint("mlx5, mlx4 and irdma have them, and Soft-RoCE from rdma-core 36"),
            _ => Error::os("allocate a memory window", &cause),
        })?;
        Ok((
            Self {
                mw,
                region,
                key: 0,
                domain: PhantomData,
            },
            ns,
        ))
    }

    /// Binds the window. The time runs from posting the request to its completion.
    pub fn bind(&mut self, pair: &QueuePair, stopwatch: &Stopwatch, op: &Op) -> Result<u64> {
        let (mw, range) = (self.mw.as_ptr(), self.region.covered);
        // SAFETY: all three are alive. Only `write_through` uses the key, and that borrows the bytes.
        let ns = self.complete(pair, stopwatch, op, |qp, mr| unsafe {
            mrbench_bind_mw(qp, SEND, mw, mr, range.address, range.length)
        })?;
        // SAFETY: the window is alive.
        self.key = unsafe { self.mw.as_ref() }.rkey;
        Ok(ns)
    }

    pub fn invalidate(&self, pair: &QueuePair, stopwatch: &Stopwatch, op: &Op) -> Result<u64> {
        // SAFETY: all three are alive.
        self.complete(pair, stopwatch, op, |qp, mr| unsafe {
            mrbench_invalidate_mw(qp, SEND, self.mw.as_ptr(), mr)
        })
    }

    #[inline(always)]
    fn complete(
        &self,
        pair: &QueuePair,
        stopwatch: &Stopwatch,
        op: &Op,
        post: impl FnOnce(*mut ffi::ibv_qp, *mut ffi::ibv_mr) -> c_int,
    ) -> Result<u64> {
        let mr = self
            .region
            .handle()
            .tried("use a region that is not registered")?;
        let (result, ns) = stopwatch.time_transfer(op, || {
            status(post(pair.qp.as_ptr(), mr)).tried("post a request for a window")?;
            pair.wait(Awaited::SEND, 0, || Ok(()))
        });
        result.map(|()| ns)
    }

    pub fn free(self, stopwatch: &Stopwatch, op: &Op) -> Result<u64> {
        let mw = ManuallyDrop::new(self).mw.as_ptr();
        stopwatch
            .attempt(op, "free the window", || {
                // SAFETY: the window is alive, and `ManuallyDrop` makes this its only freeing.
                status(unsafe { mrbench_dealloc_mw(mw) })
            })
            .map(|((), ns)| ns)
    }

    /// Has `peer` write into `to` with the key of the last binding. None if the write was refused,
    /// which breaks the connection.
    pub fn write_through<'r>(
        &self,
        peer: &QueuePair,
        from: Segment,
        to: ReceiveBuffer<'r>,
    ) -> Result<Option<Arriving<'r>>> {
        let target = to.bytes.extent();
        assert_eq!(from.length(), target.length);
        // SAFETY: the pair is alive, and the target is borrowed exclusively until the write is over or discarded.
        status(unsafe {
            mrbench_post_write(
                peer.qp.as_ptr(),
                SEND,
                &mut from.element(),
                target.address,
                self.key,
            )
        })
        .tried("post a write")?;
        match peer
            .wait(Awaited::SEND, target.length, || Ok(()))
            .inspect_err(|_| peer.reset())
        {
            Err(error) if error.cause == Some(Cause::RemoteAccess) => Ok(None),
            other => other.map(|()| Some(to.bytes)),
        }
    }
}

impl Drop for Window<'_> {
    fn drop(&mut self) {
        // SAFETY: the window is alive.
        unsafe { mrbench_dealloc_mw(self.mw.as_ptr()) };
    }
}

impl QueuePair<'_> {
    /// Lets this queue pair accept remote writes. A peer still needs a key that allows them.
    pub fn allow_remote_writes(&self) -> Result<()> {
        let attributes = ffi::ibv_qp_attr {
            qp_state: ffi::ibv_qp_state::IBV_QPS_RTS,
            qp_access_flags: ffi::ibv_access_flags::IBV_ACCESS_REMOTE_WRITE.0,
            ..Default::default()
        };
        self.modify(attributes, ffi::ibv_qp_attr_mask::IBV_QP_ACCESS_FLAGS)
    }
}
