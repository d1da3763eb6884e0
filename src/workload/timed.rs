//! One turn of the timed loop. The clock is read in `sys/stopwatch.rs`, around a direct call.

use super::counted;
use crate::device::Region;
use crate::model::{Op, Result};
use crate::sys::stopwatch::Stopwatch;

/// Registers and deregisters once, with `held` other regions in place.
pub fn pair(region: &mut Region, stopwatch: &Stopwatch, held: u64) -> Result<[(Op, u64); 2]> {
    pair_after(|| (), region, stopwatch, held)
}

/// Like [`pair`], but with the counted clock's pauses, and with the export and the close of the modes that have those.
/// The result replaces the contents of `times`.
pub fn cycle(region: &mut Region, stopwatch: &Stopwatch, times: &mut Vec<(Op, u64)>) -> Result<()> {
    times.clear();
    times.extend(region.export(stopwatch)?.map(|ns| (Op::EXPORT, ns)));
    if region.can_register() {
        times.extend(pair_after(counted::pause, region, stopwatch, 0)?);
    }
    times.extend(region.close(stopwatch).map(|ns| (Op::CLOSE, ns)));
    Ok(())
}

/// Like [`pair`], with `pause` before each of the two calls.
pub fn pair_after(
    pause: fn(),
    region: &mut Region,
    stopwatch: &Stopwatch,
    held: u64,
) -> Result<[(Op, u64); 2]> {
    pause();
    let reg = region.register(stopwatch, held)?;
    pause();
    let dereg = region.deregister(stopwatch)?;
    Ok([(Op::REG, reg), (Op::DEREG, dereg)])
}
