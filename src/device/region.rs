//! A region of memory that can be registered and deregistered, again and again.

use super::backend::{Calls, Device};
use super::backends::verbs::MemoryRegion;
use super::info::{Access, Dmabuf, Info};
use super::refusal::Refusal;
use crate::memory::{Exporter, Extent, Memory};
use crate::model::{Context, Error, Op, Result};
use crate::sys::stopwatch::Stopwatch;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

/// A range that can be registered. Dropping it deregisters it, but only `deregister` reports a failure.
///
/// It borrows the device and not the memory. The kernel keeps pinned pages alive by itself, and some workloads measure a
/// region that outlives its mapping.
pub struct Region<'a> {
    calls: Box<dyn Calls + 'a>,
    info: &'a Info,
    memory: Memory<'a>,
    extent: Extent,
    registered: bool,
    /// This field and the next are only for modes that export a dma-buf.
    dmabuf: Option<OwnedFd>,
    exporter: Option<Box<dyn Exporter>>,
}

impl<'a> Region<'a> {
    /// A region that is ready to be registered. If the mode uses a dma-buf, that has been exported.
    pub fn new(
        device: &'a dyn Device,
        extent: Extent,
        memory: Memory<'a>,
        access: &[Access],
    ) -> Result<Self> {
        let mut region = Self::unexported(device, extent, memory, access)?;
        if !region.can_register() {
            return Err(Error::unsupported(format!(
                "{} only exports a dma-buf, and has nothing to register",
                region.info.name
            ))
            .hint("mrbench sweep times the export"));
        }
        region.export(&Stopwatch::default())?;
        Ok(region)
    }

    /// Like [`Self::new`], but leaves the export to the caller, which can then time it.
    pub fn unexported(
        device: &'a dyn Device,
        extent: Extent,
        memory: Memory<'a>,
        access: &[Access],
    ) -> Result<Self> {
        let (info, registration) = (device.info(), memory.mode.registration);
        info.check_memory(memory)?;
        info.check_access(access)?;
        let calls = device.prepare(extent, registration, access)?;
        let exporter = registration
            .exports()
            .then(|| memory.exporter(extent, memory.options));
        Ok(Self {
            calls,
            info,
            memory,
            extent,
            registered: false,
            dmabuf: None,
            exporter: exporter.transpose()?,
        })
    }

    pub fn can_register(&self) -> bool {
        self.exporter.is_none() || self.info.can.dmabuf == Dmabuf::Registers
    }

    /// Times the export of the dma-buf. Returns `None` if the mode has none.
    pub fn export(&mut self, stopwatch: &Stopwatch) -> Result<Option<u64>> {
        let Some(exporter) = &self.exporter else {
            return Ok(None);
        };
        let (file, ns) = exporter.export(stopwatch)?;
        self.calls.set_dmabuf(file.as_raw_fd());
        self.dmabuf = Some(file);
        Ok(Some(ns))
    }

    /// Closes the dma-buf. None if there is none.
    pub fn close(&mut self, stopwatch: &Stopwatch) -> Option<u64> {
        let file = self.dmabuf.take()?;
        self.calls.set_dmabuf(-1);
        Some(stopwatch.time(&Op::CLOSE, || drop(file)).1)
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

    /// Times the prefetch. Returns `None` if the mode has none.
    pub fn prefetch(&mut self, stopwatch: &Stopwatch) -> Result<Option<u64>> {
        if !self.memory.mode.registration.prefetches() {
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

    /// Like [`Self::register`], but does not read the clock. It is for callers that time many registrations together.
    pub fn register_untimed(&mut self, held: u64) -> Result<()> {
        assert!(!self.registered, "registered twice");
        self.calls
            .register()
            .map_err(|cause| self.refusal(cause, held))?;
        self.registered = true;
        if self.memory.mode.registration.prefetches() {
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

    /// The region itself. `None` unless this is a verbs device.
    pub fn verbs(&self) -> Option<&MemoryRegion<'_>> {
        self.calls.verbs()
    }

    fn refusal(&self, cause: io::Error, held: u64) -> Refusal<'a> {
        Refusal {
            device: self.info,
            memory: self.memory,
            extent: self.extent,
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
