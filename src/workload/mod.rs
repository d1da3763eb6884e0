//! What is measured. A workload times the ops of one case and writes them on a sheet.

mod bench;
pub mod ceiling;
mod churn;
pub mod control;
pub mod copy;
mod first_access;
mod held;
mod pace;
pub mod pingpong;
mod remap;
mod reopen;
pub mod sweep;
mod threads;
pub mod timed;
mod transfer;

pub use bench::{Bench, Settings};
pub use pace::Pace;

use crate::device::{Info, Link};
use crate::error::Result;
use crate::mode::Mode;
use crate::results::{Cell, Sheet};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// A workload with its own options.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Workload {
    Sweep,
    Pingpong(pingpong::Pingpong),
    Remap { link: Link, reuse: bool },
    FirstAccess { link: Link, touched: bool },
    Reopen { link: Link, pause: Duration },
    Copy,
    Threads { chunk: u64 },
    Held { each: u64 },
    Churn,
    Ceiling { chunk: Option<u64>, asked: bool },
}

impl Workload {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Sweep => "sweep",
            Self::Pingpong(pingpong) if pingpong.remap => "pingpong-remap",
            Self::Pingpong(_) => "pingpong",
            Self::Remap { .. } => "remap",
            Self::FirstAccess { touched: true, .. } => "first-access",
            Self::FirstAccess { touched: false, .. } => "first-access-cold",
            Self::Reopen { .. } => "reopen",
            Self::Copy => "copy",
            Self::Threads { .. } => "threads",
            Self::Held { .. } => "held",
            Self::Churn => "churn",
            Self::Ceiling { .. } => "ceiling",
        }
    }

    fn ops(&self, mode: Mode, device: &Info, settings: &Settings) -> Vec<&'static str> {
        match self {
            Self::Sweep | Self::Held { .. } => vec!["reg", "dereg"],
            Self::Pingpong(pingpong) => pingpong.ops(),
            Self::Remap { reuse, .. } => remap::ops(*reuse, device.is_verbs().then_some("send")),
            Self::FirstAccess { .. } => first_access::ops(mode),
            Self::Reopen { .. } => reopen::ops(device),
            Self::Copy => vec!["copy"],
            Self::Threads { .. } if settings.cold => vec!["reg", "dereg"],
            Self::Threads { .. } => vec!["touch", "reg", "dereg"],
            Self::Churn => churn::OPS.to_vec(),
            Self::Ceiling { chunk, .. } => vec![if chunk.is_some() { "total" } else { "single" }],
        }
    }

    fn measure(&self, bench: &Bench, case: &Case, sheet: &mut Sheet) -> Result<()> {
        match self {
            Self::Sweep => sweep::measure(bench, case, sheet),
            Self::Pingpong(pingpong) => pingpong.measure(bench, case, sheet),
            Self::Remap { link, reuse } => remap::measure(bench, case, link, *reuse, sheet),
            Self::FirstAccess { link, touched } => {
                first_access::measure(bench, case, link, *touched, sheet)
            }
            Self::Reopen { link, pause } => reopen::measure(bench, case, link, *pause, sheet),
            Self::Copy => copy::measure(bench, case, sheet),
            Self::Threads { chunk } => threads::measure(bench, case, *chunk, sheet),
            Self::Held { each } => held::measure(bench, case, *each, sheet),
            Self::Churn => churn::measure(bench, case, sheet),
            Self::Ceiling { chunk, asked } => ceiling::measure(bench, case, *chunk, *asked, sheet),
        }
    }
}

/// One point to measure.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub workload: Workload,
    pub mode: Mode,
    pub size: u64,
    pub offset: u64,
    pub threads: u64,
    pub held: u64,
}

impl Case {
    /// Every size in every mode, on one thread with nothing held.
    pub fn grid(workload: &Workload, modes: &[Mode], sizes: &[u64], offset: u64) -> Vec<Self> {
        let case = |mode, size| Self {
            workload: workload.clone(),
            mode,
            size,
            offset,
            threads: 1,
            held: 0,
        };
        modes
            .iter()
            .flat_map(|&mode| sizes.iter().map(move |&size| case(mode, size)))
            .collect()
    }

    pub fn cells(&self, device: &Info, settings: &Settings) -> Vec<Cell> {
        let cell = |op: &str| Cell {
            workload: self.workload.name().into(),
            mode: self.mode.to_string(),
            size: self.size,
            offset: self.offset,
            threads: self.threads,
            held: self.held,
            op: op.into(),
        };
        self.workload
            .ops(self.mode, device, settings)
            .into_iter()
            .map(cell)
            .collect()
    }

    /// Measures this case onto `sheet`, which also takes the error, if there is one.
    pub fn measure(&self, bench: &Bench, sheet: &mut Sheet) {
        bench.settings.annotate(self, sheet);
        sheet.error = self.workload.measure(bench, self, sheet).err();
    }

    /// The bytes from the start of the first page to the end of the data.
    fn span(&self) -> u64 {
        self.offset + self.size
    }
}
