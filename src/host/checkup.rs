//! What `mrbench doctor` finds. Each mode is tried for real, on one page.

use super::limits::{self, Room};
use super::{diagnose, environment, files};
use crate::device::{self, Device};
use crate::error::{Error, Kind, Result};
use crate::memory::{Mapping, Pool, page_size};
use crate::mode::Mode;
use crate::results::{DeviceKind, Status};
use crate::units::{self, GIB};
use crate::workload::timed;
use clap::ValueEnum;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Checkup {
    pub kernel: String,
    pub clock: &'static str,
    pub libibverbs: Option<String>,
    pub limits: Limits,
    pub devices: Vec<DeviceReport>,
    pub obstacles: Vec<Obstacle>,
}

#[derive(Serialize)]
pub struct Limits {
    /// Absent where no limit applies.
    pub memlock_bytes: Option<u64>,
    pub largest_buffer_bytes: u64,
    pub largest_pin_bytes: u64,
    pub max_map_count: Option<u64>,
    pub hugetlb_free_bytes: BTreeMap<String, u64>,
}

#[derive(Serialize)]
pub struct DeviceReport {
    pub name: String,
    pub kind: &'static str,
    pub description: &'static str,
    pub driver: Option<String>,
    pub firmware: Option<String>,
    pub max_mr_size: Option<u64>,
    pub max_mr: Option<u64>,
    pub modes: Vec<ModeReport>,
}

#[derive(Serialize)]
pub struct ModeReport {
    pub mode: String,
    pub status: &'static str,
    pub note: String,
}

#[derive(Serialize)]
pub struct Obstacle {
    pub problem: String,
    pub fix: String,
}

impl Checkup {
    pub fn run() -> Self {
        limits::raise_memlock();
        let names = device::verbs_names();
        let mut obstacles: Vec<_> = diagnose::missing_devices(&names).into_iter().collect();
        let mut devices = Vec::new();
        for name in names.iter().map(String::as_str).chain([device::IO_URING]) {
            match Device::open(name) {
                Ok(device) => devices.push(examine(&device)),
                Err(error) => obstacles.push(error),
            }
        }
        obstacles.extend(host_obstacles());
        if names.is_empty() {
            obstacles.extend(crate::lab::check_tools().err());
        }
        let largest = Room::now().largest();
        let pool = |pool: Pool| (units::size(pool.page), pool.free * pool.page);
        let obstacle = |error: Error| Obstacle {
            problem: error.lines[0].clone(),
            fix: error.lines[1..].join("; "),
        };
        Self {
            kernel: environment::kernel(),
            clock: environment::clock().name(),
            libibverbs: environment::libibverbs_version(),
            limits: Limits {
                memlock_bytes: limits::memlock(),
                largest_buffer_bytes: largest,
                largest_pin_bytes: limits::memlock().map_or(largest, |limit| limit.min(largest)),
                max_map_count: limits::max_map_count(),
                hugetlb_free_bytes: Pool::all().into_iter().map(pool).collect(),
            },
            devices,
            obstacles: obstacles.into_iter().map(obstacle).collect(),
        }
    }
}

fn examine(device: &Device) -> DeviceReport {
    let attempt = |mode: Mode| -> Result<()> {
        device.check_mode(mode)?;
        let buffer = Mapping::touched(mode.backing(), page_size())?;
        timed::pair(
            &device.prepare(buffer.extent(0, page_size()), mode, &[])?,
            0,
        )
        .map(drop)
    };
    let report = |&mode: &Mode| {
        let (status, note) = match attempt(mode) {
            Ok(()) => (Status::Ok, String::new()),
            Err(error) if error.kind == Kind::Unsupported => {
                (Status::Unsupported, error.one_line())
            }
            Err(error) => (Status::Failed, error.one_line()),
        };
        ModeReport {
            mode: mode.to_string(),
            status: status.name(),
            note,
        }
    };
    let info = device.info.clone();
    DeviceReport {
        name: info.name,
        kind: info.kind.name(),
        description: match info.kind {
            DeviceKind::Nic => "a NIC",
            DeviceKind::Software => "software RDMA, not a NIC",
            DeviceKind::IoUring => "page pinning alone, not a NIC",
        },
        driver: info.driver,
        firmware: info.firmware,
        max_mr_size: info.max_mr_size,
        max_mr: info.max_mr,
        modes: Mode::value_variants().iter().map(report).collect(),
    }
}

fn host_obstacles() -> Vec<Error> {
    let mut found = Vec::new();
    if limits::memlock().is_some_and(|limit| limit <= GIB) {
        let problem = format!(
            "memlock is {}, so larger pinned regions will fail",
            limits::memlock_text()
        );
        found.push(Error::new(problem).hint(limits::MEMLOCK_FIX));
    }
    found.extend(Room::now().check(GIB).err());
    for name in diagnose::FORK_VARIABLES
        .iter()
        .filter(|name| std::env::var_os(name).is_some())
    {
        found.push(
            Error::new(format!(
                "{name} is set, which adds work to every registration"
            ))
            .hint("unset it, unless your application runs with it too"),
        );
    }
    let governor = files::text("/sys/devices/system/cpu/cpu0/cpufreq/scaling_governor");
    if let Some(governor) = governor.filter(|governor| governor != "performance") {
        found.push(
            Error::new(format!(
                "the CPU governor is {governor}, so times will drift"
            ))
            .hint("as root: cpupower frequency-set -g performance"),
        );
    }
    found
}
