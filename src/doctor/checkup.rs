//! What `mrbench doctor` finds. Each mode is tried for real, on one page.

use super::calls::Calls;
use super::gpu::GpuReport;
use super::holders::Holder;
use super::limits::Limits;
use crate::device::{self, Backing, Device, Region};
use crate::memory::{Mapping, Memory, Options};
use crate::model::units::rough_size;
use crate::model::{Error, ErrorKind, Mode, Result, Status};
use crate::sys::pages::page_size;
use crate::sys::process::Process;
use crate::sys::stopwatch::Stopwatch;
use crate::sys::{cpus, host, limits};
use crate::workload::{modes, timed};
use itertools::Itertools;
use serde::Serialize;

/// At most this many mappings that cannot be pinned are named.
const MOST_MAPPINGS: usize = 5;

#[derive(Serialize)]
pub struct Checkup {
    /// The process that was examined, if that was not mrbench itself.
    pub pid: Option<u32>,
    pub kernel: String,
    pub clock: &'static str,
    pub libibverbs: Option<String>,
    pub limits: Limits,
    pub holders: Vec<Holder>,
    #[serde(flatten)]
    pub calls: Calls,
    pub devices: Vec<DeviceReport>,
    pub gpus: Vec<GpuReport>,
    pub obstacles: Vec<Obstacle>,
}

#[derive(Serialize)]
pub struct DeviceReport {
    pub name: String,
    pub kind: &'static str,
    pub description: &'static str,
    pub is_library: bool,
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
        // The limits are read before mrbench raises its own, so that they are those of the user's programs.
        let (limits, holders) = (Limits::of(&Process::own(), options, 0), Holder::all(None));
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
        obstacles.extend(limits.obstacles());
        obstacles.extend(host_obstacles());
        let gpus = GpuReport::all(&nics);
        obstacles.extend(
            gpus.iter()
                .flat_map(GpuReport::obstacles)
                .unique_by(Error::one_line),
        );
        if device::default_device().is_none_or(|device| device.shortcoming.is_some()) {
            obstacles.extend(check_lab().err());
        }
        Self {
            pid: None,
            kernel: host::kernel(),
            clock: host::clock().name(),
            libibverbs: device::library_facts().get("libibverbs").map(String::from),
            limits,
            holders,
            calls: Calls::default(),
            devices,
            gpus,
            obstacles: obstacles.into_iter().map(Obstacle::from).collect(),
        }
    }

    /// A checkup of one process's limits and mappings. No device is tried.
    pub fn of_process(pid: u32, options: &Options) -> Result<Self> {
        let process = Process::with_id(pid);
        if process.status().is_none() {
            return Err(Error::new(format!("there is no process {pid}"))
                .hint("run doctor on the job's own host, and in its container"));
        }
        if process.mappings() == 0 {
            return Err(
                Error::new(format!("cannot read the mappings of process {pid}"))
                    .hint("run doctor as that process's user, or as root"),
            );
        }
        let holders = Holder::all(Some(pid));
        let limits = Limits::of(
            &process,
            options,
            holders.first().map_or(0, |it| it.largest_region_bytes),
        );
        let areas = process.areas(true).unwrap_or_default();
        let unpinnable = areas.iter().filter_map(|area| {
            let mut error = Backing {
                process: &process,
                area,
            }
            .obstacle()?;
            let (start, end) = area.address;
            error.lines[0] = format!(
                "{} at {start:#x} {}",
                rough_size(end - start),
                error.lines[0]
            );
            Some(error)
        });
        // Mappings with one fix are alike, and the first stands for all of them.
        let unpinnable = unpinnable.unique_by(|error| error.lines[1..].to_vec());
        let obstacles = unpinnable.take(MOST_MAPPINGS).chain(limits.obstacles());
        Ok(Self {
            pid: Some(pid),
            kernel: host::kernel(),
            clock: host::clock().name(),
            libibverbs: None,
            holders,
            calls: Calls::of(pid),
            devices: Vec::new(),
            gpus: Vec::new(),
            obstacles: obstacles.map(Obstacle::from).collect(),
            limits,
        })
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
        is_library: info.backend.has_cache(),
        driver: info.hardware.driver,
        firmware: info.hardware.firmware,
        link: info.hardware.link.map(|link| link.to_string()),
        numa_node: info.hardware.numa_node.and_then(|node| node.parse().ok()),
        max_mr_size: info.can.max_mr_size,
        max_mr: info.can.max_mr,
        // A library's cache is on or off for a whole process, so only the self-test tries it.
        modes: modes::listed()
            .iter()
            .filter(|mode| !mode.registration.is_cached())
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

/// Returns a remark about the memory, such as its file system.
fn register_a_page(device: &dyn Device, mode: &Mode, options: &Options) -> Result<Option<String>> {
    let memory = Memory::of(mode, options)?;
    device::check_mode(device, memory)?;
    let mapping = Mapping::touched(memory, page_size())?;
    let mut region =
        Region::unexported(device, mapping.extent().part(0, page_size()), memory, &[])?;
    timed::cycle(&mut region, &Stopwatch::default(), &mut Vec::new())?;
    Ok(mapping.remark())
}

fn host_obstacles() -> Vec<Error> {
    let mut found = device::ALL
        .iter()
        .flat_map(|backend| backend.obstacles())
        .collect_vec();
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
