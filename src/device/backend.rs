//! What a kind of device declares.

use super::backends::verbs::{Domain, MemoryRegion};
use super::info::{Access, Info, Kind};
use crate::memory::Extent;
use crate::model::{Environment, Error, Op, Registration, Result};
use crate::sys::stopwatch::Stopwatch;
use std::io;
use std::os::fd::RawFd;

pub const GET_VERBS: &str = "for real verbs without a NIC, run: mrbench lab -- mrbench sweep";

/// A family of devices that share one interface.
pub trait Backend: Sync {
    /// The kinds that its devices can be. Stored results name a kind, so the list must not depend on the devices present.
    fn kinds(&self) -> &'static [Kind];

    /// The devices that this host has now.
    fn device_names(&self) -> Vec<String>;

    /// Whether a device of this name would belong to this backend.
    fn answers_to(&self, name: &str) -> bool {
        self.device_names().iter().any(|known| known == name)
    }

    /// The device to use when none is named. By default a backend is used only on request.
    fn default_device(&self) -> Option<DefaultDevice> {
        None
    }

    fn open(&self, name: &str) -> Result<Box<dyn Device>>;

    /// Whether its devices are libraries with a registration cache.
    fn has_cache(&self) -> bool {
        false
    }

    /// Opens the device, lends it to `work` and closes it, timing each step. A device that opens in one step can use
    /// [`Lifecycle::of`].
    fn lifecycle(&self, info: &Info, stopwatch: &Stopwatch, work: Work) -> Result<Lifecycle>;

    /// A number that changes when the device is removed and added again. None while it is gone.
    fn incarnation(&self, name: &str) -> Option<i32> {
        self.answers_to(name).then_some(0)
    }

    /// The most that registering `length` bytes in pages of `page_size` can count against memlock. Returns `None` if the
    /// driver ignores that limit.
    fn memlock_charge(&self, length: u64, page_size: u64) -> Option<u64>;

    /// The likely cause and fix, for a registration that failed though no known limit was reached.
    fn diagnose(&self, cause: &io::Error, length: u64) -> &'static str;

    /// Whether its library protects each region from `fork`, and assumes base pages when it does.
    fn protects_forks_by_base_page(&self) -> bool {
        false
    }

    /// Why there is no device, or fewer than the kernel has.
    fn why_missing(&self) -> Option<Error> {
        None
    }

    /// Settings of this host that would skew its figures, for `doctor`.
    fn obstacles(&self) -> Vec<Error> {
        Vec::new()
    }

    /// Adds its library's version and settings to a run's record.
    fn record_library(&self, _record: &mut Environment) {}
}

pub struct DefaultDevice {
    pub name: String,
    /// What to tell a user who may have expected a NIC. It follows the words "using NAME, ".
    pub shortcoming: Option<&'static str>,
    /// What to tell a user who may have expected another of the backend's devices.
    pub announcement: Option<String>,
}

/// An open device.
pub trait Device: Send {
    fn info(&self) -> &Info;

    /// Works out the arguments of a registration that [`Info`] says is supported.
    fn prepare(
        &self,
        extent: Extent,
        registration: Registration,
        access: &[Access],
    ) -> Result<Box<dyn Calls + '_>>;

    /// Another handle on the same device, through which many regions can be held at once.
    fn for_many_regions(&self) -> Box<dyn Device>;

    /// Fails unless the device really registers in this way. It is called before each case.
    fn prove(&self, _registration: Registration) -> Result<()> {
        Ok(())
    }

    /// Whether a handle from [`Self::for_many_regions`] keeps deregistered pages pinned until it is dropped.
    fn unpins_many_regions_late(&self) -> bool {
        false
    }

    /// The protection domain in which queue pairs are made. `None` unless this is a verbs device.
    fn protection_domain(&self) -> Option<&Domain> {
        None
    }
}

/// The calls on one region. [`Region`](super::Region) makes them in the right order.
pub trait Calls {
    fn register(&mut self) -> io::Result<()>;

    /// After a failure the region is still registered, and this may be called again.
    fn deregister(&mut self) -> io::Result<()>;

    fn prefetch(&mut self) -> io::Result<()> {
        Err(io::Error::from_raw_os_error(libc::EOPNOTSUPP))
    }

    /// Sets the file for the next registration, if the region is registered as a dma-buf.
    fn set_dmabuf(&mut self, _file: RawFd) {}

    /// The region itself, on a verbs device.
    fn verbs(&self) -> Option<&MemoryRegion<'_>> {
        None
    }

    // The methods below are compiled separately for each implementer. So dynamic dispatch ends before the clock is read,
    // and the timed call is a direct one.

    fn timed_register(&mut self, stopwatch: &Stopwatch) -> (io::Result<()>, u64) {
        stopwatch.time(&Op::REG, || self.register())
    }

    fn timed_prefetch(&mut self, stopwatch: &Stopwatch) -> (io::Result<()>, u64) {
        stopwatch.time(&Op::PREFETCH, || self.prefetch())
    }

    fn timed_deregister(&mut self, stopwatch: &Stopwatch) -> (io::Result<()>, u64) {
        stopwatch.time(&Op::DEREG, || self.deregister())
    }
}

/// What is done with a device between its opening and its closing.
pub type Work<'a> = &'a mut dyn FnMut(&dyn Device) -> Result<()>;

/// The time of each step of opening and closing a device.
pub struct Lifecycle(pub Vec<(Op, u64)>);

impl Lifecycle {
    pub const OPEN: Op = Op::new("open");
    pub const ALLOC_PD: Op = Op::new("alloc-pd");
    pub const DEALLOC_PD: Op = Op::new("dealloc-pd");
    pub const CLOSE: Op = Op::CLOSE;

    /// For a device that one call opens, and that dropping closes.
    pub fn of<D: Device>(
        open: impl FnOnce() -> Result<D>,
        stopwatch: &Stopwatch,
        work: Work,
    ) -> Result<Self> {
        let (device, open) = stopwatch.time(&Self::OPEN, open);
        let device = device?;
        work(&device)?;
        let ((), close) = stopwatch.time(&Self::CLOSE, || drop(device));
        Ok(Self(vec![(Self::OPEN, open), (Self::CLOSE, close)]))
    }
}
