//! What a device is and what it says it can do.

use super::backend::Backend;
use crate::memory::{Memory, Reach};
use crate::model::{Environment, Error, Registration, Result};
use crate::sys::{files, pci};
use serde::{Deserialize, Serialize};
use std::fmt;

/// Rights that a region can be given.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Hash,
    PartialOrd,
    Ord,
    clap::ValueEnum,
    Serialize,
    Deserialize,
)]
pub enum Access {
    LocalWrite,
    RemoteRead,
    RemoteWrite,
    RemoteAtomic,
    RelaxedOrdering,
    /// Memory windows may be bound to the region.
    #[value(skip)]
    BindWindows,
}

pub const VERBS_CALLS: &str = "ibv_reg_mr() and ibv_dereg_mr()";

/// A kind of device. It decides how the figures may be described.
pub struct Kind {
    /// The value of `device_kind` in a run's record.
    pub name: &'static str,
    pub description: &'static str,
    pub class: Class,
    /// The line of C that registers LENGTH bytes at START with this kind of device.
    pub call: &'static str,
    /// The functions that `reg` and `dereg` time, as words for a sentence.
    pub timed_calls: &'static str,
    /// What its figures are, if they are not a NIC's.
    pub caveat: Option<&'static str>,
    /// How the names of such devices begin. This identifies the kind in results that have no environment.csv.
    pub name_prefixes: &'static [&'static str],
}

/// How much of a real registration a device does, from least to most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Class {
    PinningOnly,
    Software,
    Hardware,
}

#[derive(Clone)]
pub struct Info {
    pub name: String,
    pub kind: &'static Kind,
    pub backend: &'static dyn Backend,
    pub hardware: Hardware,
    pub can: Capabilities,
}

/// Facts for environment.csv. A fact that the device does not have is `None`.
#[derive(Clone, Default)]
pub struct Hardware {
    pub driver: Option<String>,
    pub driver_version: Option<String>,
    pub firmware: Option<String>,
    pub board: Option<String>,
    pub numa_node: Option<String>,
    pub iommu_mode: Option<String>,
    pub pcie_link: Option<String>,
    pub pcie_link_max: Option<String>,
    pub pci_address: Option<String>,
    pub is_virtual_function: bool,
    pub link: Option<PortLink>,
    /// For a library: its version, provider, variables, and the device that it registers on.
    pub library: Environment,
    /// The GPU's number, if the device is a GPU.
    pub gpu: Option<u16>,
}

impl Hardware {
    pub(super) fn of_pci(function: &pci::Function) -> Self {
        let link = |which: &str| {
            let speed = function.text(&format!("{which}_link_speed"))?;
            let width = function.text(&format!("{which}_link_width"))?;
            Some(format!("{speed} x{width}"))
        };
        let driver = std::fs::read_link(function.0.join("driver"));
        Self {
            driver: driver.ok().map(|link| files::name(&link)),
            driver_version: function.text("driver/module/version"),
            numa_node: function.text("numa_node"),
            iommu_mode: function.iommu_mode(),
            pcie_link: link("current"),
            pcie_link_max: link("max"),
            pci_address: function.address(),
            is_virtual_function: function.0.join("physfn").exists(),
            ..Self::default()
        }
    }
}

/// The state of a port, as /sys shows it.
#[derive(Clone)]
pub struct PortLink {
    pub port: String,
    pub state: String,
    pub layer: Option<String>,
    /// As in `2.5 Gb/sec (1X SDR)`.
    pub rate: Option<String>,
}

impl PortLink {
    /// Ranks ports: an active one first, and then the faster one.
    pub fn merit(&self) -> (bool, u64) {
        let number = self.rate.as_deref().and_then(|rate| rate.split(' ').next());
        let gbit: f64 = number.and_then(|number| number.parse().ok()).unwrap_or(0.0);
        (self.state == "active", (gbit * 1000.0) as u64)
    }
}

impl fmt::Display for PortLink {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "port {} {}", self.port, self.state)?;
        let mut facts = [&self.layer, &self.rate].into_iter().flatten();
        facts.try_for_each(|fact| write!(f, ", {fact}"))
    }
}

/// The default is a device that pins memory, with no known limit, and does nothing else.
#[derive(Clone, Default)]
pub struct Capabilities {
    pub odp: bool,
    pub implicit_odp: bool,
    /// Whether on-demand regions can be sent from and received into.
    pub odp_traffic: bool,
    pub dmabuf: Dmabuf,
    /// Whether it can be given a GPU's memory by address.
    pub peer_memory: bool,
    pub queue_pairs: bool,
    /// Why mrbench cannot connect queue pairs on this device. The text follows the device's name in a sentence.
    pub why_no_traffic: Option<&'static str>,
    pub protection_domains: bool,
    pub access_rights: bool,
    /// Whether the driver accepts the flag for relaxed ordering and ignores it.
    pub ignores_relaxed_ordering: bool,
    /// Whether registering only faults the pages in, and pins nothing.
    pub only_populates: bool,
    pub max_mr_size: Option<u64>,
    pub max_mr: Option<u64>,
    /// A longer region is registered as several buffers in one call.
    pub largest_buffer: Option<u64>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Dmabuf {
    #[default]
    None,
    /// The device is a GPU. It can export dma-bufs, but not register them.
    Exports,
    Registers,
}

impl Info {
    /// Whether it can register this memory in the way that the mode says.
    pub fn check_memory(&self, memory: Memory) -> Result<()> {
        let (name, registration) = (&self.name, memory.mode.registration);
        self.check_registration(registration)?;
        if registration.exports() && self.can.dmabuf == Dmabuf::None {
            return Err(Error::unsupported(format!("{name} cannot register a dma-buf"))
                .hint("mlx5 can with Linux 5.12 and rdma-core 34, and EFA with rdma-core 38; -d cuda times the export alone"));
        }
        if memory.reach() == Reach::Gpu && !registration.exports() && !self.can.peer_memory {
            return Err(
                Error::unsupported(format!("{name} cannot register GPU memory"))
                    .hint("use a NIC for GPU memory"),
            );
        }
        memory.check_registration()
    }

    /// Goes by the capability bits, because the errno for missing ODP differs between kernels.
    pub fn check_registration(&self, registration: Registration) -> Result<()> {
        let name = &self.name;
        if registration.is_cached() && !self.backend.has_cache() {
            return Err(
                Error::unsupported(format!("{name} has no registration cache"))
                    .hint("the devices ucx and libfabric have one"),
            );
        }
        if registration.is_on_demand() && self.backend.has_cache() {
            return Err(Error::unsupported(format!(
                "mrbench does not ask {name} for ODP"
            )));
        }
        if registration.is_on_demand() && !self.can.odp {
            return Err(Error::unsupported(format!("{name} has no on-demand paging"))
                .hint("mlx5 has it, and Soft-RoCE from Linux 6.15, as in: mrbench lab -- mrbench sweep"));
        }
        if registration == Registration::OdpImplicit && !self.can.implicit_odp {
            return Err(
                Error::unsupported(format!("{name} has no implicit on-demand paging"))
                    .hint("mlx5 has it"),
            );
        }
        Ok(())
    }

    /// Fails if the device would ignore a right, because the result would be labelled with rights that the region did not
    /// have.
    pub fn check_access(&self, access: &[Access]) -> Result<()> {
        if self.can.ignores_relaxed_ordering && access.contains(&Access::RelaxedOrdering) {
            return Err(Error::unsupported(format!(
                "the driver of {} ignores relaxed-ordering",
                self.name
            ))
            .hint("leave it out of --access; only mlx5 from Linux 5.6, and bnxt_re from 6.12, act on it"));
        }
        Ok(())
    }

    /// Whether such regions can be sent from and received into.
    pub fn check_traffic(&self, registration: Registration) -> Result<()> {
        self.check_queue_pairs()?;
        if let Some(why) = self.can.why_no_traffic {
            return Err(Error::unsupported(format!("{} {why}", self.name))
                .hint("the commands that move no data work on it"));
        }
        self.check_registration(registration)?;
        if registration.is_on_demand() && !self.can.odp_traffic {
            return Err(Error::unsupported(format!(
                "{} has no on-demand paging for RC send and receive",
                self.name
            )));
        }
        Ok(())
    }

    pub fn check_queue_pairs(&self) -> Result<()> {
        self.can
            .queue_pairs
            .then_some(())
            .ok_or_else(|| self.no_queue_pairs())
    }

    pub(super) fn no_queue_pairs(&self) -> Error {
        Error::unsupported(format!(
            "{} has no queue pairs, so it cannot move data",
            self.name
        ))
        .hint("use a verbs device; without one, put `mrbench lab --` before this command")
    }
}
