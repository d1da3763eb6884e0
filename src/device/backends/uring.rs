//! io_uring's fixed buffers: the same long-term pinning as `ibv_reg_mr`, with no NIC step.

use crate::device::backend::{Backend, Calls, DefaultDevice, Device, GET_VERBS, Lifecycle, Work};
use crate::device::info::{Access, Capabilities, Class, Hardware, Info, Kind};
use crate::memory::{Extent, Mapping, Memory};
use crate::model::units::{GIB, MIB};
use crate::model::{Context, Error, Registration, Result};
use crate::sys::limits;
use crate::sys::process::Process;
use crate::sys::stopwatch::Stopwatch;
use io_uring::IoUring;
use std::cell::{Cell, OnceCell};
use std::io;
use std::sync::LazyLock;

const NAME: &str = "io_uring";
const KIND: Kind = Kind {
    name: NAME,
    description: "page pinning alone, not a NIC",
    class: Class::PinningOnly,
    call: super::verbs::CALL,
    timed_calls: "io_uring's fixed buffers, which pin pages as ibv_reg_mr() does",
    caveat: Some("io_uring's page pinning"),
    name_prefixes: &[NAME],
};
/// The largest buffer that most kernels take.
const LARGEST_BUFFER: u64 = GIB;

pub struct Uring;

impl Backend for Uring {
    fn kinds(&self) -> &'static [Kind] {
        &[KIND]
    }

    fn device_names(&self) -> Vec<String> {
        vec![NAME.into()]
    }

    fn default_device(&self) -> Option<DefaultDevice> {
        Some(DefaultDevice {
            name: NAME.into(),
            announcement: None,
            shortcoming: Some("which pins pages but is not a NIC"),
        })
    }

    fn open(&self, _name: &str) -> Result<Box<dyn Device>> {
        Ok(Box::new(Ring::open()?))
    }

    fn lifecycle(&self, _: &Info, stopwatch: &Stopwatch, work: Work) -> Result<Lifecycle> {
        Lifecycle::of(Ring::open, stopwatch, work)
    }

    /// io_uring charges whole huge pages, and also its rings. VmPin does not show the rings.
    fn memlock_charge(&self, length: u64, page_size: u64) -> Option<u64> {
        Some(length.next_multiple_of(page_size) + MIB)
    }

    fn diagnose(&self, cause: &io::Error, length: u64) -> &'static str {
        match cause.raw_os_error().unwrap_or(0) {
            libc::EFAULT | libc::EINVAL if length > LARGEST_BUFFER => {
                "this kernel limits an io_uring buffer to 1 GiB; use smaller regions"
            }
            libc::ENOMEM => {
                "io_uring counts memlock per user, so other processes may have used it up"
            }
            libc::EFAULT => "the kernel could not pin the pages; see dmesg",
            _ => "see dmesg for the kernel's reason",
        }
    }
}

fn new_ring() -> Result<IoUring> {
    IoUring::new(1).map_err(|cause| {
        let error = Error::os("set up io_uring", &cause);
        match cause.raw_os_error() {
            Some(libc::ENOMEM) => error
                .hint(format!("a ring counts against memlock, which is {}", limits::memlock_text()))
                .hint(limits::MEMLOCK_FIX),
            _ => error
                .hint("a container's seccomp profile or the sysctl kernel.io_uring_disabled may block it")
                .hint(GET_VERBS),
        }
    })
}

fn iovec(extent: Extent) -> libc::iovec {
    libc::iovec {
        iov_base: extent.address as *mut _,
        iov_len: extent.length as usize,
    }
}

/// One ring, which holds one region at a time.
struct Ring {
    info: Info,
    ring: IoUring,
}

impl Ring {
    fn open() -> Result<Self> {
        let info = Info {
            name: NAME.into(),
            kind: &KIND,
            backend: &Uring,
            hardware: Hardware::default(),
            can: Capabilities {
                largest_buffer: Some(LARGEST_BUFFER),
                ..Capabilities::default()
            },
        };
        Ok(Self {
            info,
            ring: new_ring()?,
        })
    }
}

impl Device for Ring {
    fn info(&self) -> &Info {
        &self.info
    }

    fn prepare(
        &self,
        extent: Extent,
        _: Registration,
        _: &[Access],
    ) -> Result<Box<dyn Calls + '_>> {
        let buffers = extent.pieces(LARGEST_BUFFER).map(iovec).collect();
        Ok(Box::new(BufferSet {
            ring: &self.ring,
            buffers,
        }))
    }

    fn for_many_regions(&self) -> Box<dyn Device> {
        Box::new(Tables::new(&self.info))
    }

    fn unpins_many_regions_late(&self) -> bool {
        empties_slots_late()
    }
}

/// `IORING_REGISTER_BUFFERS`.
struct BufferSet<'a> {
    ring: &'a IoUring,
    buffers: Vec<libc::iovec>,
}

impl Calls for BufferSet<'_> {
    #[inline(always)]
    fn register(&mut self) -> io::Result<()> {
        // SAFETY: the kernel checks the ranges, and no I/O is ever submitted on them.
        unsafe { self.ring.submitter().register_buffers(&self.buffers) }
    }

    #[inline(always)]
    fn deregister(&mut self) -> io::Result<()> {
        self.ring.submitter().unregister_buffers()
    }
}

const SLOTS_PER_RING: usize = 1 << 14;
const MOST_RINGS: usize = 256;

/// Rings with tables of empty slots, for holding many regions. A slot is given out only once.
struct Tables {
    info: Info,
    rings: Vec<OnceCell<IoUring>>,
    used: Cell<usize>,
}

impl Tables {
    fn new(info: &Info) -> Self {
        let rings = (0..MOST_RINGS).map(|_| OnceCell::new()).collect();
        Self {
            info: info.clone(),
            rings,
            used: Cell::new(0),
        }
    }

    fn ring_for(&self, slot: usize) -> Result<&IoUring> {
        let Some(cell) = self.rings.get(slot / SLOTS_PER_RING) else {
            return Err(Error::new(format!(
                "mrbench holds at most {slot} io_uring buffers"
            )));
        };
        if let Some(ring) = cell.get() {
            return Ok(ring);
        }
        let ring = new_ring()?;
        ring.submitter()
            .register_buffers_sparse(SLOTS_PER_RING as u32)
            .tried("make an io_uring buffer table, which takes Linux 5.19")?;
        Ok(cell.get_or_init(|| ring))
    }
}

/// Whether emptying a slot only queues the unpinning, as in Linux 6.1, which does it a second later. This is tested,
/// because vendors backport io_uring.
fn empties_slots_late() -> bool {
    static IS_LATE: LazyLock<Option<bool>> = LazyLock::new(|| {
        let (page, ring) = (
            Mapping::touched(Memory::reference(), 1).ok()?,
            new_ring().ok()?,
        );
        ring.submitter().register_buffers_sparse(1).ok()?;
        let mut slot = Slot {
            ring: &ring,
            index: 0,
            buffer: iovec(page.extent()),
        };
        slot.register().ok()?;
        let pinned = Process::own().pinned_bytes();
        slot.deregister().ok()?;
        let is_late = pinned > 0 && Process::own().pinned_bytes() == pinned;
        ring.submitter().unregister_buffers().ok()?;
        Some(is_late)
    });
    *IS_LATE == Some(true)
}

impl Drop for Tables {
    /// The buffers are unregistered here. Closing the ring would unpin them later, during the next measurement.
    fn drop(&mut self) {
        for ring in self.rings.iter().filter_map(OnceCell::get) {
            let _ = ring.submitter().unregister_buffers();
        }
    }
}

impl Device for Tables {
    fn info(&self) -> &Info {
        &self.info
    }

    fn prepare(
        &self,
        extent: Extent,
        _: Registration,
        _: &[Access],
    ) -> Result<Box<dyn Calls + '_>> {
        let slot = self.used.get();
        let ring = self.ring_for(slot)?;
        self.used.set(slot + 1);
        Ok(Box::new(Slot {
            ring,
            index: (slot % SLOTS_PER_RING) as u32,
            buffer: iovec(extent),
        }))
    }

    fn for_many_regions(&self) -> Box<dyn Device> {
        Box::new(Self::new(&self.info))
    }
}

/// `IORING_REGISTER_BUFFERS_UPDATE`.
struct Slot<'a> {
    ring: &'a IoUring,
    index: u32,
    buffer: libc::iovec,
}

impl Slot<'_> {
    #[inline(always)]
    fn update(&self, buffer: libc::iovec) -> io::Result<()> {
        // SAFETY: the kernel checks the range, and no I/O is ever submitted on it.
        unsafe {
            self.ring
                .submitter()
                .register_buffers_update(self.index, &[buffer], None)
        }
    }
}

impl Calls for Slot<'_> {
    #[inline(always)]
    fn register(&mut self) -> io::Result<()> {
        self.update(self.buffer)
    }

    #[inline(always)]
    fn deregister(&mut self) -> io::Result<()> {
        self.update(iovec(Extent {
            address: 0,
            length: 0,
        }))
    }
}
