//! What may keep a NIC from registering a GPU's memory.

use crate::device::Info;
use crate::memory::cuda::{self, Attribute, Gpu};
use crate::model::Error;
use crate::model::units::rough_size;
use crate::sys::pci::{Function, Route};
use serde::Serialize;

#[derive(Serialize)]
pub struct GpuReport {
    pub number: u16,
    pub model: Option<String>,
    pub pci_address: Option<String>,
    pub memory_bytes: Option<u64>,
    pub bar1_bytes: Option<u64>,
    pub open_kernel_module: Option<bool>,
    pub exports_dmabuf: bool,
    pub peer_memory_module: bool,
    /// Absent where no IOMMU is in use.
    pub iommu_mode: Option<String>,
    /// The nearest first.
    pub nics: Vec<NicRoute>,
}

#[derive(Serialize)]
pub struct NicRoute {
    pub name: String,
    pub through: Route,
    pub iommu_mode: Option<String>,
}

impl GpuReport {
    pub fn all(nics: &[Info]) -> Vec<Self> {
        let gpus = (0..cuda::count().unwrap_or(0)).filter_map(|number| Gpu::numbered(number).ok());
        gpus.map(|gpu| Self::of(gpu, nics)).collect()
    }

    fn of(gpu: Gpu, nics: &[Info]) -> Self {
        let mut nics: Vec<_> = nics
            .iter()
            .filter_map(|nic| NicRoute::between(gpu, nic))
            .collect();
        nics.sort_by_key(|nic| nic.through);
        Self {
            number: gpu.number,
            model: gpu.model(),
            pci_address: gpu.pci_address(),
            memory_bytes: gpu.memory_bytes(),
            bar1_bytes: gpu.bar1_bytes(),
            open_kernel_module: cuda::is_open_module(),
            exports_dmabuf: gpu.has(Attribute::Dmabuf),
            peer_memory_module: cuda::has_peer_memory(),
            iommu_mode: gpu.pci().and_then(|function| function.iommu_mode()),
            nics,
        }
    }

    pub fn facts(&self) -> Vec<String> {
        let unknown = || "unknown".to_owned();
        let module = self
            .open_kernel_module
            .map(|open| if open { "open" } else { "proprietary" });
        let mut facts = vec![
            format!("kernel module: {}", module.unwrap_or("unknown")),
            format!(
                "dma-buf export: {}",
                if self.exports_dmabuf { "yes" } else { "no" }
            ),
            format!(
                "nvidia_peermem: {}",
                if self.peer_memory_module {
                    "loaded"
                } else {
                    "not loaded"
                }
            ),
            format!(
                "BAR1: {}, for {} of memory",
                self.bar1_bytes.map_or_else(unknown, rough_size),
                self.memory_bytes.map_or_else(unknown, rough_size)
            ),
            format!(
                "IOMMU mode: {}",
                self.iommu_mode.as_deref().unwrap_or("off")
            ),
        ];
        facts.extend(
            self.nics
                .iter()
                .map(|nic| format!("path to {}: {}", nic.name, nic.in_words())),
        );
        facts
    }

    pub fn obstacles(&self) -> Vec<Error> {
        let (gpu, nearest) = (format!("GPU {}", self.number), self.nics.first());
        let mut found = Vec::new();
        if self.open_kernel_module == Some(false) {
            found.push(
                Error::new("NVIDIA's proprietary kernel module has no dma-buf")
                    .hint("for gpu+dmabuf, install the open one"),
            );
        } else if !self.exports_dmabuf {
            found.push(
                Error::new(format!("{gpu} cannot export a dma-buf")).hint(cuda::DMABUF_NEEDS),
            );
        }
        if nearest.is_some() && !self.peer_memory_module {
            found.push(Error::new("the gpu mode lacks nvidia_peermem").hint(cuda::PEER_MEMORY_FIX));
        }
        if let Some(window) = self
            .bar1_bytes
            .filter(|&window| Some(window) < self.memory_bytes)
        {
            found.push(
                Error::new(format!(
                    "less than {} of {gpu} can be registered at once, which is its BAR1",
                    rough_size(window)
                ))
                .hint("turn on Resizable BAR and Above 4G Decoding in the firmware's set-up"),
            );
        }
        if let Some(nic) = nearest {
            let modes = [&self.iommu_mode, &nic.iommu_mode];
            if modes.into_iter().flatten().any(|mode| mode != "identity") {
                found.push(Error::new(format!("the IOMMU translates between {gpu} and {}, which can break or slow peer traffic", nic.name))
                    .hint("boot with iommu=pt"));
            }
            if nic.through != Route::Switch {
                found.push(Error::new(format!("the way from {gpu} to its nearest NIC, {}, is {}", nic.name, nic.in_words()))
                    .hint("peer traffic there is slower or fails; prefer a GPU and a NIC under one PCIe switch"));
            }
        }
        found
    }
}

impl NicRoute {
    fn between(gpu: Gpu, nic: &Info) -> Option<Self> {
        let function = Function::at(nic.hardware.pci_address.as_ref()?);
        Some(Self {
            name: nic.name.clone(),
            through: gpu.pci()?.route_to(&function)?,
            iommu_mode: nic.hardware.iommu_mode.clone(),
        })
    }

    fn in_words(&self) -> &'static str {
        match self.through {
            Route::Switch => "through a PCIe switch",
            Route::HostBridge => "through the CPU's host bridge",
            Route::NumaNode => "across host bridges",
            Route::Sockets => "across NUMA nodes",
        }
    }
}
