//! From a failed registration to the limit that it met, and the fix.

use super::info::Info;
use crate::memory::Memory;
use crate::model::{Error, Registration, errno_text, units};
use crate::sys::{limits, pages};
use std::io;

/// What stopped a registration.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Memlock(u64),
    MaxMrSize(u64),
    MaxMr(u64),
    MaxMapCount(u64),
    Device,
}

/// A registration that was refused. Explain it while the other regions are still registered.
pub struct Refusal<'a> {
    pub(super) device: &'a Info,
    pub(super) memory: Memory<'a>,
    pub(super) length: u64,
    /// Regions that this process has registered on the device.
    pub(super) held: u64,
    pub(super) cause: io::Error,
}

impl Refusal<'_> {
    /// The limit in a few words.
    pub fn limit_name(&self) -> String {
        match self.limit() {
            Limit::Memlock(limit) => format!("memlock, {}", units::rough_size(limit)),
            Limit::MaxMrSize(limit) => format!("max_mr_size, {}", units::rough_size(limit)),
            Limit::MaxMr(limit) => format!("max_mr, {limit}"),
            Limit::MaxMapCount(limit) => format!("vm.max_map_count, {limit}"),
            Limit::Device => format!(
                "the device, with {}: {}",
                errno_text(&self.cause),
                self.diagnosis()
            ),
        }
    }

    fn limit(&self) -> Limit {
        let can = &self.device.can;
        if let Some(limit) = limits::memlock().filter(|&limit| self.exceeds_memlock(limit)) {
            Limit::Memlock(limit)
        } else if let Some(limit) = can.max_mr_size.filter(|&max| self.length > max) {
            Limit::MaxMrSize(limit)
        } else if let Some(limit) = can.max_mr.filter(|max| self.held >= max - max / 100) {
            Limit::MaxMr(limit)
        } else if let Some(limit) = limits::map_count_reached() {
            Limit::MaxMapCount(limit)
        } else {
            Limit::Device
        }
    }

    fn exceeds_memlock(&self, limit: u64) -> bool {
        let charge = self
            .device
            .backend
            .memlock_charge(self.length, self.page_size());
        self.memory.mode.registration == Registration::Pinned
            && matches!(self.cause.raw_os_error(), Some(libc::ENOMEM | libc::EPERM))
            && charge.is_some_and(|charge| limits::pinned_bytes().saturating_add(charge) > limit)
    }

    fn diagnosis(&self) -> String {
        let may_be_the_memory = !self.memory.mode.registration.is_on_demand()
            && self.cause.raw_os_error() != Some(libc::EINVAL);
        let of_memory =
            may_be_the_memory.then(|| self.memory.why_refused(self.length, self.memory.options));
        match of_memory.flatten() {
            Some(why) => why.one_line(),
            None => self
                .device
                .backend
                .diagnose(&self.cause, self.length, self.page_size())
                .into(),
        }
    }

    fn page_size(&self) -> u64 {
        self.memory.real_page_size().unwrap_or(pages::page_size())
    }
}

impl From<Refusal<'_>> for Error {
    fn from(refusal: Refusal) -> Self {
        let Refusal {
            device,
            memory,
            length,
            cause,
            ..
        } = &refusal;
        let (size, mode) = (units::size(*length), memory.mode);
        let error = Error::os(
            format_args!("register {size} ({mode}) on {}", device.name),
            cause,
        );
        match refusal.limit() {
            Limit::Memlock(limit) => error
                .hint(format!(
                    "this process may lock {} (memlock, ulimit -l; that is the hard limit too)",
                    units::rough_size(limit)
                ))
                .hint(limits::MEMLOCK_FIX),
            Limit::MaxMrSize(limit) => error
                .hint(format!(
                    "the device's max_mr_size is {}",
                    units::rough_size(limit)
                ))
                .hint("register the buffer as several regions"),
            Limit::MaxMr(limit) => error
                .hint(format!("the device's max_mr is {limit} regions"))
                .hint("use fewer, larger regions"),
            Limit::MaxMapCount(limit) => limits::explain_map_count(error, limit),
            Limit::Device => error.hint(refusal.diagnosis()),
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
            length,
            held,
            cause,
        }
        .limit_name()
    };
    assert_eq!(limit(2 * GIB, 0), "max_mr_size, 1 GiB");
    assert_eq!(limit(4096, 999), "max_mr, 1000");
    assert!(limit(4096, 5).starts_with("the device, with EINVAL"));
}
