//! From an errno to its likely cause and fix.

use super::{files, limits};
use crate::device::Info;
use crate::error::{Error, errno_text};
use crate::memory::page_size;
use crate::mode::Mode;
use crate::units::{self, GIB, MIB};
use std::io;
use std::path::Path;

pub const GET_VERBS: &str = "for real verbs without a NIC, run: mrbench lab -- mrbench sweep";

/// What stopped a registration.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Limit {
    Memlock(u64),
    MaxMrSize(u64),
    MaxMr(u64),
    MaxMapCount(u64),
    Device,
}

/// A registration that was refused. Build it while the other regions are still registered.
pub struct Refusal<'a> {
    pub device: &'a Info,
    pub mode: Mode,
    pub length: u64,
    /// Regions that this process has registered on the device.
    pub held: u64,
    pub cause: io::Error,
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
                self.device_cause()
            ),
        }
    }

    fn limit(&self) -> Limit {
        let errno = self.cause.raw_os_error().unwrap_or(0);
        let pinned = limits::pinned_bytes().saturating_add(self.charge());
        if let Some(limit) = limits::memlock()
            && !self.mode.on_demand()
            && matches!(errno, libc::ENOMEM | libc::EPERM)
            && pinned > limit
        {
            Limit::Memlock(limit)
        } else if let Some(limit) = self.device.max_mr_size.filter(|&max| self.length > max) {
            Limit::MaxMrSize(limit)
        } else if let Some(limit) = self
            .device
            .max_mr
            .filter(|max| self.held >= max - max / 100)
        {
            Limit::MaxMr(limit)
        } else if let Some(limit) = limits::max_map_count().filter(|&m| limits::mappings() + 2 >= m)
        {
            Limit::MaxMapCount(limit)
        } else {
            Limit::Device
        }
    }

    /// The most that the registration can count against memlock.
    fn charge(&self) -> u64 {
        if self.device.is_verbs() {
            self.length.next_multiple_of(page_size()) + page_size()
        } else {
            // io_uring counts whole huge pages, and its rings, which VmPin does not show.
            self.length.next_multiple_of(self.mode.backing().page()) + MIB
        }
    }

    pub fn error(&self) -> Error {
        let Self {
            device,
            mode,
            length,
            cause,
            ..
        } = self;
        let size = units::size(*length);
        let error = Error::os(
            format_args!("register {size} ({mode}) on {}", device.name),
            cause,
        );
        match self.limit() {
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
            Limit::MaxMapCount(limit) => error
                .hint(format!(
                    "this process has reached vm.max_map_count, {limit} mappings"
                ))
                .hint("raise that sysctl, or unset RDMAV_FORK_SAFE, which splits mappings"),
            Limit::Device => error.hint(self.device_cause()),
        }
    }

    fn device_cause(&self) -> &'static str {
        match self.cause.raw_os_error().unwrap_or(0) {
            libc::EFAULT | libc::EINVAL if !self.device.is_verbs() && self.length > GIB => {
                "this kernel limits an io_uring buffer to 1 GiB; use smaller regions"
            }
            libc::ENOMEM if !self.device.is_verbs() => {
                "io_uring counts memlock per user, so other processes may have used it up"
            }
            libc::ENOMEM => {
                "the device, its driver or the IOMMU ran out of room; see dmesg, or try huge pages"
            }
            libc::EINVAL if self.mode.backing().page() > page_size() && fork_protected() => {
                "fork protection cannot split huge pages; set RDMAV_HUGEPAGES_SAFE=1 as well"
            }
            libc::EINVAL | libc::EOPNOTSUPP => {
                "the device refused this length or these access flags; try without --access"
            }
            libc::EFAULT => "the kernel could not pin the pages; see dmesg",
            _ => "see dmesg for the driver's reason",
        }
    }
}

/// The variables that make libibverbs do extra work in each registration.
pub const FORK_VARIABLES: [&str; 3] = ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE", "RDMAV_HUGEPAGES_SAFE"];

pub fn fork_protected() -> bool {
    FORK_VARIABLES[..2]
        .iter()
        .any(|name| std::env::var_os(name).is_some())
}

/// Why libibverbs lists no device, or fewer than the kernel has. None if it lists them all.
pub fn missing_devices(listed: &[String]) -> Option<Error> {
    let class = Path::new("/sys/class/infiniband");
    let names = files::entries(class)
        .into_iter()
        .map(|path| files::name(&path));
    let hidden: Vec<_> = names.filter(|name| !listed.contains(name)).collect();
    if hidden.is_empty() {
        let why = if class.exists() {
            "no RDMA device"
        } else {
            "no RDMA support loaded"
        };
        return listed
            .is_empty()
            .then(|| Error::new(format!("this kernel has {why}")).hint(GET_VERBS));
    }
    let error = Error::new(format!("libibverbs cannot see {}", hidden.join(", ")));
    Some(error.hint(
        if files::entries("/sys/class/infiniband_verbs").is_empty() {
            "the user verbs module is not loaded: modprobe ib_uverbs"
        } else if files::entries("/dev/infiniband").is_empty() {
            "/dev/infiniband is missing; give a container --device /dev/infiniband"
        } else {
            "its provider library is missing: install ibverbs-providers, or your vendor's rdma-core"
        },
    ))
}

#[test]
fn limits_that_no_test_device_has_are_named() {
    let mut device = crate::device::Device::open(crate::device::IO_URING)
        .unwrap()
        .info;
    (device.max_mr_size, device.max_mr) = (Some(GIB), Some(1000));
    let limit = |length, held| {
        let cause = io::Error::from_raw_os_error(libc::EINVAL);
        Refusal {
            device: &device,
            mode: Mode::Odp,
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
