//! Devices behind libibverbs: NICs, and Soft-RoCE.
//!
//! A workload that needs verbs uses the types that this module exports, each of which owns a libibverbs handle. The files
//! in this folder can see those handles, so a new verb is one more file with an `impl` for such a type.

mod completions;
mod describe;
mod fork;
mod handles;
mod library;
mod port;
mod posting;
mod queue_pair;
mod region;
mod rereg;
mod sysfs;
mod watchdog;
mod window;

pub use completions::Awaited;
pub use describe::CALL;
pub use handles::Domain;
pub use port::Link;
pub use posting::{Inbox, ReceiveBuffer, Segment};
pub use queue_pair::{Address, QueuePair};
pub use region::MemoryRegion;
pub use window::{Window, WindowType};

use crate::device::backend::{Backend, Calls, DefaultDevice, Device, Lifecycle, Work};
use crate::device::info::{Access, Info, Kind};
use crate::memory::Extent;
use crate::model::{Context, Environment, Error, Registration, Result};
use crate::sys::pages;
use crate::sys::stopwatch::Stopwatch;
use handles::Listed;
use std::cmp::Reverse;
use std::io;
use std::sync::Arc;

pub struct Verbs;

/// The errors with which a provider or a driver says that it lacks a verb.
pub const NOT_IMPLEMENTED: [i32; 3] = [libc::EOPNOTSUPP, libc::ENOSYS, libc::EPROTONOSUPPORT];

impl Backend for Verbs {
    fn kinds(&self) -> &'static [Kind] {
        &[describe::NIC, describe::SOFTWARE]
    }

    fn device_names(&self) -> Vec<String> {
        library::device_names()
    }

    fn default_device(&self) -> Option<DefaultDevice> {
        let mut names = library::device_names();
        let count = names.len();
        // A NIC registers memory even while its port is down, so it comes before any software device.
        names.sort_by_cached_key(|name| {
            (
                sysfs::software_driver(name).is_some(),
                Reverse(sysfs::best_link(name).map(|link| link.merit())),
            )
        });
        // A container may list devices that it is not allowed to open.
        let opens =
            |name: &&String| Listed::by_name(name).is_ok_and(|listed| listed.open().is_ok());
        let name = names
            .iter()
            .find(|name| count > 1 && opens(name))
            .or(names.first())?
            .clone();
        let link = sysfs::best_link(&name).map_or(String::new(), |link| format!(" ({link})"));
        Some(DefaultDevice {
            announcement: (count > 1).then(|| {
                format!("using {name}{link}, the best of {count} devices; -d names another")
            }),
            name,
            shortcoming: None,
        })
    }

    fn open(&self, name: &str) -> Result<Box<dyn Device>> {
        let context = Listed::by_name(name)?.open().map_err(|cause| {
            Error::os(format_args!("open {name}"), &cause)
                .hint("this user needs read and write access to /dev/infiniband/uverbs*")
        })?;
        let domain = context.alloc_pd().tried("allocate a protection domain")?;
        let info = describe::info(&domain, name, &Verbs)?;
        Ok(Box::new(Opened {
            info,
            domain: Arc::new(domain),
        }))
    }

    fn lifecycle(&self, info: &Info, stopwatch: &Stopwatch, work: Work) -> Result<Lifecycle> {
        let listed = Listed::by_name(&info.name)?;
        let (context, open) =
            stopwatch.attempt(&Lifecycle::OPEN, "open the device", || listed.open())?;
        let (domain, alloc) =
            stopwatch.attempt(&Lifecycle::ALLOC_PD, "allocate a protection domain", || {
                context.alloc_pd()
            })?;
        let device = Opened {
            info: info.clone(),
            domain: Arc::new(domain),
        };
        work(&device)?;
        let domain = Arc::into_inner(device.domain)
            .ok_or_else(|| Error::new("the device is still in use"))?;
        let (context, dealloc) =
            stopwatch.attempt(&Lifecycle::DEALLOC_PD, "free the protection domain", || {
                domain.dealloc()
            })?;
        let ((), close) =
            stopwatch.attempt(&Lifecycle::CLOSE, "close the device", || context.close())?;
        Ok(Lifecycle(vec![
            (Lifecycle::OPEN, open),
            (Lifecycle::ALLOC_PD, alloc),
            (Lifecycle::DEALLOC_PD, dealloc),
            (Lifecycle::CLOSE, close),
        ]))
    }

    fn incarnation(&self, name: &str) -> Option<i32> {
        library::device_index(name)
    }

    fn memlock_charge(&self, length: u64, _page_size: u64) -> Option<u64> {
        Some(length.next_multiple_of(pages::page_size()) + pages::page_size())
    }

    fn protects_forks_by_base_page(&self) -> bool {
        fork::is_protected() && !fork::knows_huge_pages()
    }

    fn diagnose(&self, cause: &io::Error, _length: u64) -> &'static str {
        match cause.raw_os_error().unwrap_or(0) {
            libc::ENOMEM => "the device, its driver or the IOMMU ran out of room; see dmesg",

            libc::EINVAL | libc::EOPNOTSUPP => {
                "the device refused this length or these access flags"
            }
            libc::EFAULT => "the kernel could not pin the pages; see dmesg",
            _ => "see dmesg for the driver's reason",
        }
    }

    fn why_missing(&self) -> Option<Error> {
        library::why_missing()
    }

    fn obstacles(&self) -> Vec<Error> {
        fork::obstacles()
    }

    fn record_library(&self, record: &mut Environment) {
        library::record(record);
    }
}

#[derive(Clone)]
struct Opened {
    info: Info,
    domain: Arc<Domain>,
}

impl Device for Opened {
    fn info(&self) -> &Info {
        &self.info
    }

    fn prepare(
        &self,
        extent: Extent,
        registration: Registration,
        access: &[Access],
    ) -> Result<Box<dyn Calls + '_>> {
        let region = MemoryRegion::new(&self.domain, extent, registration, access);
        if registration.exports() {
            return Ok(Box::new(region::DmabufRegion::new(region)));
        }
        Ok(Box::new(region))
    }

    /// The handles share one protection domain.
    fn for_many_regions(&self) -> Box<dyn Device> {
        Box::new(self.clone())
    }

    fn protection_domain(&self) -> Option<&Domain> {
        Some(&self.domain)
    }
}
