//! A row is what was found for a cell, over all rounds.

use super::cell::Cell;
use super::clock::Clock;
use super::note::Note;
use super::profile::Profile;
use super::stats::Stats;
use super::tally::Weighted;
use itertools::Itertools;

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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub cell: Cell,
    pub device: String,
    pub kernel: String,
    pub clock: Clock,
    pub status: Status,
    pub notes: Vec<Note>,
    pub rounds: Option<u64>,
    pub samples: Option<u64>,
    pub stats: Stats,
    pub first: Option<f64>,
    pub huge_percent: Option<f64>,
    /// Empty unless the samples have been read.
    pub round_medians: Vec<RoundMedian>,
    /// Empty unless the calls were profiled.
    pub profile: Profile,
    /// Round by round, as stored. Empty unless they were asked for.
    pub calls: Vec<Vec<Weighted>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RoundMedian {
    pub round: u64,
    pub ns: f64,
    /// The pacing loop's time, which tells how fast the host was just then.
    pub pacing_ns: Option<f64>,
}

impl Row {
    pub fn is_ok(&self) -> bool {
        self.status == Status::Ok
    }

    /// The figure to show: the median, else the mean. Only an `ok` row has one.
    pub fn typical(&self) -> Option<f64> {
        self.stats
            .median
            .or(self.stats.mean)
            .filter(|_| self.is_ok())
    }

    /// All the notes, as the `note` column has them.
    pub fn note(&self) -> String {
        self.notes.iter().join(Note::SEPARATOR)
    }

    /// The flags that an `ok` row was measured with, such as `--cold`.
    pub fn flags(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().filter_map(|note| match note {
            Note::Flag(flag) if self.is_ok() => Some(flag.as_str()),
            _ => None,
        })
    }

    pub fn states(&self) -> impl Iterator<Item = &str> {
        self.notes.iter().filter_map(|note| match note {
            Note::State(state) => Some(state.as_str()),
            _ => None,
        })
    }

    pub fn limit(&self) -> Option<&str> {
        self.notes.iter().find_map(|note| match note {
            Note::Limit(limit) => Some(limit.as_str()),
            _ => None,
        })
    }
}
