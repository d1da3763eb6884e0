//! From a failed registration to the limit that it met, and the fix.

use super::attempt::{Attempt, Limit};
use super::info::Info;
use crate::memory::{Extent, Memory, Reach};
use crate::model::{Error, Registration, errno_text, units};
use crate::sys::pages;
use crate::sys::process::Process;
use std::io;

/// A registration that was refused. It must be explained while the other regions are still registered.
pub struct Refusal<'a> {
    pub(super) device: &'a Info,
    pub(super) memory: Memory<'a>,
    pub(super) extent: Extent,
    /// Regions that this process has registered on the device.
    pub(super) held: u64,
    pub(super) cause: io::Error,
}

impl Refusal<'_> {
    /// The limit in a few words.
    pub fn limit_name(&self) -> String {
        match self.limit() {
            Some(limit) => limit.name(),
            None => format!(
                "the device, with {}: {}",
                errno_text(&self.cause),
                self.diagnosis()
            ),
        }
    }

    fn attempt(&self) -> Attempt<'_> {
        let page_size = self.memory.real_page_size().unwrap_or(pages::page_size());
        let backend = self.device.backend;
        let charge = backend.memlock_charge(self.extent.length, page_size);
        Attempt {
            process: Process::own(),
            device: &self.device.name,
            extent: self.extent,
            errno: self.cause.raw_os_error().unwrap_or(0),
            writes: true,
            memlock_charge: charge.filter(|_| {
                matches!(
                    self.memory.mode.registration,
                    Registration::Pinned | Registration::Cached
                )
            }),
            may_protect_forks: backend.protects_forks_by_base_page(),
        }
    }

    fn limit(&self) -> Option<Limit> {
        let can = &self.device.can;
        let size = can.max_mr_size.filter(|&max| self.extent.length > max);
        let regions = can.max_mr.filter(|max| self.held >= max - max / 100);
        self.attempt()
            .limit()
            .or(size.map(Limit::MaxMrSize))
            .or(regions.map(Limit::MaxMr))
    }

    fn diagnosis(&self) -> String {
        let length = self.extent.length;
        let (registration, errno) = (self.memory.mode.registration, self.cause.raw_os_error());
        // A driver that supports GPU memory does not try to pin it as host memory.
        if self.memory.reach() == Reach::Gpu
            && !registration.exports()
            && errno == Some(libc::EFAULT)
        {
            return "this NIC's driver takes no GPU memory by address (Linux's own efa, irdma and bnxt_re never do); \
                    use gpu+dmabuf, or the vendor's driver".into();
        }
        let may_be_the_memory =
            !registration.is_on_demand() && !matches!(errno, Some(libc::EINVAL | libc::EOPNOTSUPP));
        let of_kind =
            may_be_the_memory.then(|| self.memory.why_refused(length, self.memory.options));
        let pins_host_pages = !registration.is_on_demand()
            && !registration.exports()
            && self.memory.reach() != Reach::Gpu;
        let of_range = || pins_host_pages.then(|| self.attempt().fault_in_range())?;
        match of_kind.flatten().or_else(of_range) {
            Some(why) => why.one_line(),
            None => self.device.backend.diagnose(&self.cause, length).into(),
        }
    }
}

impl From<Refusal<'_>> for Error {
    fn from(refusal: Refusal) -> Self {
        if refusal.cause.kind() == io::ErrorKind::Unsupported
            && refusal.cause.raw_os_error().is_none()
        {
            return Error::unsupported(refusal.cause.to_string());
        }
        let (size, mode) = (units::size(refusal.extent.length), refusal.memory.mode);
        let error = Error::os(
            format_args!("register {size} ({mode}) on {}", refusal.device.name),
            &refusal.cause,
        );
        match refusal.limit() {
            Some(limit) => limit.explain(error),
            None => error.hint(refusal.diagnosis()),
        }
    }
}

#[test]
fn limits_that_no_test_device_has_are_named() {
    use units::GIB;
    let mut device = crate::device::open("io_uring").unwrap().info().clone();
    (device.can.max_mr_size, device.can.max_mr) = (Some(GIB), Some(1000));
    let limit = |length, held| {
        let cause = io::Error::from_raw_os_error(libc::EINVAL);
        Refusal {
            device: &device,
            memory: Memory::reference(),
            extent: Extent { address: 0, length },
            held,
            cause,
        }
        .limit_name()
    };
    assert_eq!(limit(2 * GIB, 0), "max_mr_size, 1 GiB");
    assert_eq!(limit(4096, 999), "max_mr, 1000");
    assert!(limit(4096, 5).starts_with("the device, with EINVAL"));
}
