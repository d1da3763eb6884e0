//! A row is what was found for a cell, over all rounds.

use super::cell::Cell;
use super::clock::Clock;
use super::figures::{Figures, Statistic};
use super::note::Note;
use super::profile::Profile;
use super::stats::Stats;
use super::tally::Weighted;
use itertools::Itertools;
use std::collections::BTreeMap;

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
    /// The lowest of the rounds' trimmed means.
    pub best_round: Option<f64>,
    /// The share of the calls' time in which the thread waited for a CPU.
    pub queued_percent: Option<f64>,
    /// The same share of the best round's whole time, with the calls that were not kept.
    pub best_round_queued_percent: Option<f64>,
    /// The share of the median call's time in which its thread ran. Waiting for a CPU is not part of that time.
    pub on_cpu_percent: Option<f64>,
    /// The median and the mean of the sleeps that counts leave out.
    pub wait: Option<f64>,
    pub mean_wait: Option<f64>,
    pub huge_percent: Option<f64>,
    /// The number of physically contiguous pieces in the buffer, in the last round.
    pub segments: Option<u64>,
    /// The figures of each boot or, if there is only one, of each of its timed runs. Empty unless runs were pooled.
    pub by_run: Vec<Figures>,
    /// The highest average of any pooled run that did not wait for a CPU.
    pub slowest_run: Option<f64>,
    /// The control loop's time in the pooled runs, pooled like the row's own figures.
    pub control_ns: Option<f64>,
    /// Whether the pooled runs waited for a CPU in any of their rows, pooled in the same way.
    pub shared_the_host: bool,
    /// Empty unless the samples have been read.
    pub by_round: BTreeMap<u64, Figures>,
    /// Empty unless the calls were profiled.
    pub profile: Profile,
    /// The stored calls of each round. Empty unless the reader was asked for them.
    pub calls: Vec<Vec<Weighted>>,
}

impl Row {
    /// Waiting for a CPU spoils a call or a row if it takes more of the time than this.
    pub const MOST_QUEUED_PERCENT: f64 = 5.0;

    pub fn has_waited(&self) -> bool {
        [self.queued_percent, self.best_round_queued_percent]
            .iter()
            .any(|&it| it > Some(Self::MOST_QUEUED_PERCENT))
    }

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

    /// The typical call's work, and its wait. A count is all work, and its wait stands beside it.
    pub fn work_and_wait(&self) -> Option<[f64; 2]> {
        let typical = self.typical()?;
        if !self.clock.is_time() {
            return Some([typical, self.wait.unwrap_or(0.0)]);
        }
        let work = typical * self.on_cpu_percent?.min(100.0) / 100.0;
        Some([work, typical - work])
    }

    /// Whether the typical call sleeps for enough of its time to mention.
    pub fn sleeps(&self) -> bool {
        self.on_cpu_percent.is_some_and(|percent| percent < 95.0)
    }

    pub fn figures(&self) -> Figures {
        Figures::new(|statistic| match statistic {
            // A single round has not shown that it is better than any other.
            Statistic::BestRound
                if self.rounds == Some(1) && self.best_round == self.stats.trimmed_mean =>
            {
                None
            }
            Statistic::BestRound => self.best_round,
            Statistic::Median => self.stats.median,
            Statistic::TrimmedMean => self.stats.trimmed_mean,
            Statistic::Mean => self.stats.mean,
            Statistic::P99 => self.stats.p99,
            Statistic::First => self.first,
            Statistic::Wait | Statistic::MeanWait if self.clock.is_time() => None,
            Statistic::Wait => Some(self.stats.median? + self.wait.unwrap_or(0.0)),
            Statistic::MeanWait => Some(self.stats.mean? + self.mean_wait.unwrap_or(0.0)),
        })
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
