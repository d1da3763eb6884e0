//! The columns of the files in a run folder.

use super::table::{Nanoseconds, Rounded};
use crate::model::{Cell, Clock, Mode, Note, Row};
use crate::workload;
use itertools::Itertools;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct SummaryLine<'a> {
    #[serde(flatten)]
    cell: Cell,
    device: &'a str,
    kernel: &'a str,
    clock: Clock,
    status: &'a str,
    note: String,
    rounds: Option<u64>,
    samples: Option<u64>,
    mean_ns: Nanoseconds,
    median_ns: Nanoseconds,
    min_ns: Nanoseconds,
    p99_ns: Nanoseconds,
    max_ns: Nanoseconds,
    stddev_ns: Nanoseconds,
    first_ns: Nanoseconds,
    gib_per_s: Rounded<9>,
    huge_percent: Rounded<1>,
    segments: Option<u64>,
    trimmed_mean_ns: Nanoseconds,
    stalled: bool,
    best_round_ns: Nanoseconds,
    queued_percent: Rounded<1>,
    best_round_queued_percent: Rounded<1>,
    on_cpu_percent: Rounded<2>,
    wait_ns: Nanoseconds,
    mean_wait_ns: Nanoseconds,
    flags: String,
    kernel_state: String,
    limit: Option<&'a str>,
}

impl<'a> SummaryLine<'a> {
    pub fn of(row: &'a Row) -> Self {
        Self {
            cell: row.cell.clone(),
            device: &row.device,
            kernel: &row.kernel,
            clock: row.clock,
            status: row.status.name(),
            note: row.note(),
            rounds: row.rounds,
            samples: row.samples,
            mean_ns: Rounded(row.stats.mean),
            median_ns: Rounded(row.stats.median),
            min_ns: Rounded(row.stats.min),
            p99_ns: Rounded(row.stats.p99),
            max_ns: Rounded(row.stats.max),
            stddev_ns: Rounded(row.stats.stddev),
            first_ns: Rounded(row.first),
            gib_per_s: Rounded(workload::gib_per_s(row)),
            huge_percent: Rounded(row.huge_percent),
            segments: row.segments,
            trimmed_mean_ns: Rounded(row.stats.trimmed_mean),
            stalled: row.stats.is_stalled(),
            best_round_ns: Rounded(row.best_round),
            queued_percent: Rounded(row.queued_percent),
            best_round_queued_percent: Rounded(row.best_round_queued_percent),
            on_cpu_percent: Rounded(row.on_cpu_percent),
            wait_ns: Rounded(row.wait),
            mean_wait_ns: Rounded(row.mean_wait),
            flags: row
                .notes
                .iter()
                .filter(|it| matches!(it, Note::Flag(_)))
                .join(Note::SEPARATOR),
            kernel_state: row.states().join(Note::SEPARATOR),
            limit: row.limit(),
        }
    }
}

#[derive(Default, Serialize)]
pub struct ProfileLine<'a> {
    #[serde(flatten)]
    cell: Cell,
    stack: &'a str,
    stage: &'a str,
    ns: Nanoseconds,
}

impl<'a> ProfileLine<'a> {
    pub fn all_of(row: &'a Row) -> impl Iterator<Item = Self> {
        row.profile.stacks().iter().map(|cost| Self {
            cell: row.cell.clone(),
            stack: &cost.stack,
            stage: &cost.stage,
            ns: Rounded(Some(cost.ns)),
        })
    }
}

/// The columns of samples.csv that follow the cell's.
#[derive(Default, Serialize)]
pub struct Sample {
    pub round: u64,
    pub ns: u64,
    pub weight: u64,
}

#[derive(Default, Serialize)]
pub struct Control<'a> {
    pub round: u64,
    pub r#loop: &'a str,
    pub ns: u64,
}

/// A line of placement.csv. Each set of CPUs or nodes is written in the kernel's list format, as in `0-3,8`.
#[derive(Default, Serialize)]
pub struct Placement {
    pub round: u64,
    pub cpus: String,
    pub cpu_nodes: String,
    pub page_nodes: String,
}

/// A cell without its op.
#[derive(Default, Serialize)]
pub struct Case<'a> {
    workload: &'a str,
    mode: Mode,
    size_bytes: u64,
    offset: u64,
    threads: u64,
    held: u64,
}

impl<'a> From<&'a Cell> for Case<'a> {
    fn from(cell: &'a Cell) -> Self {
        Self {
            workload: &cell.workload,
            mode: cell.mode.clone(),
            size_bytes: cell.size,
            offset: cell.offset,
            threads: cell.threads,
            held: cell.held,
        }
    }
}

#[derive(Default, Serialize)]
pub struct EnvironmentLine<'a> {
    pub key: &'a str,
    pub value: &'a str,
}
