//! What every workload works with: the device, the stopwatch, and the settings of the whole run.

use super::pace::Pace;
use super::{counted, timed};
use crate::device::{self, Access, Device, Region};
use crate::memory::{self, Extent};
use crate::model::{Environment, Measurement, Mode, Result};
use crate::probe;
use crate::sys::stopwatch::Stopwatch;
use crate::sys::{cpus, limits};
use clap::ValueEnum;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;

#[derive(Clone, Serialize, Deserialize)]
pub struct Settings {
    pub pace: Pace,
    pub unaligned: bool,
    pub cold: bool,
    /// Rights beyond local write, sorted.
    pub access: Vec<Access>,
    pub cpu: Option<usize>,
    pub numa_node: Option<u32>,
    pub probes: Vec<String>,
}

impl Settings {
    fn access_names(&self) -> String {
        let rights = [Access::LocalWrite].iter().chain(&self.access);
        rights
            .filter_map(Access::to_possible_value)
            .map(|value| value.get_name().to_owned())
            .join(",")
    }

    /// Those that differ from the default and change what is measured.
    pub fn flags(&self) -> Vec<String> {
        let flags = [
            self.cold.then(|| "--cold".into()),
            self.unaligned.then(|| "--unaligned".into()),
            (!self.access.is_empty()).then(|| format!("--access {}", self.access_names())),
        ];
        flags.into_iter().flatten().collect()
    }

    pub fn record(&self, environment: &mut Environment) {
        environment.set_option("unaligned", self.unaligned);
        environment.set_option("cold", self.cold);
        environment.set_option("access", self.access_names());
        environment.set_option("cpu", self.cpu.iter().join(""));
        environment.set_option("numa_node", self.numa_node.iter().join(""));
        if !self.probes.is_empty() {
            environment.set_option("probes", self.probes.join(","));
        }
    }
}

pub struct Bench {
    pub device_name: String,
    pub settings: Settings,
    pub stopwatch: Stopwatch,
    /// Hands over what a long case has so far, so that a crash does not lose it.
    pub checkpoint: fn(&Measurement),
    device: OnceCell<Box<dyn Device>>,
}

impl Bench {
    /// Places this process as the settings say. The device is opened when it is first needed.
    pub fn new(
        device_name: String,
        settings: Settings,
        checkpoint: fn(&Measurement),
    ) -> Result<Self> {
        limits::raise_memlock();
        cpus::pin(&cpus::choose(settings.cpu, settings.numa_node)?)?;
        if let Some(node) = settings.numa_node {
            memory::bind_to_node(node)?;
        }
        let stopwatch = probe::stopwatch(&settings.probes)?;
        Ok(Self {
            device_name,
            settings,
            stopwatch,
            checkpoint,
            device: OnceCell::new(),
        })
    }

    /// The device, if it can register in `mode`.
    pub fn device(&self, mode: &Mode) -> Result<&dyn Device> {
        let device = match self.device.get() {
            Some(device) => device,
            None => {
                let opened = device::open(&self.device_name)?;
                warm_up(&*opened)?;
                self.device.get_or_init(|| opened)
            }
        };
        device::check_mode(&**device, mode).map(|()| &**device)
    }

    /// A region with the run's access rights.
    pub fn region<'a>(
        &self,
        device: &'a dyn Device,
        extent: Extent,
        mode: &'a Mode,
    ) -> Result<Region<'a>> {
        Region::new(device, extent, mode, &self.settings.access)
    }

    pub fn collect_findings(&self, out: &mut Measurement) {
        let findings = self
            .stopwatch
            .probes
            .iter()
            .flat_map(|probe| probe.take_findings());
        findings.for_each(|finding| out.remark(finding));
    }
}

/// Pages in the library's code, which would otherwise be charged to whichever case came first.
fn warm_up(device: &dyn Device) -> Result<()> {
    let page = counted::touched(memory::source_of(&Mode::REFERENCE)?, 1)?;
    let mut region = Region::new(device, page.extent(), const { &Mode::REFERENCE }, &[])?;
    // If this fails, so will the first case, with the reason.
    let _ = timed::pair(&mut region, &Stopwatch::default(), 0);
    Ok(())
}
