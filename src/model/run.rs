//! A run: one device's rows, and the record of the machine that they came from.

use super::cell::{Cell, Op};
use super::clock::Clock;
use super::environment::Environment;
use super::facts::Facts;
use super::layout::Layout;
use super::mode::Mode;
use super::profile::Profiler;
use super::row::Row;
use super::timeline::Window;
use itertools::Itertools;
use serde::Serialize;
use std::path::PathBuf;

/// One run folder, or one file of results.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub path: PathBuf,
    /// environment.csv as text, for display. Decisions use `facts`.
    pub environment: Environment,
    pub facts: Facts,
    pub rows: Vec<Row>,
    pub timeline: Vec<Window>,
    /// The resolution of the file's times, or 0 if it is negligible.
    pub resolution_ns: f64,
}

impl Run {
    pub fn clock(&self) -> Clock {
        self.rows.first().map_or(Clock::Unknown, |row| row.clock)
    }

    pub fn device(&self) -> &str {
        self.rows.first().map_or("", |row| &row.device)
    }

    /// The device that really registers the memory, which differs for a library.
    pub fn real_device(&self) -> &str {
        self.facts
            .underlying_device
            .as_deref()
            .unwrap_or(self.device())
    }

    /// Whether the two runs took turns on one CPU.
    pub fn took_turns_with(&self, other: &Self) -> bool {
        self.facts.pairing.is_some() && self.facts.pairing == other.facts.pairing
    }

    /// How the base pages lay. Without environment.csv, that is known only for a summary that is older than the fixed layout.
    pub fn layout(&self) -> Option<Layout> {
        let is_older = |row: &Row| row.rounds.is_some() && row.best_round.is_none() && row.is_ok();
        let of_rows = self.rows.iter().any(is_older).then_some(Layout::Natural);
        self.facts.layout.or(of_rows)
    }

    pub fn kernel(&self) -> &str {
        self.rows.first().map_or("", |row| &row.kernel)
    }

    pub fn provenance(&self) -> String {
        provenance(self.device(), self.kernel(), self.clock())
    }

    /// The flags that the rows were measured with, such as `--cold`.
    pub fn flags(&self) -> Vec<&str> {
        self.rows.iter().flat_map(Row::flags).unique().collect()
    }

    pub fn profiler(&self) -> Option<Profiler> {
        self.flags().into_iter().find_map(Profiler::of_flag)
    }

    /// False if the calls were sampled, which slows them down.
    pub fn has_true_costs(&self) -> bool {
        self.profiler() != Some(Profiler::Sampled)
    }

    /// False for a run that has just been measured, and could not be saved.
    pub fn is_stored(&self) -> bool {
        !self.path.as_os_str().is_empty()
    }

    pub fn is_incomplete(&self) -> bool {
        self.facts.complete == Some(false)
    }
}

/// How much slower pages that lie as they come are to register than those of `plain`.
#[derive(Clone, Copy, Serialize)]
pub struct NaturalFactor {
    pub size_bytes: u64,
    pub factor: f64,
}

impl NaturalFactor {
    /// Its key in a run's record.
    pub const KEY: &str = "natural_factor";

    /// Up to this size the order of the pages matters little, because the kernel's records of them stay in the CPU's caches.
    pub const MATTERS_ABOVE: u64 = 32 << 20;

    /// The ratio of the sweep's medians, at the largest size that has both modes.
    pub fn of(rows: &[Row]) -> Option<Self> {
        let natural = rows.iter().filter(|Row { cell, .. }| {
            cell.workload == Cell::IMPLIED_WORKLOAD
                && cell.mode == Mode::NATURAL
                && cell.op == Op::REG
        });
        let factors = natural.filter_map(|row| {
            let cell = Cell {
                mode: Mode::REFERENCE,
                ..row.cell.clone()
            };
            let plain = rows.iter().find(|other| other.cell == cell)?;
            Some(Self {
                size_bytes: cell.size,
                factor: row.typical()? / plain.typical()?,
            })
        });
        factors.max_by_key(|it| it.size_bytes)
    }
}

/// The device, kernel and clock, as the words that go with every number shown.
pub fn provenance(device: &str, kernel: &str, clock: Clock) -> String {
    let device = if device.is_empty() {
        "unknown device"
    } else {
        device
    };
    let kernel = if kernel.is_empty() { "unknown" } else { kernel };
    format!("{device}, kernel {kernel}, {} clock", clock.name())
}
