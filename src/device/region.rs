//! A region of memory that can be registered and deregistered, again and again.

use super::backend::{Calls, Device};
use super::info::{Access, Info};
use super::refusal::Refusal;
use crate::memory::Extent;
use crate::model::{Context, Mode, Result};
use crate::sys::stopwatch::Stopwatch;
use std::io;

/// Dropping it deregisters it, but only `deregister` reports a failure.
///
/// It borrows the device and not the memory. The kernel keeps pinned pages alive by itself, and
/// a region that outlives its pages is one of the things measured.
pub struct Region<'a> {
    calls: Box<dyn Calls + 'a>,
    info: &'a Info,
    mode: &'a Mode,
    length: u64,
    registered: bool,
}

/// Part of a registered region, in the form that a queue pair takes.
#[derive(Clone, Copy)]
pub struct Segment {
    pub extent: Extent,
    pub(super) key: u32,
}

impl Segment {
    pub fn pieces(self, length: u64) -> impl Iterator<Item = Self> {
        self.extent
            .pieces(length)
            .map(move |extent| Self { extent, ..self })
    }
}

impl<'a> Region<'a> {
    /// Prepared, and not yet registered.
    pub fn new(
        device: &'a dyn Device,
        extent: Extent,
        mode: &'a Mode,
        access: &[Access],
    ) -> Result<Self> {
        let info = device.info();
        info.check_registration(mode.registration)?;
        info.check_access(access)?;
        let calls = device.prepare(extent, mode.registration, access)?;
        Ok(Self {
            calls,
            info,
            mode,
            length: extent.length,
            registered: false,
        })
    }

    pub fn is_registered(&self) -> bool {
        self.registered
    }

    /// Times the registration as the mode has it, its prefetch included. `held` is the number of
    /// other regions on the device, which helps to explain a refusal.
    pub fn register(&mut self, stopwatch: &Stopwatch, held: u64) -> Result<u64> {
        let registration = self.register_only(stopwatch, held)?;
        Ok(registration + self.prefetch(stopwatch)?.unwrap_or(0))
    }

    /// Times the registration call alone.
    pub fn register_only(&mut self, stopwatch: &Stopwatch, held: u64) -> Result<u64, Refusal<'a>> {
        assert!(!self.registered, "registered twice");
        let (result, ns) = self.calls.timed_register(stopwatch);
        result.map_err(|cause| self.refusal(cause, held))?;
        self.registered = true;
        Ok(ns)
    }

    /// None in the modes that do not prefetch.
    pub fn prefetch(&mut self, stopwatch: &Stopwatch) -> Result<Option<u64>> {
        if !self.mode.registration.prefetches() {
            return Ok(None);
        }
        let (result, ns) = self.calls.timed_prefetch(stopwatch);
        result.map(|()| Some(ns)).tried("prefetch the region")
    }

    /// After a failure the region is still registered, and dropping it tries again.
    pub fn deregister(&mut self, stopwatch: &Stopwatch) -> Result<u64> {
        assert!(self.registered, "not registered");
        let (result, ns) = self.calls.timed_deregister(stopwatch);
        result.tried("deregister the region")?;
        self.registered = false;
        Ok(ns)
    }

    /// As `register`, without reading the clock: for a caller that times many as one.
    pub fn register_untimed(&mut self, held: u64) -> Result<()> {
        assert!(!self.registered, "registered twice");
        self.calls
            .register()
            .map_err(|cause| self.refusal(cause, held))?;
        self.registered = true;
        if self.mode.registration.prefetches() {
            self.calls.prefetch().tried("prefetch the region")?;
        }
        Ok(())
    }

    /// Does nothing if the region is not registered.
    pub fn deregister_untimed(&mut self) -> Result<()> {
        if self.registered {
            self.calls.deregister().tried("deregister the region")?;
            self.registered = false;
        }
        Ok(())
    }

    pub(super) fn try_prefetch(&mut self) -> io::Result<()> {
        self.calls.prefetch()
    }

    pub fn local_key(&self) -> Option<u32> {
        self.calls.local_key()
    }

    pub fn segment(&self, extent: Extent) -> Result<Segment> {
        let key = self.local_key().ok_or_else(|| self.info.no_queue_pairs())?;
        Ok(Segment { extent, key })
    }

    fn refusal(&self, cause: io::Error, held: u64) -> Refusal<'a> {
        Refusal {
            device: self.info,
            mode: self.mode,
            length: self.length,
            held,
            cause,
        }
    }
}

impl Drop for Region<'_> {
    fn drop(&mut self) {
        let _ = self.deregister_untimed();
    }
}
