//! What UCX and libfabric share: acting as a device, and proving that a timed call really registered.

use super::verbs::{self, Verbs};
use crate::device::backend::{Backend, Calls, Device, Lifecycle, Work};
use crate::device::info::{Access, Capabilities, Class, Hardware, Info, Kind};
use crate::memory::{Extent, Mapping, Memory};
use crate::model::{Context, Environment, Error, Op, Registration, Result, units};
use crate::sys::pages::page_size;
use crate::sys::process::Process;
use crate::sys::stopwatch::Stopwatch;
use itertools::Itertools;
use std::cell::{Cell, RefCell};
use std::ffi::c_void;
use std::io;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

const ON_A_NIC: Kind = Kind {
    name: "library-on-nic",
    description: "a library on a NIC",
    class: Class::Hardware,
    call: verbs::CALL,
    timed_calls: "ucp_mem_map() of UCX or fi_mr_reg() of libfabric",
    caveat: None,
    name_prefixes: &[],
};
const ON_SOFTWARE: Kind = Kind {
    name: "library-on-software",
    description: "a library on software RDMA, not a NIC",
    class: Class::Software,
    caveat: Some("a library on a software device"),
    ..ON_A_NIC
};
/// The kind for a provider whose hardware is not known, and for a summary without its environment.csv.
const ON_ANYTHING: Kind = Kind {
    name: "library-on-unknown",
    description: "a library",
    caveat: Some("a library on an unknown device"),
    name_prefixes: &["ucx", "libfabric"],
    ..ON_SOFTWARE
};

/// A library that is open on one device.
pub trait Library: Sized + Send + Sync + 'static {
    /// The device's name, without any `:choice` after it.
    const NAME: &str;
    /// The prefix of its environment variables.
    const VARIABLES: &str;
    const CACHE_OFF: &[(&str, &str)];
    /// The variable that limits the bytes in its cache.
    const CACHE_SIZE: &str;

    /// Opens the first candidate for which `accepts` is true. `choice` is the part of the device's name after the colon.
    fn open(choice: Option<&str>, accepts: fn(&Self) -> Result<()>) -> Result<(Self, Description)>;

    /// `key` is unique to this region. Some providers need the caller to choose the key.
    fn register(&self, extent: Extent, key: u64) -> io::Result<*mut c_void>;

    /// # Safety
    /// `region` came from `register`, and has not been deregistered.
    unsafe fn deregister(&self, region: *mut c_void) -> io::Result<()>;
}

pub struct Description {
    pub version: String,
    pub provider: String,
    pub underlying_device: String,
}

static HAS_CACHE: OnceLock<bool> = OnceLock::new();

fn new_key() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The libraries read their settings once, so only the first choice in a process counts.
pub fn choose_cache(wanted: bool) -> bool {
    *HAS_CACHE.get_or_init(|| wanted)
}

/// Sets these variables while `work` runs, because the libraries take settings only from the environment.
pub fn with_variables<T>(variables: &[(&str, &str)], work: impl FnOnce() -> T) -> T {
    let earlier = variables
        .iter()
        .map(|(name, _)| std::env::var_os(name))
        .collect_vec();
    // SAFETY: devices are opened before mrbench starts any thread that reads the environment.
    let set = |name: &str, value: Option<&std::ffi::OsStr>| unsafe {
        match value {
            Some(value) => std::env::set_var(name, value),
            None => std::env::remove_var(name),
        }
    };
    variables
        .iter()
        .for_each(|(name, value)| set(name, Some(value.as_ref())));
    let result = work();
    variables
        .iter()
        .zip(&earlier)
        .for_each(|((name, _), value)| set(name, value.as_deref()));
    result
}

/// A function of a library that is never unloaded.
///
/// # Safety
/// `F` is the function's type.
pub unsafe fn function<F: Copy>(file: &str, name: &str) -> Result<F> {
    let failed = |cause| {
        Error::new(format!("cannot load {file}: {cause}"))
            .hint("install the library, or put it on LD_LIBRARY_PATH")
    };
    // SAFETY: this runs the library's initialisers, as linking would. The caller vouches for the type.
    unsafe {
        let library = std::mem::ManuallyDrop::new(libloading::Library::new(file).map_err(failed)?);
        library
            .get(name.as_bytes())
            .map(|found| *found)
            .map_err(failed)
    }
}

pub struct Layer<L>(PhantomData<fn() -> L>);

impl<L: Library> Layer<L> {
    pub const BACKEND: Self = Self(PhantomData);

    fn opened(name: &str) -> Result<Opened<L>> {
        let variables = if choose_cache(false) {
            &[]
        } else {
            L::CACHE_OFF
        };
        let choice = name.split_once(':').map(|(_, choice)| choice);
        let accepts = |library: &L| Probe::new()?.pins(library).map(drop);
        let (library, description) = with_variables(variables, || L::open(choice, accepts))?;
        let below = Verbs
            .answers_to(&description.underlying_device)
            .then(|| Verbs.open(&description.underlying_device));
        let below = below.transpose()?.map(|device| device.info().clone());
        let kind = match &below {
            Some(info) if info.kind.class < Class::Hardware => &ON_SOFTWARE,
            // Slingshot is the NIC that has no verbs.
            None if !description.provider.starts_with("cxi") => &ON_ANYTHING,
            _ => &ON_A_NIC,
        };
        let info = Info {
            name: name.into(),
            kind,
            backend: &Self::BACKEND,
            hardware: Hardware {
                library: Self::record(description),
                ..below.map(|info| info.hardware).unwrap_or_default()
            },
            can: Capabilities::default(),
        };
        Ok(Opened {
            info,
            library: Arc::new(library),
            proves_each_region: true,
        })
    }

    fn record(description: Description) -> Environment {
        let mut record = Environment::default();
        record.set("library_version", description.version);
        record.set("library_provider", description.provider);
        record.set("underlying_device", description.underlying_device);
        let names = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
        for name in names.filter(|name| name.starts_with(L::VARIABLES)).sorted() {
            record.set_variable(&name, std::env::var_os(&name));
        }
        record
    }
}

impl<L: Library> Backend for Layer<L> {
    fn kinds(&self) -> &'static [Kind] {
        &[ON_A_NIC, ON_SOFTWARE, ON_ANYTHING]
    }

    fn device_names(&self) -> Vec<String> {
        Self::opened(L::NAME)
            .map(|_| L::NAME.into())
            .into_iter()
            .collect()
    }

    fn answers_to(&self, name: &str) -> bool {
        name.split(':').next() == Some(L::NAME)
    }

    fn has_cache(&self) -> bool {
        true
    }

    fn open(&self, name: &str) -> Result<Box<dyn Device>> {
        Ok(Box::new(Self::opened(name)?))
    }

    fn lifecycle(&self, info: &Info, _: &Stopwatch, _: Work) -> Result<Lifecycle> {
        Err(Error::unsupported(format!(
            "opening {} includes mrbench's own checks, so it is not timed",
            info.name
        )))
    }

    fn memlock_charge(&self, length: u64, page_size: u64) -> Option<u64> {
        Verbs.memlock_charge(length, page_size)
    }

    fn diagnose(&self, _: &io::Error, _length: u64) -> &'static str {
        "for the library's own reason, set UCX_LOG_LEVEL=diag or FI_LOG_LEVEL=warn"
    }
}

struct Opened<L> {
    info: Info,
    library: Arc<L>,
    /// False where regions may overlap, so that a hit in the cache is no fault.
    proves_each_region: bool,
}

thread_local! {
    static PROBE: RefCell<Result<Probe>> = RefCell::new(Probe::new());
    /// Whether the driver counts pinned pages in VmPin. A region cannot be proven without that.
    static IS_COUNTED: Cell<bool> = const { Cell::new(false) };
}

/// Pages on which to test a library. No page is used twice or unmapped, so no cache has seen it before.
struct Probe {
    pages: Mapping,
    used: u64,
}

impl Probe {
    const PAGES: u64 = 8192;

    fn new() -> Result<Self> {
        Ok(Self {
            pages: Mapping::untouched(Memory::reference(), Self::PAGES * page_size())?,
            used: 0,
        })
    }

    /// Fails unless registering a page pins it. Returns whether the page stays pinned after deregistering, if VmPin shows
    /// that.
    fn pins<L: Library>(&mut self, library: &L) -> Result<Option<bool>> {
        if self.used + 2 >= Self::PAGES {
            std::mem::forget(std::mem::replace(self, Self::new()?));
        }
        // A page is skipped, because a cache would merge neighbouring regions.
        self.used += 2;
        let page = self
            .pages
            .extent()
            .part(self.used * page_size(), page_size());
        let before = Process::own().pinned_bytes();
        let region = library.register(page, new_key()).tried("register a page")?;
        let (during, mut resident) = (Process::own().pinned_bytes(), 0u8);
        // SAFETY: the region has just been made, and one page needs one byte.
        unsafe {
            libc::mincore(page.address as *mut c_void, 1, &mut resident);
            library.deregister(region).tried("deregister a page")?;
        }
        if during <= before && resident & 1 == 0 {
            return Err(Error::new(format!("{} pins nothing here, so there is no registration to measure", L::NAME))
                .hint("choose a provider or transport that uses RDMA; tcp and shared memory register nothing"));
        }
        Ok((during > before).then(|| Process::own().pinned_bytes() >= during))
    }
}

impl<L: Library> Device for Opened<L> {
    fn info(&self) -> &Info {
        &self.info
    }

    fn prove(&self, registration: Registration) -> Result<()> {
        let (name, wanted) = (&self.info.name, registration.is_cached());
        if wanted != choose_cache(wanted) {
            return Err(Error::unsupported(format!(
                "the cache of {name} is on or off for a whole process"
            ))
            .hint("measure the cached modes apart from the others, or use mrbench sweep"));
        }
        let is_kept = PROBE.with_borrow_mut(|probe| {
            let probe = probe.as_mut().map_err(|error| error.clone())?;
            // The first call makes a cache release the memory that earlier cases have unmapped.
            probe.pins(&*self.library).and(probe.pins(&*self.library))
        })?;
        IS_COUNTED.set(is_kept.is_some());
        match is_kept {
            Some(true) if !wanted => Err(Error::new(format!(
                "the cache of {name} is on, and mrbench cannot turn it off"
            ))),
            Some(false)
                if wanted
                    && self
                        .info
                        .hardware
                        .library
                        .get("library_provider")
                        .is_some_and(|it| it.starts_with("efa")) =>
            {
                Err(Error::unsupported(
                    "on EFA, libfabric has no cache for a program's own registrations",
                ))
            }
            Some(false) if wanted => Err(Error::new(format!("the cache of {name} is off")).hint(
                format!("check its variables, such as {}", L::CACHE_OFF[0].0),
            )),
            _ => Ok(()),
        }
    }

    fn prepare(
        &self,
        extent: Extent,
        registration: Registration,
        _: &[Access],
    ) -> Result<Box<dyn Calls + '_>> {
        let is_unproven = self.proves_each_region && IS_COUNTED.get();
        Ok(Box::new(Range {
            library: &*self.library,
            extent,
            key: new_key(),
            region: std::ptr::null_mut(),
            is_unproven,
            is_cached: registration.is_cached(),
            pinned_with_it: None,
        }))
    }

    fn for_many_regions(&self) -> Box<dyn Device> {
        Box::new(Self {
            info: self.info.clone(),
            library: self.library.clone(),
            proves_each_region: false,
        })
    }
}

struct Range<'a, L> {
    library: &'a L,
    extent: Extent,
    key: u64,
    region: *mut c_void,
    is_unproven: bool,
    is_cached: bool,
    /// What the process had pinned after the first call. It is cleared once the cache is shown to have kept the region.
    pinned_with_it: Option<u64>,
}

impl<L: Library> Range<'_, L> {
    /// Checks that the cache has kept the region. A full cache evicts at the next call, so this registers another page
    /// first.
    fn prove_the_hit(&self, pinned_with_it: u64) -> io::Result<()> {
        let _ = PROBE.with_borrow_mut(|probe| probe.as_mut().map(|it| it.pins(self.library)).ok());
        let length = self.extent.length.next_multiple_of(page_size());
        if Process::own().pinned_bytes() + length > pinned_with_it + page_size() {
            return Ok(());
        }
        let cause = format!(
            "the cache of {} does not keep a region of {}, so there is no hit to measure; raise {}",
            L::NAME,
            units::size(self.extent.length),
            L::CACHE_SIZE
        );
        Err(io::Error::new(io::ErrorKind::Unsupported, cause))
    }
}

impl<L: Library> Calls for Range<'_, L> {
    #[inline(always)]
    fn register(&mut self) -> io::Result<()> {
        self.library
            .register(self.extent, self.key)
            .map(|region| self.region = region)
    }

    #[inline(always)]
    fn deregister(&mut self) -> io::Result<()> {
        // SAFETY: `Region` deregisters only what it has registered.
        unsafe { self.library.deregister(self.region) }
    }

    /// A region's first call must pin all of it, whether the cache is on or off.
    fn timed_register(&mut self, stopwatch: &Stopwatch) -> (io::Result<()>, u64) {
        if let Some(Err(miss)) = self
            .pinned_with_it
            .take()
            .map(|pinned| self.prove_the_hit(pinned))
        {
            return (Err(miss), 0);
        }
        let before = std::mem::take(&mut self.is_unproven).then(|| Process::own().pinned_bytes());
        let (result, ns) = stopwatch.time(&Op::REG, || self.register());
        if result.is_ok()
            && before
                .is_some_and(|before| Process::own().pinned_bytes() < before + self.extent.length)
        {
            let _ = self.deregister();
            return (
                Err(io::Error::other(
                    "the library did not pin the whole of a new buffer",
                )),
                ns,
            );
        }
        self.pinned_with_it = before
            .filter(|_| self.is_cached)
            .map(|_| Process::own().pinned_bytes());
        (result, ns)
    }
}
