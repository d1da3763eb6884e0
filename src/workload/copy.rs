//! The alternative to registering: copying into a buffer that is registered already.

use super::{Bench, Case, timed};
use crate::error::{Error, Result};
use crate::results::Sheet;
use crate::units::MIB;

/// Past this, the cost per byte no longer changes, and the sweep would only take longer.
pub const LARGEST: u64 = 32 * MIB;
/// Larger data goes through in pieces, as it does through a library's bounce buffer.
const BOUNCE: u64 = MIB;

pub fn measure(bench: &Bench, case: &Case, sheet: &mut Sheet) -> Result<()> {
    let device = bench.device(case.mode)?;
    let buffer = bench.buffer(case, sheet)?;
    let source = buffer.extent(case.offset, case.size);
    super::transfer::with_counterpart(device, case.size.min(BOUNCE), |(_, bounce)| {
        for _ in bench.settings.pace.iterations() {
            if !source.evict() {
                return Err(Error::unsupported(
                    "mrbench cannot flush this processor's caches, and a cached copy would flatter",
                ));
            }
            let ((), ns) = timed::time(|| {
                source
                    .pieces(BOUNCE)
                    .for_each(|piece| piece.copy_to(bounce))
            });
            sheet.add([("copy", ns)]);
        }
        Ok(())
    })
}
