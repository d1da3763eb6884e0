//! Moving a buffer between two queue pairs in this process, and checking what arrived.

use super::buffer::Buffer;
use crate::device::verbs::{Awaited, Link, QueuePair, ReceiveBuffer, Segment};
use crate::device::{Device, Region};
use crate::memory::Memory;
use crate::memory::pattern::Arriving;
use crate::model::{Error, Op, Result, units};
use crate::sys::stopwatch::Stopwatch;

pub const STALE_FIX: &str = "a pinned region keeps its old pages when its address is mapped again; register it again, or use odp";

/// A buffer that stays registered, to send from or to receive into. The fields drop in this order.
pub struct Endpoint<'a> {
    region: Region<'a>,
    pub buffer: Buffer,
}

impl<'a> Endpoint<'a> {
    /// `region` must have been prepared for `buffer`.
    pub fn new(mut region: Region<'a>, buffer: Buffer) -> Result<Self> {
        region.register_untimed(0)?;
        Ok(Self { region, buffer })
    }

    /// Makes the end of a transfer that is not measured. It is pinned, plain memory.
    pub fn counterpart(device: &'a dyn Device, size: u64) -> Result<Self> {
        let buffer = Buffer::scratch(size)?;
        Self::new(
            Region::new(device, buffer.to_register, Memory::reference(), &[])?,
            buffer,
        )
    }

    pub fn segment(&self) -> Result<Segment<'_>> {
        self.buffer.segment(&self.region)
    }

    pub fn receive_buffer(&mut self) -> Result<ReceiveBuffer<'_>> {
        self.buffer.receive_buffer(&self.region)
    }

    /// Deregisters and frees the buffer. Unlike dropping it, this reports a failure.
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

    /// Sends all of `from`, which holds the pattern of `seed`, into `to`, and checks what arrived.
    /// Returns the time of the transfer alone.
    pub fn transfer(
        &mut self,
        stopwatch: &Stopwatch,
        op: &Op,
        from: Segment,
        to: ReceiveBuffer,
        seed: u64,
    ) -> Result<u64> {
        let (sender, most) = (&self.sender, self.sender.port.max_message);
        self.receiver.receiving(to, |inbox| {
            let (result, ns) = stopwatch.time_transfer(op, || {
                let mut messages = from.pieces(most).zip(inbox.segment().pieces(most));
                messages.try_for_each(|(data, target)| {
                    inbox.post(target)?;
                    sender.post_send(data)?;
                    sender.wait(Awaited::SEND, data.length(), || Ok(()))?;
                    inbox.wait(Awaited::RECEIVE, data.length(), || Ok(()))
                })
            });
            result
                .and_then(|()| check(inbox.bytes(), seed))
                .map(|()| ns)
        })
    }
}

/// Fails unless the bytes hold the pattern of `seed`.
pub fn check(bytes: Arriving, seed: u64) -> Result<()> {
    let Some(offset) = bytes.first_mismatch(seed) else {
        return Ok(());
    };
    let what = format!(
        "a transfer of {} differs at byte offset {offset}",
        units::size(bytes.extent().length)
    );
    Err(if seed > 0 && bytes.first_mismatch(0).is_none() {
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
