//! Sending and receiving, under the borrow checker's rules.
//!
//! A device may write into a posted receive at any time. So receives are posted only through an [`Inbox`]. It borrows its
//! bytes exclusively, and cancels every receive before the borrow ends.

use super::completions::{Awaited, RECEIVE, SEND};
use super::handles::status;
use super::queue_pair::QueuePair;
use crate::device::region::Region;
use crate::memory::Extent;
use crate::memory::pattern::Arriving;
use crate::model::{Context, Error, Result};
use ibverbs_sys as ffi;
use std::cell::Cell;
use std::ffi::c_int;
use std::marker::PhantomData;

unsafe extern "C" {
    fn mrbench_post_send(qp: *mut ffi::ibv_qp, id: u64, data: *mut ffi::ibv_sge) -> c_int;
    fn mrbench_post_recv(qp: *mut ffi::ibv_qp, id: u64, buffer: *mut ffi::ibv_sge) -> c_int;
}

/// Bytes within a registered region. It borrows both.
#[derive(Clone, Copy)]
pub struct Segment<'a> {
    extent: Extent,
    key: u32,
    borrowed: PhantomData<&'a [u8]>,
}

impl<'a> Segment<'a> {
    pub fn new(region: &'a Region, bytes: &'a [u8]) -> Result<Self> {
        let address = bytes.as_ptr().expose_provenance() as u64;
        Self::within(
            region,
            Extent {
                address,
                length: bytes.len() as u64,
            },
        )
    }

    fn within(region: &Region, extent: Extent) -> Result<Self> {
        let key = region.verbs().and_then(|region| region.key_for(extent));
        let key = key.ok_or_else(|| Error::new("the data is not within a registered region"))?;
        Ok(Self {
            extent,
            key,
            borrowed: PhantomData,
        })
    }

    pub fn length(self) -> u64 {
        self.extent.length
    }

    /// Consecutive parts of `length` bytes; the last may be shorter.
    pub fn pieces(self, length: u64) -> impl Iterator<Item = Self> {
        self.extent
            .pieces(length)
            .map(move |extent| Self { extent, ..self })
    }

    /// A message is at most 1 GiB, so its length fits.
    #[inline]
    pub(super) fn element(self) -> ffi::ibv_sge {
        ffi::ibv_sge {
            addr: self.extent.address,
            length: self.extent.length as u32,
            lkey: self.key,
        }
    }
}

/// Like a [`Segment`], but borrowed exclusively, so that a device may write into it.
pub struct ReceiveBuffer<'a> {
    segment: Segment<'a>,
    pub(super) bytes: Arriving<'a>,
}

impl<'a> ReceiveBuffer<'a> {
    pub fn new(region: &'a Region, bytes: &'a mut [u8]) -> Result<Self> {
        let bytes = Arriving::of(bytes);
        Ok(Self {
            segment: Segment::within(region, bytes.extent())?,
            bytes,
        })
    }
}

impl QueuePair<'_> {
    /// `data` is no longer than the port's largest message.
    #[inline]
    pub fn post_send(&self, data: Segment) -> Result<()> {
        // SAFETY: the pair is alive, and the device only reads the range.
        status(unsafe { mrbench_post_send(self.qp.as_ptr(), SEND, &mut data.element()) })
            .tried("post a send")
    }

    /// Runs `work` with an inbox that receives into `buffer`. If a receive is still posted afterwards, the connection is
    /// reset.
    #[inline]
    pub fn receiving<T>(
        &mut self,
        buffer: ReceiveBuffer,
        work: impl FnOnce(&Inbox) -> Result<T>,
    ) -> Result<T> {
        work(&Inbox {
            pair: self,
            buffer,
            posted: Cell::new(0),
        })
    }
}

/// A queue pair with the bytes that it receives into.
pub struct Inbox<'a> {
    pub pair: &'a QueuePair<'a>,
    buffer: ReceiveBuffer<'a>,
    /// Receives that have been posted and not waited for.
    posted: Cell<u32>,
}

impl<'a> Inbox<'a> {
    /// All of the buffer, to be sent on or posted in pieces.
    pub fn segment(&self) -> Segment<'_> {
        self.buffer.segment
    }

    pub fn bytes(&self) -> Arriving<'_> {
        self.buffer.bytes
    }

    /// `part` is [`Self::segment`], or a piece of it.
    #[inline]
    pub fn post(&self, part: Segment) -> Result<()> {
        assert!(
            self.buffer.segment.extent.contains(part.extent),
            "not part of the buffer"
        );
        // SAFETY: the range is borrowed exclusively until `drop`, which ends every receive.
        status(unsafe { mrbench_post_recv(self.pair.qp.as_ptr(), RECEIVE, &mut part.element()) })
            .tried("post a receive")?;
        self.posted.update(|posted| posted + 1);
        Ok(())
    }

    /// Like [`QueuePair::wait`]. Receives must be waited for here, or they count as still posted.
    #[inline]
    pub fn wait(
        &self,
        wanted: Awaited,
        length: u64,
        check_peer: impl Fn() -> Result<()>,
    ) -> Result<()> {
        self.pair.wait(wanted, length, check_peer)?;
        self.posted.update(|posted| posted - wanted.receives);
        Ok(())
    }
}

impl Drop for Inbox<'_> {
    fn drop(&mut self) {
        if self.posted.get() > 0 {
            self.pair.reset();
        }
    }
}
