//! What `mrbench doctor` finds. Each mode is tried for real, on one page.

use super::gpu::GpuReport;
use crate::device::{self, Device, Region};
use crate::memory::{self, Headroom, Mapping, Memory, Options};
use crate::model::units::{self, GIB};
use crate::model::{Error, ErrorKind, Mode, Result, Status};
use crate::sys::pages::{Pool, page_size};
use crate::sys::stopwatch::Stopwatch;
use crate::sys::{cpus, host, limits};
use crate::workload::{modes, timed};
use itertools::Itertools;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Checkup {
    pub kernel: String,
    pub clock: &'static str,
    pub libibverbs: Option<String>,
    pub limits: Limits,
    pub devices: Vec<DeviceReport>,
    pub gpus: Vec<GpuReport>,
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
    pub link: Option<String>,
    pub numa_node: Option<usize>,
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

impl From<Error> for Obstacle {
    fn from(error: Error) -> Self {
        Self {
            problem: error.lines[0].clone(),
            fix: error.lines[1..].join("; "),
        }
    }
}

impl Checkup {
    /// `check_lab` says whether the lab could run. It is asked only if the host has no better device.
    pub fn run(options: &Options, check_lab: impl FnOnce() -> Result<()>) -> Self {
        limits::raise_memlock();
        let mut obstacles: Vec<_> = device::ALL
            .iter()
            .filter_map(|backend| backend.why_missing())
            .collect();
        let (mut devices, mut nics) = (Vec::new(), Vec::new());
        for name in device::ALL
            .iter()
            .flat_map(|backend| backend.device_names())
        {
            match device::open(&name) {
                Ok(device) => {
                    devices.push(examine(&*device, options));
                    nics.extend(Some(device.info().clone()).filter(|info| info.can.peer_memory));
                }
                Err(error) => obstacles.push(error),
            }
        }
        obstacles.extend(host_obstacles());
        obstacles.extend(small_supplies(options));
        let gpus = GpuReport::all(&nics);
        obstacles.extend(
            gpus.iter()
                .flat_map(GpuReport::obstacles)
                .unique_by(Error::one_line),
        );
        if device::default_device().is_none_or(|device| device.shortcoming.is_some()) {
            obstacles.extend(check_lab().err());
        }
        let largest = Headroom::now().largest();
        let pools = Pool::all()
            .into_iter()
            .map(|pool| (units::size(pool.page_size), pool.free_bytes()));
        Self {
            kernel: host::kernel(),
            clock: host::clock().name(),
            libibverbs: device::library_facts().get("libibverbs").map(String::from),
            limits: Limits {
                memlock_bytes: limits::memlock(),
                largest_buffer_bytes: largest,
                largest_pin_bytes: limits::memlock().map_or(largest, |limit| limit.min(largest)),
                max_map_count: limits::max_map_count(),
                hugetlb_free_bytes: pools.collect(),
            },
            devices,
            gpus,
            obstacles: obstacles.into_iter().map(Obstacle::from).collect(),
        }
    }

    pub fn can_measure(&self) -> bool {
        self.devices
            .iter()
            .flat_map(|device| &device.modes)
            .any(|mode| mode.status == Status::Ok.name())
    }
}

fn examine(device: &dyn Device, options: &Options) -> DeviceReport {
    let info = device.info().clone();
    let options = &options.on_gpu(info.hardware.gpu);
    DeviceReport {
        name: info.name,
        kind: info.kind.name,
        description: info.kind.description,
        driver: info.hardware.driver,
        firmware: info.hardware.firmware,
        link: info.hardware.link.map(|link| link.to_string()),
        numa_node: info.hardware.numa_node.and_then(|node| node.parse().ok()),
        max_mr_size: info.can.max_mr_size,
        max_mr: info.can.max_mr,
        modes: modes::listed()
            .iter()
            .map(|mode| examine_mode(device, mode, options))
            .collect(),
    }
}

fn examine_mode(device: &dyn Device, mode: &Mode, options: &Options) -> ModeReport {
    let (status, note) = match register_a_page(device, mode, options) {
        Ok(remark) => (Status::Ok, remark.unwrap_or_default()),
        Err(error) if error.kind == ErrorKind::Unsupported => {
            (Status::Unsupported, error.one_line())
        }
        Err(error) => (Status::Failed, error.one_line()),
    };
    ModeReport {
        mode: mode.to_string(),
        status: status.name(),
        note,
    }
}

/// Returns what there is to say of the page.
fn register_a_page(device: &dyn Device, mode: &Mode, options: &Options) -> Result<Option<String>> {
    let memory = Memory::of(mode, options)?;
    device::check_mode(device, memory)?;
    let mapping = Mapping::touched(memory, page_size())?;
    let mut region =
        Region::unexported(device, mapping.extent().part(0, page_size()), memory, &[])?;
    timed::cycle(|| (), &mut region, &Stopwatch::default(), &mut Vec::new())?;
    Ok(mapping.remark())
}

/// File systems that the sweep's largest size does not fit in, such as a container's /dev/shm.
fn small_supplies(options: &Options) -> impl Iterator<Item = Error> {
    memory::ALL.iter().filter_map(|source| {
        let mode = Mode::pinned(source.name());
        let memory = Memory::of(&mode, options).ok()?;
        memory
            .supply()
            .ok()?
            .filter(|supply| !supply.is_reserved && supply.free_bytes < GIB)?;
        memory.check_room(GIB).err()
    })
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
    found.extend(Headroom::now().check(GIB).err());
    found.extend(device::ALL.iter().flat_map(|backend| backend.obstacles()));
    if let Some(governor) = cpus::governor(0).filter(|governor| governor != "performance") {
        found.push(
            Error::new(format!(
                "the CPU governor is {governor}, so times will drift"
            ))
            .hint("as root: cpupower frequency-set -g performance"),
        );
    }
    found
}
