//! The sweep: register and deregister one buffer, again and again.

use super::copy;
use crate::device::Region;
use crate::model::units::MIB;
use crate::model::{Cell, Measurement, Result};
use crate::workload::buffer::Buffer;
use crate::workload::case::Workload;
use crate::workload::request::Command;
use crate::workload::{Bench, Case, Declaration, Plan, Request, Role, counted, timed};
use serde::{Deserialize, Serialize};

pub const DECLARATION: Declaration = Declaration {
    name: Cell::IMPLIED_WORKLOAD,
    role: Role::Core,
    ..Declaration::USUAL
};

const ROUNDS: u64 = 10;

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
        let mut plan = self.request.plan(cases, ROUNDS)?;
        plan.settings.cold = self.cold;
        plan.settings.takes_turns = plan.devices.len() > 1 && plan.can_take_turns();
        if self.request.repetition.rounds.is_none() && plan.rounds == ROUNDS {
            plan.sits_out = sits_out;
        }
        Ok(plan)
    }
}

/// Copies decide nothing, and the largest buffers take most of a round to fault in. Those keep
/// 6 rounds, the fewest with which the rank test can call a change in them.
fn sits_out(case: &Case, round: u64) -> bool {
    if case.workload.declaration().role == Role::Control {
        round % 4 != 1
    } else {
        case.size > 128 * MIB && [2, 4, 7, 9].contains(&round)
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

    fn hands_buffers_on(&self) -> bool {
        true
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let mut prepared = Prepared::new(bench, case, out)?;
        prepared.pause = counted::pause;
        let pace = counted::paused_pace(bench.settings.pace.for_span(case.span()), case.span());
        if bench.settings.takes_turns {
            prepared.repeat(pace.in_turns(bench.parent.end_turn), out)?;
        } else {
            prepared.repeat(pace.iterations(), out)?;
        }
        prepared.buffer.hand_on(bench, case);
        Ok(())
    }
}

/// A case that is ready to be timed. `cargo bench` drives one of these too.
pub struct Prepared<'a> {
    bench: &'a Bench,
    region: Region<'a>,
    buffer: Buffer,
    /// Comes before each call.
    pause: fn(),
}

impl<'a> Prepared<'a> {
    pub fn new(bench: &'a Bench, case: &'a Case, out: &mut Measurement) -> Result<Self> {
        let device = bench.device(&case.mode)?;
        let buffer = if bench.settings.cold {
            Buffer::untouched(bench, case)?
        } else {
            case.remark_on_idle_prefetch(out);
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
            pause: || (),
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
            let times = timed::pair_after(self.pause, &mut self.region, &self.bench.stopwatch, 0)?;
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
