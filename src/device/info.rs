//! What a device is and what it says it can do.

use super::backend::Backend;
use crate::model::{Error, Registration, Result};
use serde::{Deserialize, Serialize};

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
}

/// What sort of thing a device is, and so what its figures are worth.
pub struct Kind {
    /// The value of `device_kind` in a run's record.
    pub name: &'static str,
    pub description: &'static str,
    pub realism: Realism,
    /// What its figures are, if they are not a NIC's.
    pub caveat: Option<&'static str>,
    /// How such devices' names begin, for results that have lost their record.
    pub name_prefixes: &'static [&'static str],
}

/// How much of a real registration a device does, from least to most.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Realism {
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

/// For the record. What a device does not have is None.
#[derive(Clone, Default)]
pub struct Hardware {
    pub driver: Option<String>,
    pub driver_version: Option<String>,
    pub firmware: Option<String>,
    pub board: Option<String>,
    pub numa_node: Option<String>,
    pub iommu_mode: Option<String>,
}

/// The default is a device that pins memory, with no known limit, and does nothing else.
#[derive(Clone, Default)]
pub struct Capabilities {
    pub odp: bool,
    pub implicit_odp: bool,
    /// Whether on-demand regions can be sent from and received into.
    pub odp_traffic: bool,
    pub queue_pairs: bool,
    pub protection_domains: bool,
    pub access_rights: bool,
    pub max_mr_size: Option<u64>,
    pub max_mr: Option<u64>,
    /// A longer region is registered as several buffers in one call.
    pub largest_buffer: Option<u64>,
}

impl Info {
    /// Judges by the capability bits: the errno for missing ODP differs between kernels.
    pub fn check_registration(&self, registration: Registration) -> Result<()> {
        let name = &self.name;
        if registration.is_on_demand() && !self.can.odp {
            return Err(Error::unsupported(format!("{name} has no on-demand paging"))
                .hint("mlx5 has it, and Soft-RoCE from Linux 6.15, as in: mrbench lab -- mrbench sweep"));
        }
        if registration == Registration::OdpImplicit && !self.can.implicit_odp {
            return Err(
                Error::unsupported(format!("{name} has no implicit on-demand paging"))
                    .hint("mlx5 has it; Soft-RoCE does not"),
            );
        }
        Ok(())
    }

    /// Whether such regions can be sent from and received into.
    pub fn check_traffic(&self, registration: Registration) -> Result<()> {
        if !self.can.queue_pairs {
            return Err(self.no_queue_pairs());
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

    pub(super) fn no_queue_pairs(&self) -> Error {
        Error::unsupported(format!(
            "{} has no queue pairs, so it cannot move data",
            self.name
        ))
        .hint("use a verbs device; without one, put `mrbench lab --` before this command")
    }
}
