//! `cuMemHostRegister`: pinning host memory for a GPU. It is never the default.

use crate::device::backend::{Backend, Calls, Device, Lifecycle, Work};
use crate::device::info::{Access, Capabilities, Class, Dmabuf, Hardware, Info, Kind};
use crate::memory::Extent;
use crate::memory::cuda::{self, Attribute, Context, Gpu, Status};
use crate::model::{Error, Registration, Result};
use crate::sys::stopwatch::Stopwatch;
use std::io;
use std::sync::Arc;

const NAME: &str = "cuda";
const KIND: Kind = Kind {
    name: NAME,
    description: "a GPU's driver, not a NIC",
    class: Class::PinningOnly,
    call: "cuMemHostRegister(START, LENGTH, 0);",
    timed_calls: "cuMemHostRegister() and cuMemHostUnregister()",
    caveat: Some("the CUDA driver's calls"),
    name_prefixes: &[NAME],
};

pub struct Cuda;

/// `cuda` alone is GPU 0.
fn number_in(name: &str) -> Option<u16> {
    match name.strip_prefix(NAME)? {
        "" => Some(0),
        rest => rest.strip_prefix(':')?.parse().ok(),
    }
}

impl Backend for Cuda {
    fn kinds(&self) -> &'static [Kind] {
        &[KIND]
    }

    fn device_names(&self) -> Vec<String> {
        let names = (0..cuda::count().unwrap_or(0)).map(|number| match number {
            0 => NAME.into(),
            _ => format!("{NAME}:{number}"),
        });
        names.collect()
    }

    fn answers_to(&self, name: &str) -> bool {
        number_in(name).is_some()
    }

    fn open(&self, name: &str) -> Result<Box<dyn Device>> {
        let gpu = Gpu::numbered(number_in(name).unwrap_or(0))?;
        Ok(Box::new(Opened::new(describe(gpu, name), gpu)?))
    }

    fn lifecycle(&self, info: &Info, stopwatch: &Stopwatch, work: Work) -> Result<Lifecycle> {
        let (gpu, info) = (Gpu::numbered(info.hardware.gpu.unwrap_or(0))?, info.clone());
        Lifecycle::of(|| Opened::new(info, gpu), stopwatch, work)
    }

    fn memlock_charge(&self, _length: u64, _page_size: u64) -> Option<u64> {
        None
    }

    fn diagnose(&self, cause: &io::Error, _length: u64) -> &'static str {
        Status::inside(cause).map_or("see dmesg", Status::diagnosis)
    }

    /// A missing GPU is an obstacle only if NVIDIA's driver is installed.
    fn why_missing(&self) -> Option<Error> {
        cuda::count().err().filter(|_| cuda::is_installed())
    }
}

fn describe(gpu: Gpu, name: &str) -> Info {
    Info {
        name: name.into(),
        kind: &KIND,
        backend: &Cuda,
        hardware: Hardware {
            driver: Some("nvidia".into()),
            driver_version: cuda::driver_version(),
            board: gpu.model(),
            gpu: Some(gpu.number),
            ..gpu.pci().as_ref().map(Hardware::of_pci).unwrap_or_default()
        },
        can: Capabilities {
            dmabuf: Dmabuf::Exports,
            only_populates: gpu.has(Attribute::UsesHostPageTables),
            ..Capabilities::default()
        },
    }
}

#[derive(Clone)]
struct Opened {
    info: Info,
    context: Arc<Context>,
}

impl Opened {
    fn new(info: Info, gpu: Gpu) -> Result<Self> {
        Ok(Self {
            info,
            context: Arc::new(gpu.retain()?),
        })
    }
}

impl Device for Opened {
    fn info(&self) -> &Info {
        &self.info
    }

    /// The CUDA context is made current here, because a region is used by the thread that prepared it.
    fn prepare(
        &self,
        extent: Extent,
        registration: Registration,
        _: &[Access],
    ) -> Result<Box<dyn Calls + '_>> {
        let gpu = self.context.gpu;
        if !registration.exports() && !gpu.has(Attribute::HostRegister) {
            return Err(Error::unsupported(format!(
                "{gpu} cannot register host memory"
            )));
        }
        self.context.make_current()?;
        Ok(Box::new(HostRange {
            context: &self.context,
            extent,
        }))
    }

    fn for_many_regions(&self) -> Box<dyn Device> {
        Box::new(self.clone())
    }
}

struct HostRange<'a> {
    context: &'a Context,
    extent: Extent,
}

impl Calls for HostRange<'_> {
    #[inline(always)]
    fn register(&mut self) -> io::Result<()> {
        self.context.register(self.extent).map_err(io::Error::other)
    }

    #[inline(always)]
    fn deregister(&mut self) -> io::Result<()> {
        self.context
            .unregister(self.extent.address)
            .map_err(io::Error::other)
    }
}
