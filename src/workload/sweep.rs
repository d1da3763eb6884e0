//! The sweep: register and deregister one buffer, again and again.

use super::bench::prove_fresh;
use super::{Bench, Case, timed};
use crate::device::{Device, URING_MAX_BUFFER};
use crate::error::Result;
use crate::memory::Mapping;
use crate::results::Sheet;

pub const DEFAULT_SIZES: &str = "1..1G";

pub fn measure(bench: &Bench, case: &Case, sheet: &mut Sheet) -> Result<()> {
    let sweep = Sweep::new(bench, case, sheet)?;
    sweep
        .repeat(bench.settings.pace.iterations(), sheet)
        .map(drop)
}

/// A case that is ready to be timed. `cargo bench` drives one of these too.
pub struct Sweep<'a> {
    bench: &'a Bench,
    device: &'a Device,
    case: &'a Case,
    buffer: Mapping,
}

impl<'a> Sweep<'a> {
    pub fn new(bench: &'a Bench, case: &'a Case, sheet: &mut Sheet) -> Result<Self> {
        let device = bench.device(case.mode)?;
        let buffer = if bench.settings.cold {
            Mapping::untouched(case.mode.backing(), case.span())?
        } else {
            bench.buffer(case, sheet)?
        };
        let pieces = bench
            .region(case, &buffer)
            .length()
            .div_ceil(URING_MAX_BUFFER);
        if !device.info.is_verbs() && pieces > 1 {
            sheet.note(format!("registered as {pieces} buffers in one call"));
        }
        Ok(Self {
            bench,
            device,
            case,
            buffer,
        })
    }

    /// One registration and deregistration per item. Returns the total time of each op.
    pub fn repeat(
        &self,
        iterations: impl Iterator<Item = u64>,
        sheet: &mut Sheet,
    ) -> Result<[u64; 2]> {
        let target = self.bench.target(self.device, self.case, &self.buffer)?;
        let mut totals = [0; 2];
        for index in iterations {
            let times = timed::pair(&target, 0)?;
            if self.bench.settings.cold {
                prove_fresh(&self.buffer, self.case, index, sheet)?;
                self.buffer.renew()?;
            }
            sheet.add(times);
            totals = [totals[0] + times[0].1, totals[1] + times[1].1];
        }
        Ok(totals)
    }
}
