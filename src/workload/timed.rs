//! The timed loop. Every figure that mrbench reports is a difference of two `now`s in this file.

use crate::device::{Region, Target};
use crate::error::{Error, Result};
use crate::mode::Mode;
use rustix::time::{ClockId, Timespec, clock_gettime};

/// A reading of CLOCK_MONOTONIC, left unconverted so that no arithmetic falls in the timed span.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Timespec);

#[inline(always)]
pub fn now() -> Moment {
    Moment(clock_gettime(ClockId::Monotonic))
}

impl Moment {
    #[inline(always)]
    pub fn since(self, Self(start): Self) -> u64 {
        ((self.0.tv_sec - start.tv_sec) * 1_000_000_000 + (self.0.tv_nsec - start.tv_nsec)) as u64
    }
}

/// Clock, call, clock.
#[inline(always)]
pub fn time<T>(call: impl FnOnce() -> T) -> (T, u64) {
    let start = now();
    let result = call();
    let end = now();
    (result, end.since(start))
}

/// Registers and deregisters once, with `held` other regions in place. Returns both times.
pub fn pair(target: &Target, held: u64) -> Result<[(&'static str, u64); 2]> {
    let (region, reg) = register(target, held)?;
    Ok([("reg", reg), ("dereg", deregister(region)?)])
}

/// Registers as the target's mode says: for `odp-prefetch`, the time includes the prefetch.
#[inline(always)]
pub fn register<'a>(target: &Target<'a>, held: u64) -> Result<(Region<'a>, u64)> {
    let (region, reg) = register_only(target, held)?;
    let prefetch = prefetch(&region, target)?;
    Ok((region, reg + prefetch))
}

#[inline(always)]
pub fn register_only<'a>(target: &Target<'a>, held: u64) -> Result<(Region<'a>, u64)> {
    let (result, ns) = time(|| target.register());
    Ok((result.map_err(|cause| target.refused(cause, held))?, ns))
}

/// Takes no time in the modes that do not prefetch.
pub fn prefetch(region: &Region, target: &Target) -> Result<u64> {
    if target.mode == Mode::OdpPrefetch {
        step("prefetch the region", || region.prefetch(target.extent))
    } else {
        Ok(0)
    }
}

#[inline(always)]
pub fn deregister(region: Region) -> Result<u64> {
    step("deregister the region", || region.deregister())
}

/// Times a call that has no result but success.
#[inline(always)]
pub fn step(what: &str, call: impl FnOnce() -> std::io::Result<()>) -> Result<u64> {
    let (result, ns) = time(call);
    result.map(|()| ns).map_err(|cause| Error::os(what, &cause))
}

/// The median time of an empty call. It is recorded, and not subtracted.
pub fn clock_overhead() -> u64 {
    let mut spans = [0; 1001].map(|_| time(|| ()).1);
    *spans.select_nth_unstable(500).1
}
