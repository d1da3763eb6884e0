//! The properties that each workload declares. Code that stores, judges or draws results reads these, and never tests a workload's name.

use crate::model::{Clock, Mode, Op, State};
use serde::{Deserialize, Serialize};

pub struct Declaration {
    /// The `workload` column.
    pub name: &'static str,
    /// Every op that it can time, in the order of the rows.
    pub ops: &'static [Op],
    pub axis: Axis,
    pub figure: Figure,
    /// Whether its ops process all of the cell's bytes, so that GiB/s is meaningful.
    pub has_throughput: bool,
    /// Whether it reads or writes the buffer in its ops, besides registering it.
    pub moves_data: bool,
    /// Whether it registers through [`Device::for_many_regions`](crate::device::Device::for_many_regions).
    pub holds_many_regions: bool,
    /// Whether it predicts what a real program pays. Its pages then lie as they come, and not in the fixed layout.
    pub predicts: bool,
    /// Ops that are shown, but that vary too much between runs to decide a verdict.
    pub unjudged: &'static [Op],
    /// Ops whose counts include the scheduler's work for another thread. Those do not repeat, so they are not judged.
    pub scheduled: &'static [Op],
    pub role: Role,
    pub finding: Option<Finding>,
}

impl Declaration {
    /// The defaults. They also apply to a stored workload that this version does not know.
    pub const USUAL: Self = Self {
        name: "",
        ops: &[Op::REG, Op::DEREG],
        axis: Axis::Size,
        figure: Figure::TimePerCall,
        has_throughput: true,
        moves_data: false,
        holds_many_regions: false,
        predicts: false,
        unjudged: &[],
        scheduled: &[],
        role: Role::Scenario,
        finding: None,
    };

    /// Who takes the page faults, if the workload is a recipe of `startup`.
    pub fn recipe(&self) -> Option<Faults> {
        match self.finding {
            Some(Finding::Recipe { faults }) => Some(faults),
            _ => None,
        }
    }

    /// Whether the cost in this mode depends on the size. If not, only one size is measured.
    pub fn depends_on_size(&self, mode: &Mode) -> bool {
        self.moves_data || mode.registration.has_size()
    }
}

/// What a workload varies, which is the x axis of its charts.
#[derive(Clone, Copy, PartialEq)]
pub enum Axis {
    Size,
    Threads,
    Held,
    /// The time since the case began. Such a workload writes timeline.csv.
    Elapsed,
}

/// What a cell's result is. More time is worse, and so is less capacity.
#[derive(Clone, Copy, PartialEq)]
pub enum Figure {
    TimePerCall,
    TimeForWhole,
    /// The sum over all calls of a replay. The cell's size is the memory that those cover.
    TimeForTrace,
    /// The cell's size is the result: how much could be done. Its time is the time for all of that.
    Capacity,
}

impl Figure {
    /// What the stored time is, as in `time per call`.
    pub fn quantity(self, clock: Clock) -> String {
        match self {
            Self::TimePerCall => format!("{} per call", clock.quantity()),
            Self::TimeForTrace => format!("{} for all replayed calls", clock.quantity()),
            Self::TimeForWhole | Self::Capacity => {
                format!("{} for the whole buffer", clock.quantity())
            }
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// Plain registration by size. This is the sweep, to which `advise` fits its model.
    Core,
    /// Registers nothing, and is shown for comparison with the sweep.
    Control,
    /// Registration in a particular scenario.
    Scenario,
}

/// A question that a workload's results answer. The answer is printed under their table.
#[derive(Clone, Copy)]
pub enum Finding {
    /// How fast is the link? These ops each move the cell's bytes there and back.
    Bandwidth { exchanges: &'static [Op] },
    /// Does ODP's `total` beat pinning, on touched memory or on untouched?
    OdpPayoff { touched: bool },
    /// How long is the tail of each of these ops?
    Tail { ops: &'static [Op] },
    /// From which size does each of these cost less than registering and deregistering?
    Shortcuts(&'static [Shortcut]),
    /// What do more threads gain?
    SpeedUp,
    /// Does the cost or the memory use grow over time? Each entry names an op's cells at the start and at the end.
    Creep { ends: &'static [Ends] },
    /// Which way of getting memory registered is the fastest? All workloads that ask this are
    /// ranked together. A cell's `held` is the number of regions in its buffer.
    Recipe { faults: Faults },
}

/// Who takes a buffer's page faults.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Faults {
    /// A write to each page.
    Touch,
    /// `MADV_POPULATE_WRITE`.
    Populate,
    Registration,
}

impl Faults {
    /// The recipe's faults that correspond to a program whose buffer is in `state` when it is registered.
    pub fn leading_to(state: State) -> Self {
        if state == State::Touched {
            Self::Touch
        } else {
            Self::Registration
        }
    }
}

/// A way to avoid a registration.
pub struct Shortcut {
    /// Capitalised, because it starts a sentence.
    pub name: &'static str,
    /// Together, these take the place of `reg` and `dereg`.
    pub ops: &'static [Op],
}

pub struct Ends {
    pub op: Op,
    pub early: Op,
    pub late: Op,
}
