//! Runs in version 1 of the Bencher Metric Format.

use super::pretty;
use crate::model::{Cell, Row, Run, units};
use crate::workload::{self, Figure};
use itertools::Itertools;
use serde_json::{Map, Value, json};

/// A key for each cell that has a cost. With several runs, each key starts with its run's device.
pub fn bmf(runs: &[Run]) -> Vec<u8> {
    let mut benchmarks = Map::new();
    for (run, row) in runs
        .iter()
        .flat_map(|run| run.rows.iter().map(move |row| (run, row)))
    {
        let is_cost = workload::declared(&row.cell.workload).figure != Figure::Capacity;
        if let Some(value) = row.typical().filter(|_| is_cost) {
            let device = (runs.len() > 1).then(|| run.device().to_owned());
            benchmarks.insert(
                device.into_iter().chain([key(&row.cell)]).join("/"),
                measure(row, value),
            );
        }
    }
    pretty(&benchmarks.into())
}

/// For the sweep this is criterion's id, as in `reg/plain/4KiB`.
fn key(cell: &Cell) -> String {
    let is_core = [Cell::IMPLIED_WORKLOAD, cell.op.name()].contains(&&*cell.workload);
    let offset = (cell.offset > 0).then(|| format!("@{}", units::compact_size(cell.offset)));
    let parts = [
        (!is_core).then(|| cell.workload.clone()),
        Some(format!(
            "{}/{}{}",
            cell.op,
            cell.mode,
            offset.unwrap_or_default()
        )),
        Some(units::compact_size(cell.size)),
        (cell.threads > 1).then(|| format!("threads={}", cell.threads)),
        (cell.held > 0).then(|| format!("held={}", cell.held)),
    ];
    parts.into_iter().flatten().join("/")
}

fn measure(row: &Row, value: f64) -> Value {
    let name = if row.clock.is_time() {
        "latency"
    } else {
        "instructions"
    };
    let (lower, upper) = (
        row.stats.min.unwrap_or(value),
        row.stats.p99.or(row.stats.max).unwrap_or(value),
    );
    let metrics =
        json!({ "value": value, "lower_value": lower.min(value), "upper_value": upper.max(value) });
    json!([{ "measures": { name: metrics } }])
}
