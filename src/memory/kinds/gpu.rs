//! CUDA device memory, which a NIC reaches through a peer-memory module or a dma-buf.

use crate::memory::cuda::{self, Attribute, Context, Gpu};
use crate::memory::residency::Residency;
use crate::memory::source::{Backing, Exporter, Reach, Source};
use crate::memory::{Extent, Options};
use crate::model::units::{self, MIB};
use crate::model::{Environment, Error, Op, Registration, Result};
use crate::sys::stopwatch::Stopwatch;
use crate::sys::{limits, pages};
use std::os::fd::OwnedFd;

pub struct GpuMemory;

fn number(options: &Options) -> u16 {
    options.gpu.unwrap_or(0)
}

/// The GPU that `--gpu` names. Having no GPU at all is `Unsupported`, and a wrong number is a bad request.
fn chosen(options: &Options) -> Result<Gpu> {
    cuda::count().map_err(|error| Error::unsupported(error.one_line()))?;
    Gpu::numbered(number(options))
}

impl Source for GpuMemory {
    fn name(&self) -> &'static str {
        "gpu"
    }

    fn help(&self) -> &'static str {
        "CUDA device memory of --gpu, through the peer-memory module"
    }

    fn calls(&self) -> &'static [&'static str] {
        &["cuMemAlloc(&p, size);"]
    }

    fn reach(&self) -> Reach {
        Reach::Gpu
    }

    fn backings(&self, options: &Options) -> Result<Vec<Box<dyn Backing>>> {
        Ok(vec![Box::new(Allocation {
            context: chosen(options)?.retain()?,
            address: None,
        })])
    }

    fn allows(&self, registration: Registration, options: &Options) -> Result<()> {
        if registration.is_on_demand() {
            return Err(Error::unsupported("GPU memory has no on-demand paging")
                .hint("use gpu+dmabuf, or gpu"));
        }
        let gpu = chosen(options)?;
        let lack = if !gpu.has(Attribute::GpuDirect) && !registration.exports() {
            Error::unsupported(format!("{gpu} has no GPUDirect RDMA"))
                .hint("data-centre and workstation GPUs have it")
        } else if registration.exports() && !gpu.has(Attribute::Dmabuf) {
            Error::unsupported(format!("{gpu} cannot export a dma-buf")).hint(cuda::DMABUF_NEEDS)
        } else if !registration.exports() && !cuda::has_peer_memory() {
            Error::unsupported("no peer-memory module is loaded").hint(cuda::PEER_MEMORY_FIX)
        } else {
            return Ok(());
        };
        Err(lack)
    }

    fn exporter(&self, extent: Extent, options: &Options) -> Result<Box<dyn Exporter>> {
        limits::raise_open_files();
        let context = chosen(options)?.retain()?;
        context.make_current()?;
        let start = extent.address - extent.address % pages::page_size();
        let end = (extent.address + extent.length).next_multiple_of(pages::page_size());
        Ok(Box::new(Range {
            context,
            pages: Extent {
                address: start,
                length: end - start,
            },
        }))
    }

    fn why_refused(&self, _length: u64, options: &Options) -> Option<Error> {
        let window = chosen(options)
            .ok()?
            .bar1_bytes()
            .map_or(String::new(), |bytes| {
                format!(" ({})", units::rough_size(bytes))
            });
        Some(Error::new(format!("all that is registered of a GPU must fit in its BAR1{window}, and the NIC must be able to reach that"))
            .hint("mrbench doctor checks BAR1, the IOMMU and the PCIe path"))
    }

    fn option(&self) -> Option<&'static str> {
        Some("--gpu")
    }

    fn flag(&self, options: &Options) -> Option<String> {
        (number(options) > 0).then(|| format!("--gpu {}", number(options)))
    }

    fn record(&self, options: &Options, record: &mut Environment) {
        let gpu = chosen(options).ok();
        record.set_option("gpu", number(options));
        record.set_or_empty("gpu_model", gpu.and_then(Gpu::model));
        record.set_or_empty("gpu_pci_address", gpu.and_then(Gpu::pci_address));
        record.set_or_empty("gpu_bar1_bytes", gpu.and_then(Gpu::bar1_bytes));
        record.set_or_empty("gpu_driver", cuda::driver_version());
    }
}

struct Allocation {
    context: Context,
    address: Option<u64>,
}

impl Backing for Allocation {
    /// The driver puts smaller allocations into a shared page, at any offset.
    fn page_size(&self) -> u64 {
        2 * MIB
    }

    /// It takes none of the host's memory, and the driver refuses what does not fit.
    fn admit(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    fn allocate(&mut self, length: u64) -> Result<Option<u64>> {
        self.address = Some(self.context.allocate(length)?);
        Ok(self.address)
    }

    fn prove(&self, _: &Residency) -> Result<()> {
        match self.address {
            Some(address) if self.context.is_device_memory(address)? => Ok(()),
            _ => Err(Error::new(
                "the CUDA driver says that the buffer is not in the GPU's memory",
            )),
        }
    }

    fn remark(&self) -> Option<String> {
        Some(format!("on {}", self.context.gpu))
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some(address) = self.address {
            self.context.free(address);
        }
    }
}

struct Range {
    context: Context,
    pages: Extent,
}

impl Exporter for Range {
    fn export(&self, stopwatch: &Stopwatch) -> Result<(OwnedFd, u64)> {
        let (file, ns) = stopwatch.time(&Op::EXPORT, || self.context.export(self.pages));
        let file = file.map_err(|status| {
            status.error(format_args!(
                "export {} as a dma-buf",
                units::size(self.pages.length)
            ))
        });
        Ok((file?, ns))
    }
}
