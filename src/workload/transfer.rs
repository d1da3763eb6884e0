//! Moving a buffer between two queue pairs in this process, and checking what arrived.

use super::buffer::Buffer;
use crate::device::{Awaited, Device, Link, QueuePair, Region, Segment};
use crate::memory::Memory;
use crate::model::{Error, Op, Result, units};
use crate::sys::stopwatch::Stopwatch;

pub const STALE_FIX: &str = "a pinned region keeps its old pages when its address is mapped again; register anew, or use odp";

/// A buffer that stays registered, to send from or to receive into. The fields drop in this order.
pub struct Endpoint<'a> {
    region: Region<'a>,
    pub buffer: Buffer,
}

impl<'a> Endpoint<'a> {
    /// `region` has been prepared for `buffer`.
    pub fn new(mut region: Region<'a>, buffer: Buffer) -> Result<Self> {
        region.register_untimed(0)?;
        Ok(Self { region, buffer })
    }

    /// The other end of a transfer, which is not what is measured: pinned reference memory.
    pub fn counterpart(device: &'a dyn Device, size: u64) -> Result<Self> {
        let buffer = Buffer::scratch(size)?;
        Self::new(
            Region::new(device, buffer.to_register, Memory::reference(), &[])?,
            buffer,
        )
    }

    pub fn segment(&self) -> Result<Segment> {
        self.region.segment(self.buffer.data)
    }

    /// As dropping it, but a failure is reported.
    pub fn release(mut self) -> Result<()> {
        self.region.deregister_untimed()
    }
}

pub struct Loopback<'a> {
    sender: QueuePair<'a>,
    receiver: QueuePair<'a>,
}

impl<'a> Loopback<'a> {
    pub fn new(device: &'a dyn Device, link: &Link) -> Result<Self> {
        let [sender, receiver] = QueuePair::loopback(device, link, 1)?;
        Ok(Self { sender, receiver })
    }

    /// Sends all of `from` into `to`, in as many messages as the port needs.
    pub fn transfer(&self, from: Segment, to: Segment) -> Result<()> {
        let most = self.sender.port.max_message;
        for (data, room) in from.pieces(most).zip(to.pieces(most)) {
            self.receiver.post_receive(room)?;
            self.sender.post_send(data)?;
            self.sender
                .wait(Awaited::SEND, data.extent.length, || Ok(()))?;
            self.receiver
                .wait(Awaited::RECEIVE, data.extent.length, || Ok(()))?;
        }
        Ok(())
    }

    pub fn timed_transfer(
        &self,
        stopwatch: &Stopwatch,
        op: &Op,
        from: Segment,
        to: Segment,
    ) -> Result<u64> {
        let (result, ns) = stopwatch.time(op, || self.transfer(from, to));
        result.map(|()| ns)
    }
}

/// Fails unless the buffer holds the pattern of `seed`.
pub fn check(buffer: &Buffer, seed: u64) -> Result<()> {
    let Some(offset) = buffer.first_mismatch(seed) else {
        return Ok(());
    };
    let what = format!(
        "a transfer of {} differs at byte offset {offset}",
        units::size(buffer.data.length)
    );
    Err(if seed > 0 && buffer.first_mismatch(0).is_none() {
        Error::new(format!("stale data: {what}, and holds what was sent first")).hint(STALE_FIX)
    } else {
        Error::new(format!("wrong data: {what}"))
            .hint("the device or its driver is at fault")
            .hint(
                "Soft-RoCE's ODP is known to misplace a packet that starts inside a page: \
             use --mtu 4096 and no --offset",
            )
    })
}
