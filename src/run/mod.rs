//! Carrying out a plan: rounds in fresh processes, stored as they arrive.

mod active;
mod batches;
pub mod destination;
pub mod environment;
mod order;
mod placements;
mod progress;
mod protocol;
mod record;
mod recording;
mod rounds;
mod series;
mod serve;
mod worker;

pub use batches::{BatchedRun, NextBatch};
pub use destination::{LAB_RUNS_VARIABLE, LAB_SUBFOLDER_VARIABLE};
pub use environment::{LAB_APPEND_VARIABLE, LAB_COMMAND_VARIABLE, LAB_SIDE_VARIABLE, command_line};
pub use recording::announce;
pub use rounds::{execute, execute_sides};
pub use series::{begin_series, execute_series};
pub use serve::{SERVE_COMMAND, serve};

use crate::model::{Row, Run, Status};
use crate::sys::signals;
use crate::workload::{self, Role};

/// 0 if every supported case was measured, 1 if some failed, 2 if nothing was measured or a run was not saved.
pub fn exit_code(runs: &[Run]) -> u8 {
    let rows = || runs.iter().flat_map(|run| &run.rows);
    match signals::exit_code() {
        Some(code) => code,
        None if !rows().any(is_a_result) || !runs.iter().all(Run::is_stored) => 2,
        None => u8::from(
            rows().any(|row| row.status == Status::Failed) || runs.iter().any(Run::is_incomplete),
        ),
    }
}

fn is_a_result(row: &Row) -> bool {
    workload::declared(&row.cell.workload).role != Role::Control
        && row.first.or(row.stats.mean).is_some()
}
