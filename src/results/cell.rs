//! A cell is one op of one case; a row is what was found for it.

use super::Clock;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cell {
    pub workload: String,
    pub mode: String,
    pub size: u64,
    pub offset: u64,
    pub threads: u64,
    pub held: u64,
    pub op: String,
}

impl Cell {
    pub const COLUMNS: [&str; 7] = [
        "workload",
        "mode",
        "size_bytes",
        "offset",
        "threads",
        "held",
        "op",
    ];

    pub fn fields(&self) -> [super::summary::Field<'_>; 7] {
        use super::summary::Field::{Integer, Text};
        [
            Text(&self.workload),
            Text(&self.mode),
            Integer(self.size),
            Integer(self.offset),
            Integer(self.threads),
            Integer(self.held),
            Text(&self.op),
        ]
    }

    /// The cell without its size, as in `plain reg` or `held odp reg, held 100`.
    pub fn line(&self) -> String {
        let workload = if self.workload == "sweep" || self.workload == self.op {
            ""
        } else {
            &self.workload
        };
        let counts = [
            (self.offset > 0, "offset", self.offset),
            (self.threads > 1, "threads", self.threads),
            (self.held > 0, "held", self.held),
        ];
        let extras = counts
            .iter()
            .filter(|(used, ..)| *used)
            .map(|(_, name, count)| format!(", {name} {count}"));
        format!(
            "{workload} {} {}{}",
            self.mode,
            self.op,
            extras.collect::<String>()
        )
        .trim_start()
        .into()
    }

    /// What the figure of such a cell is, as in `time per call`.
    pub fn quantity(&self, clock: Clock) -> String {
        let whole = ["threads", "ceiling"].contains(&self.workload.as_str());
        format!(
            "{} {}",
            clock.quantity(),
            if whole {
                "for the whole buffer"
            } else {
                "per call"
            }
        )
    }

    /// Whether size over time means anything: the op must deal with the cell's bytes.
    fn has_throughput(&self) -> bool {
        let whole_address_space = self.mode == "odp-implicit" && self.op.ends_with("reg");
        !whole_address_space && self.workload != "reopen"
    }
}

impl std::fmt::Display for Cell {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}, {}", self.line(), crate::units::size(self.size))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Status {
    #[default]
    Ok,
    Unsupported,
    Failed,
}

impl Status {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Unsupported => "unsupported",
            Self::Failed => "failed",
        }
    }
}

/// In nanoseconds, over the repeated calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stats {
    pub mean: Option<f64>,
    pub median: Option<f64>,
    pub min: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
    pub stddev: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub cell: Cell,
    pub device: String,
    pub kernel: String,
    pub clock: Clock,
    pub status: Status,
    pub note: String,
    pub rounds: Option<u64>,
    pub samples: Option<u64>,
    pub stats: Stats,
    pub first: Option<f64>,
    pub huge_percent: Option<f64>,
    /// Each round's median, where the samples have been read.
    pub round_medians: Vec<f64>,
}

impl Row {
    /// The figure to show: the median, else the mean. Only an `ok` row has one.
    pub fn typical(&self) -> Option<f64> {
        self.stats
            .median
            .or(self.stats.mean)
            .filter(|_| self.status == Status::Ok)
    }

    /// The options that the note names, such as `--cold`.
    pub fn noted_options(&self) -> impl Iterator<Item = &str> {
        self.note
            .split("; ")
            .filter(|note| self.status == Status::Ok && note.starts_with("--"))
    }

    /// The throughput to show, in the clock's `rate_unit`.
    pub fn rate(&self) -> Option<f64> {
        let scale = if self.clock == Clock::Counted {
            crate::units::GIB as f64 * 1e-9
        } else {
            1.0
        };
        self.gib_per_s().map(|rate| rate * scale)
    }

    pub fn gib_per_s(&self) -> Option<f64> {
        let ns = self
            .typical()
            .filter(|&ns| ns > 0.0 && self.cell.has_throughput())?;
        Some(self.cell.size as f64 / crate::units::GIB as f64 / (ns * 1e-9))
    }
}
