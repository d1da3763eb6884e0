//! The sweep: register and deregister one buffer, again and again.

use super::copy;
use crate::device::Region;
use crate::model::{Cell, Measurement, Result};
use crate::workload::buffer::Buffer;
use crate::workload::case::Workload;
use crate::workload::request::Command;
use crate::workload::{Bench, Case, Declaration, Plan, Request, Role, timed};
use serde::{Deserialize, Serialize};

pub const DECLARATION: Declaration = Declaration {
    name: Cell::IMPLIED_WORKLOAD,
    role: Role::Core,
    ..Declaration::USUAL
};

/// Time registration and deregistration over sizes and modes
#[derive(clap::Args)]
#[command(after_help = "The default sizes are 1..1G.")]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// Register a fresh, untouched buffer each time, so that page faults are part of the call
    #[arg(long)]
    cold: bool,
    /// Leave out the copies that plain sizes up to 32M are set against
    #[arg(long)]
    no_copy: bool,
}

impl Command for Flags {
    fn plan(self) -> Result<Plan> {
        let mut cases = cases(&self.request)?;
        if !self.no_copy {
            cases.extend(copy::cases_beside(&cases));
        }
        let mut plan = self.request.plan(cases, 10)?;
        plan.settings.cold = self.cold;
        Ok(plan)
    }
}

pub fn cases(request: &Request) -> Result<Vec<Case>> {
    request.cases(Sweep, "1..1G")
}

#[derive(Serialize, Deserialize)]
struct Sweep;

#[typetag::serde]
impl Workload for Sweep {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        Prepared::new(bench, case, out)?
            .repeat(bench.settings.pace.iterations(), out)
            .map(drop)
    }
}

/// A case that is ready to be timed. `cargo bench` drives one of these too.
pub struct Prepared<'a> {
    bench: &'a Bench,
    region: Region<'a>,
    buffer: Buffer,
}

impl<'a> Prepared<'a> {
    pub fn new(bench: &'a Bench, case: &'a Case, out: &mut Measurement) -> Result<Self> {
        let device = bench.device(&case.mode)?;
        let buffer = if bench.settings.cold {
            Buffer::untouched(bench, case)?
        } else {
            Buffer::touched(bench, case, out)?
        };
        let largest = device.info().can.largest_buffer.unwrap_or(u64::MAX);
        if let pieces @ 2.. = buffer.to_register.length.div_ceil(largest) {
            out.remark(format!("registered as {pieces} buffers in one call"));
        }
        let region = bench.region(device, buffer.to_register, &case.mode)?;
        Ok(Self {
            bench,
            region,
            buffer,
        })
    }

    /// One registration and deregistration per item. Returns the total time of each op.
    pub fn repeat(
        &mut self,
        iterations: impl Iterator<Item = u64>,
        out: &mut Measurement,
    ) -> Result<[u64; 2]> {
        let mut totals = [0; 2];
        for iteration in iterations {
            let times = timed::pair(&mut self.region, &self.bench.stopwatch, 0)?;
            if self.bench.settings.cold {
                self.buffer.prove_fresh(iteration, out)?;
                self.buffer.mapping.renew()?;
            }
            out.add(&times)?;
            for (total, (_, ns)) in totals.iter_mut().zip(times) {
                *total += ns;
            }
        }
        Ok(totals)
    }
}
