//! The columns of summary.csv.

use super::table::{Nanoseconds, Rounded};
use crate::model::{Cell, Clock, Row};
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
}

impl<'a> SummaryLine<'a> {
    pub fn new(row: &'a Row, gib_per_s: Option<f64>) -> Self {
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
            gib_per_s: Rounded(gib_per_s),
            huge_percent: Rounded(row.huge_percent),
        }
    }
}
