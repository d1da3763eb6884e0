//! One turn of the timed loop. The clock is read in `sys/stopwatch.rs`, around a direct call.

use crate::device::Region;
use crate::model::{Op, Result};
use crate::sys::stopwatch::Stopwatch;

/// Registers and deregisters once, with `held` other regions in place.
pub fn pair(region: &mut Region, stopwatch: &Stopwatch, held: u64) -> Result<[(Op, u64); 2]> {
    let reg = region.register(stopwatch, held)?;
    let dereg = region.deregister(stopwatch)?;
    Ok([(Op::REG, reg), (Op::DEREG, dereg)])
}
