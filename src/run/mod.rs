//! Carrying out a plan: rounds in fresh processes, stored as they arrive.

mod destination;
mod launcher;
mod progress;
mod rounds;
pub mod worker;

pub use destination::{Destination, LAB_RUNS_VARIABLE, LAB_SUBFOLDER_VARIABLE};
pub use progress::Progress;
pub use rounds::{Plan, announce, execute, finish};

use crate::console;
use crate::device::{self, Device, Info};
use crate::error::Result;
use crate::host::{diagnose, limits};
use crate::results::{Row, Run, Status};
use crate::signals;

/// Describes the devices named or, with none named, the default: the first verbs device, else
/// io_uring. None of them stays open.
pub fn devices(named: &[String]) -> Result<Vec<Info>> {
    limits::raise_memlock();
    if cfg!(debug_assertions) {
        console::warn("this is a debug build, which adds to every figure; build with --release");
    }
    let describe = |name: &str| Device::open(name).map(|device| device.info);
    if !named.is_empty() {
        return named.iter().map(|name| describe(name)).collect();
    }
    let name = device::verbs_names().into_iter().next().unwrap_or_else(|| {
        let why = diagnose::missing_devices(&[])
            .map(|error| error.one_line())
            .unwrap_or_default();
        console::say(format!(
            "using io_uring, which pins pages but is not a NIC: {why}"
        ));
        device::IO_URING.into()
    });
    Ok(vec![describe(&name)?])
}

/// 0 if every supported case was measured, 1 if some failed, 2 if nothing was measured.
pub fn exit_code(runs: &[Run]) -> u8 {
    let rows = || runs.iter().flat_map(|run| &run.rows);
    // Copies are only the yardstick of a sweep.
    let measured =
        |row: &Row| row.cell.workload != "copy" && row.first.or(row.stats.mean).is_some();
    match signals::exit_code() {
        Some(code) => code,
        None if !rows().any(measured) => 2,
        None => u8::from(
            rows().any(|row| row.status == Status::Failed) || runs.iter().any(Run::is_incomplete),
        ),
    }
}
