//! What every workload works with: the device, and the settings that apply to all cases.

use super::{Case, Pace, Workload, timed};
use crate::device::{Access, Device, Target};
use crate::error::Result;
use crate::host::{cpus, environment, limits};
use crate::memory::{self, Backing, Extent, Mapping};
use crate::mode::{Mode, name_of};
use crate::results::{Clock, Environment, Sheet};
use crate::units;
use serde::{Deserialize, Serialize};
use std::cell::OnceCell;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub pace: Pace,
    pub unaligned: bool,
    pub cold: bool,
    /// Rights beyond local write, sorted.
    pub access: Vec<Access>,
    pub cpu: Option<usize>,
    pub numa_node: Option<u32>,
}

impl Settings {
    fn access_names(&self) -> String {
        let rights = [Access::LocalWrite].iter().chain(&self.access);
        rights.map(name_of).collect::<Vec<_>>().join(",")
    }

    pub fn record(&self, environment: &mut Environment) {
        environment.set_option("unaligned", self.unaligned);
        environment.set_option("cold", self.cold);
        environment.set_option("access", self.access_names());
        environment.set_option(
            "cpu",
            self.cpu.map(|cpu| cpu.to_string()).unwrap_or_default(),
        );
        environment.set_option(
            "numa_node",
            self.numa_node
                .map(|node| node.to_string())
                .unwrap_or_default(),
        );
    }

    /// Notes the options that a row's own columns do not show, so that a summary.csv that has
    /// left its folder is still labelled.
    pub fn annotate(&self, case: &Case, sheet: &mut Sheet) {
        if matches!(case.workload, Workload::Copy) {
            return;
        }
        if self.cold {
            sheet.note("--cold");
        }
        if self.unaligned {
            sheet.note("--unaligned");
        }
        if !self.access.is_empty() {
            sheet.note(format!("--access {}", self.access_names()));
        }
        if case.mode == Mode::OdpImplicit {
            sheet.note("the region is the whole address space");
        }
    }
}

pub struct Bench {
    pub name: String,
    pub settings: Settings,
    /// Hands over what a long case has so far, so that a crash does not lose it.
    pub checkpoint: fn(&Sheet),
    device: OnceCell<Device>,
}

impl Bench {
    /// Places this process as the settings say. The device is opened when it is first needed.
    pub fn new(name: String, settings: Settings, checkpoint: fn(&Sheet)) -> Result<Self> {
        limits::raise_memlock();
        if environment::clock() == Clock::Counted {
            memory::fix_layout();
        }
        cpus::pin(&cpus::choose(settings.cpu, settings.numa_node)?)?;
        if let Some(node) = settings.numa_node {
            memory::bind_to_node(node)?;
        }
        Ok(Self {
            name,
            settings,
            checkpoint,
            device: OnceCell::new(),
        })
    }

    /// The device, if it can register in `mode`.
    pub fn device(&self, mode: Mode) -> Result<&Device> {
        let device = match self.device.get() {
            Some(device) => device,
            None => {
                let opened = Device::open(&self.name)?;
                // Pages in the library's code, which would otherwise be charged to whichever case
                // came first. If this fails, so will that case, with the reason.
                let page = Mapping::touched(Backing::Base, 1)?;
                let _ = timed::pair(&opened.prepare(page.whole(), Mode::Plain, &[])?, 0);
                self.device.get_or_init(|| opened)
            }
        };
        device.check_mode(mode).map(|()| device)
    }

    /// A touched buffer for the case, with the proof of its backing put on the sheet.
    pub fn buffer(&self, case: &Case, sheet: &mut Sheet) -> Result<Mapping> {
        let buffer = Mapping::touched(case.mode.backing(), case.span())?;
        prove(&buffer, case, sheet).map(|()| buffer)
    }

    /// The part of `buffer` to register: from the page boundary, or from the data if unaligned.
    pub fn region<'a>(&self, case: &Case, buffer: &'a Mapping) -> Extent<'a> {
        let start = if self.settings.unaligned {
            case.offset
        } else {
            0
        };
        buffer.extent(start, case.span() - start)
    }

    pub fn target<'a>(
        &self,
        device: &'a Device,
        case: &Case,
        buffer: &'a Mapping,
    ) -> Result<Target<'a>> {
        device.prepare(self.region(case, buffer), case.mode, &self.settings.access)
    }
}

/// As `prove`, for a buffer that is mapped afresh in each iteration. Huge pages can be denied at any
/// fault, so those are proven every time.
pub fn prove_fresh(buffer: &Mapping, case: &Case, iteration: u64, sheet: &mut Sheet) -> Result<()> {
    if iteration == 0 || case.mode.backing() != Backing::Base {
        prove(buffer, case, sheet)
    } else {
        Ok(())
    }
}

/// Checks the backing of a buffer whose pages are resident, and puts it on the sheet.
pub fn prove(buffer: &Mapping, case: &Case, sheet: &mut Sheet) -> Result<()> {
    sheet.huge_percent = Some(buffer.prove()?);
    if let (Mode::Contiguous, Some(page)) = (case.mode, buffer.pool_page()) {
        sheet.note(format!("from the {} hugetlb pool", units::size(page)));
    }
    Ok(())
}
