//! Moving a buffer between two queue pairs in this process, and checking what arrived.

use super::timed;
use crate::device::{Device, Link, QueuePair, Region};
use crate::error::{Error, Result};
use crate::memory::{Backing, Extent, Mapping};
use crate::mode::Mode;
use crate::units;

pub const STALE_FIX: &str = "a pinned region keeps its old pages when its address is mapped again; register anew, or use odp";

/// Data in a registered region.
pub type Place<'a> = (&'a Region<'a>, Extent<'a>);

pub struct Loopback<'a>([QueuePair<'a>; 2]);

impl<'a> Loopback<'a> {
    pub fn new(device: &'a Device, link: &Link) -> Result<Self> {
        QueuePair::loopback(device, link, 1).map(Self)
    }

    /// Sends all of `from` into `to`, in as many messages as the port needs. Returns the time.
    pub fn transfer(&self, from: Place, to: Place) -> Result<u64> {
        let [sender, receiver] = &self.0;
        let most = sender.port.max_message;
        let (result, ns) = timed::time(|| {
            from.1
                .pieces(most)
                .zip(to.1.pieces(most))
                .try_for_each(|(data, room)| {
                    receiver.expect(to.0, room)?;
                    sender.send(from.0, data)?;
                    sender.wait([1, 0], data.length(), || Ok(()))?;
                    receiver.wait([0, 1], data.length(), || Ok(()))
                })
        });
        result.map(|()| ns)
    }
}

/// Runs `body` with the other end of a transfer: a pinned buffer that stays registered throughout.
pub fn with_counterpart<T>(
    device: &Device,
    size: u64,
    body: impl FnOnce(Place) -> Result<T>,
) -> Result<T> {
    let buffer = Mapping::touched(Backing::Base, size)?;
    let data = buffer.extent(0, size);
    let (region, _) = timed::register(&device.prepare(data, Mode::Plain, &[])?, 0)?;
    body((&region, data))
}

/// Fails unless `data` holds the pattern of `seed`.
pub fn check(data: Extent, seed: u64) -> Result<()> {
    let Some(offset) = data.first_mismatch(seed) else {
        return Ok(());
    };
    let what = format!(
        "a transfer of {} differs at byte offset {offset}",
        units::size(data.length())
    );
    Err(if seed > 0 && data.first_mismatch(0).is_none() {
        Error::new(format!("stale data: {what}, and holds what was sent first")).hint(STALE_FIX)
    } else {
        Error::new(format!("wrong data: {what}")).hint("the device or its driver is at fault")
            .hint("Soft-RoCE's ODP is known to misplace a packet that starts inside a page: use --mtu 4096 and no --offset")
    })
}
