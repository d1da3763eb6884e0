//! What every workload needs: the device, the stopwatch, and the settings of the whole run.

use super::buffer::Leftover;
use super::counted;
use super::repetitions::{Batch, Remaining, Repetitions};
use crate::device::{self, Access, Device, Region};
use crate::memory::{self, Extent, Mapping, Memory, placement};
use crate::model::{Environment, Measurement, Mode, Note, Op, Profiler, Result, State, stats};
use crate::probe;
use crate::sys::run_queue::RunQueue;
use crate::sys::sleeps::SleepMeter;
use crate::sys::stopwatch::{Findings, Stopwatch};
use crate::sys::{cpus, limits, signals};
use clap::ValueEnum;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::cell::{Cell, OnceCell};
use std::time::Duration;

/// How many calls a round makes to find their share on the CPU: one for so many timed calls, and at most so many.
const TIMED_FOR_EACH_METERED: u64 = 32;
const MOST_METERED: u64 = 9;

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub repetitions: Repetitions,
    /// How long the run may spend on making calls again that keep waiting for a CPU. With `None`, no call is made again.
    pub patience: Option<Duration>,
    pub unaligned: bool,
    pub state: State,
    pub memory: memory::Options,
    /// Rights beyond local write, sorted.
    pub access: Vec<Access>,
    pub cpu: Option<usize>,
    pub numa_node: Option<usize>,
    /// The device's NUMA node, if the user has not placed the process. It is only a preference, and gives way to a cpuset or a memory policy.
    pub home_node: Option<usize>,
    pub probes: Vec<String>,
    pub profiler: Option<Profiler>,
    /// Whether samples.csv keeps every call.
    pub raw: bool,
    /// Whether this process takes turns on its CPU with others that measure the same case.
    pub takes_turns: bool,
    /// Whether the parent asks for the calls in batches, as criterion does. `repetitions` is then unused.
    pub in_batches: bool,
}

impl Settings {
    /// The NUMA node to run on: the one that the user asked for, or else the device's.
    pub fn node(&self) -> Option<usize> {
        self.numa_node.or(self.home_node)
    }

    pub fn memory<'a>(&'a self, mode: &'a Mode) -> Result<Memory<'a>> {
        Memory::of(mode, &self.memory)
    }

    fn access_names(&self) -> String {
        let rights = [Access::LocalWrite].iter().chain(&self.access);
        rights
            .filter_map(Access::to_possible_value)
            .map(|value| value.get_name().to_owned())
            .join(",")
    }

    /// The names of the flags that [`Self::flags`] can return.
    pub const FLAGS: [&str; 5] = [
        "--cold",
        "--state",
        "--unaligned",
        "--access",
        Profiler::MARK,
    ];

    /// The settings that differ from the default and change what is measured, as command-line flags.
    pub fn flags(&self) -> Vec<String> {
        let flags = [
            self.state.flag().map(String::from),
            self.unaligned.then(|| "--unaligned".into()),
            (!self.access.is_empty()).then(|| format!("--access {}", self.access_names())),
            self.profiler.map(Profiler::flag),
        ];
        flags.into_iter().flatten().collect()
    }

    pub fn record(&self, environment: &mut Environment) {
        environment.set_option("unaligned", self.unaligned);
        environment.set_option("cold", self.state == State::Cold);
        if self.state == State::Attached {
            environment.set_option("state", "attached");
        }
        environment.set_option("access", self.access_names());
        environment.set_option("cpu", self.cpu.iter().join(""));
        environment.set_option("numa_node", self.numa_node.iter().join(""));
        environment.set_or_empty("home_numa_node", self.home_node);
        if let Some(profiler) = self.profiler {
            environment.set_option("profiling", profiler.name());
        }
        if !self.probes.is_empty() {
            environment.set_option("probes", self.probes.join(","));
        }
    }
}

/// The functions through which a running case talks to the parent process.
#[derive(Clone, Copy)]
pub struct Parent {
    /// Hands over what a long case has so far, so that a crash does not lose it.
    pub checkpoint: fn(&Measurement),
    /// Sleeps until this process's next turn.
    pub end_turn: fn(Remaining),
    /// Reports the total time of each op in the last batch, and sleeps until the parent asks for
    /// another. Returns `None` when the case is over.
    pub next_batch: fn(Vec<u64>) -> Option<Batch>,
}

pub struct Bench {
    pub device_name: String,
    pub settings: Settings,
    pub stopwatch: Stopwatch,
    pub parent: Parent,
    /// The previous case's buffer, if this case can reuse its pages.
    pub(super) leftover: Cell<Option<Leftover>>,
    /// How much of [`Settings::patience`] this process has used.
    pub(super) retaken: Cell<Duration>,
    device: OnceCell<Box<dyn Device>>,
}

impl Bench {
    /// Places this process as the settings say. The device is opened when it is first needed.
    pub fn new(device_name: String, settings: Settings, parent: Parent) -> Result<Self> {
        limits::raise_memlock();
        placement::run_on(&cpus::choose(settings.cpu, settings.node())?)?;
        if let Some(node) = settings.numa_node {
            placement::bind_to_node(node)?;
        } else if let Some(node) = settings.home_node {
            placement::prefer_node(node);
        }
        let stopwatch = Stopwatch {
            probes: probe::start(&settings.probes, settings.profiler)?,
            run_queue: counted::minds_a_busy_host().then(RunQueue::open).flatten(),
            meter: counted::sleep_meter(),
            ..Stopwatch::default()
        };
        Ok(Self {
            device_name,
            settings,
            stopwatch,
            parent,
            leftover: Cell::new(None),
            retaken: Cell::default(),
            device: OnceCell::new(),
        })
    }

    /// The device, if it can register in `mode`.
    pub fn device(&self, mode: &Mode) -> Result<&dyn Device> {
        let device = match self.device.get() {
            Some(device) => device,
            None => {
                let opened = device::open_for(&self.device_name, mode.registration)?;
                // Pages in the library's code, which would otherwise be charged to the first case.
                register_a_page(&*opened)?;
                self.device.get_or_init(|| opened)
            }
        };
        device::check_mode(&**device, self.settings.memory(mode)?).map(|()| &**device)
    }

    /// Whether the device has been removed since it was opened.
    pub fn has_lost_its_device(&self) -> bool {
        self.device.get().is_some() && device::incarnation(&self.device_name).is_none()
    }

    /// A region with the run's access rights.
    pub fn region<'a>(
        &'a self,
        device: &'a dyn Device,
        extent: Extent,
        mode: &'a Mode,
    ) -> Result<Region<'a>> {
        Region::new(
            device,
            extent,
            self.settings.memory(mode)?,
            &self.settings.access,
        )
    }

    /// A note if the device is now in a state that can have changed the figures of the case that has just ended.
    pub fn device_state(&self) -> Option<Note> {
        counted::numbering_state(|| register_a_page(&**self.device.get()?).ok()?)
    }

    /// Finds each op's share on the CPU, in calls of their own, because the meter would disturb the timed ones. `calls` makes
    /// one call of each op with the stopwatch that it is given, and returns their times.
    pub fn find_shares_on_cpu(
        &self,
        out: &mut Measurement,
        mut calls: impl FnMut(&Stopwatch, &mut Measurement) -> Result<Vec<(Op, u64)>>,
    ) -> Result<()> {
        if self.stopwatch.meter.is_some() || signals::checkpoint().is_err() {
            return Ok(());
        }
        let stopwatch = Stopwatch {
            meter: Some(SleepMeter::open()),
            ..Stopwatch::default()
        };
        let timed = out.series.first().map_or(0, |it| it.repeated.len());
        let mut shares = Vec::new();
        for _ in 0..(timed / TIMED_FOR_EACH_METERED).clamp(1, MOST_METERED) {
            let times = calls(&stopwatch, out)?;
            for ((op, ns), asleep) in times.iter().zip(stopwatch.sleeps.take_for(&times)) {
                shares.push((
                    op.clone(),
                    1.0 - asleep as f64 / (ns + asleep).max(1) as f64,
                ));
            }
        }
        for (op, shares) in shares.into_iter().into_group_map() {
            out.series_mut(&op)?.on_cpu = stats::median(shares);
        }
        Ok(())
    }

    pub fn collect_findings(&self, out: &mut Measurement) {
        // The sweep has taken its waits call by call. What is left includes those of a workload's first call.
        let mut all = None;
        for series in &mut out.series {
            let waited = self.stopwatch.take_waits(|op| *op == series.cell.op);
            all = waited.map(|ns| ns + all.unwrap_or(0)).or(all);
            series.add_wait(waited);
        }
        if let Ok(total) = out.series_mut(&Op::TOTAL) {
            total.waited_ns = all;
        }
        for probe in &self.stopwatch.probes {
            let added = probe
                .take_findings()
                .and_then(|findings| add(findings, out));
            out.error = out.error.take().or(added.err());
        }
    }
}

fn add(findings: Findings, out: &mut Measurement) -> Result<()> {
    findings
        .remarks
        .into_iter()
        .for_each(|remark| out.remark(remark));
    for (op, profile) in findings.profiles {
        let series = out.series_mut(op.row())?;
        series.profile = [series.profile.stacks(), profile.stacks()]
            .concat()
            .into_iter()
            .collect();
    }
    Ok(())
}

/// Registers and deregisters one page, and returns the region's key. An error here is left for the case's own calls to report.
fn register_a_page(device: &dyn Device) -> Result<Option<u32>> {
    let page = Mapping::touched(Memory::reference(), 1)?;
    let mut region = Region::new(device, page.extent(), Memory::reference(), &[])?;
    let stopwatch = Stopwatch::default();
    let key = region
        .register(&stopwatch, 0)
        .ok()
        .and_then(|_| region.verbs()?.local_key());
    if region.is_registered() {
        let _ = region.deregister(&stopwatch);
    }
    Ok(key)
}
