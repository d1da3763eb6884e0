//! The sweep: register and deregister one buffer, again and again.

use super::copy;
use crate::device::{self, Dmabuf, Region};
use crate::model::units::MIB;
use crate::model::{Cell, Clock, Measurement, Mode, Op, Registration, Result, State};
use crate::sys::{host, signals};
use crate::workload::buffer::Buffer;
use crate::workload::case::{OpContext, Workload};
use crate::workload::request::Command;
use crate::workload::{Bench, Case, Declaration, Plan, Request, Role, counted, modes, timed};
use serde::{Deserialize, Serialize};

pub const DECLARATION: Declaration = Declaration {
    name: Cell::IMPLIED_WORKLOAD,
    ops: &[Op::EXPORT, Op::REG, Op::DEREG, Op::CLOSE],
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
    /// Short for --state cold: a fresh, untouched buffer for each call
    #[arg(long, conflicts_with = "state")]
    cold: bool,
    /// Do not time copying, which is otherwise measured for plain sizes up to 32M
    #[arg(long)]
    no_copy: bool,
    /// Do not wait while the host is busy. Waiting can make a run three times as long
    #[arg(long)]
    no_wait: bool,
}

impl Flags {
    /// The registration cases, without the copies. This opens no device.
    pub fn cases(&self) -> Result<Vec<Case>> {
        let selection = &self.request.selection;
        let mut usual = modes::defaults_in(selection.state);
        if selection.device.iter().any(|name| device::has_cache(name)) {
            usual.push(Mode {
                registration: Registration::Cached,
                ..usual[0].clone()
            });
        }
        self.request.cases_in(&usual, Sweep, "1..1G")
    }
}

impl Command for Flags {
    const EXAMPLE: &str = "-d mlx5_0 --modes plain,odp -s 4K..1G -o before";

    fn plan(mut self) -> Result<Plan> {
        if self.cold {
            self.request.selection.state = State::Cold;
        }
        let mut cases = self.cases()?;
        if !self.no_copy {
            cases.extend(copy::cases_beside(&cases));
        }
        let mut plan = self.request.plan(cases, ROUNDS)?;
        plan.settings.takes_turns = plan.devices.len() > 1 && plan.can_take_turns();
        // An emulated CPU has no steady speed to wait for.
        plan.waits_for_calm = !self.no_wait && host::clock() == Clock::Native;
        if self.request.repetition.rounds.is_none() && plan.rounds == ROUNDS {
            plan.skips_round = skips_round;
        }
        Ok(plan)
    }
}

/// Leaves copies and the largest buffers out of some rounds. Copies are not judged, and the largest buffers take most of a round to fault in.
fn skips_round(case: &Case, round: u64) -> bool {
    if case.workload.declaration().role == Role::Control {
        round % 4 != 1
    } else {
        case.size > 128 * MIB && [2, 4, 7, 9].contains(&round)
    }
}

/// The ops that the sweep times in this mode, on a device that has them all.
pub fn ops_in(mode: &Mode) -> &'static [Op] {
    if mode.registration.exports() {
        DECLARATION.ops
    } else {
        Declaration::USUAL.ops
    }
}

#[derive(Serialize, Deserialize)]
struct Sweep;

#[typetag::serde]
impl Workload for Sweep {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn has_op(&self, op: &Op, context: &OpContext) -> bool {
        let only_exports =
            context.mode.registration.exports() && context.device.can.dmabuf == Dmabuf::Exports;
        ops_in(context.mode).contains(op) && !(only_exports && [Op::REG, Op::DEREG].contains(op))
    }

    fn hands_buffers_on(&self) -> bool {
        true
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let mut prepared = Prepared::new(bench, case, out)?;
        let repetitions = counted::paused_repetitions(
            bench.settings.repetitions.for_span(case.region_bytes()),
            &prepared.buffer,
        );
        if bench.settings.in_batches {
            prepared.in_batches(out)?;
        } else if bench.settings.takes_turns {
            let mut iterations = repetitions.in_turns(bench.parent.end_turn);
            iterations.try_for_each(|_| prepared.once(out))?;
        } else {
            let mut iterations = repetitions.iterations();
            iterations.try_for_each(|_| prepared.once(out))?;
        }
        prepared.buffer.hand_on(bench, case);
        Ok(())
    }
}

/// A case that is ready to be timed.
struct Prepared<'a> {
    bench: &'a Bench,
    region: Region<'a>,
    buffer: Buffer,
    iterations: u64,
    /// The times of the last iteration, in the order of the ops.
    times: Vec<(Op, u64)>,
}

impl<'a> Prepared<'a> {
    fn new(bench: &'a Bench, case: &'a Case, out: &mut Measurement) -> Result<Self> {
        let device = bench.device(&case.mode)?;
        let buffer = Buffer::in_state(bench, case, out)?;
        let largest = device.info().can.largest_buffer.unwrap_or(u64::MAX);
        if let pieces @ 2.. = buffer.to_register.length.div_ceil(largest) {
            out.remark(format!("registered as {pieces} buffers in one call"));
        }
        if case.mode.registration.is_cached() && bench.settings.state == State::Touched {
            out.remark("the first call is the cache's miss, and the rest are hits");
        }
        let (memory, access) = (bench.settings.memory(&case.mode)?, &bench.settings.access);
        Ok(Self {
            bench,
            region: Region::unexported(device, buffer.to_register, memory, access)?,
            buffer,
            iterations: 0,
            times: Vec::with_capacity(DECLARATION.ops.len()),
        })
    }

    /// Makes one call of each op, and adds their times to `out`.
    fn once(&mut self, out: &mut Measurement) -> Result<()> {
        timed::cycle(&mut self.region, &self.bench.stopwatch, &mut self.times)?;
        self.buffer.restore(self.iterations, out)?;
        self.iterations += 1;
        out.add(&self.times)
    }

    /// Makes the first call, and then each batch that the parent asks for.
    fn in_batches(&mut self, out: &mut Measurement) -> Result<()> {
        self.once(out)?;
        let mut totals = Vec::new();
        while let Some(batch) = (self.bench.parent.next_batch)(totals) {
            if batch.starts_afresh {
                out.series.iter_mut().for_each(|it| it.repeated.clear());
            }
            totals = vec![0; self.times.len()];
            for _ in 0..batch.calls {
                signals::checkpoint()?;
                self.once(out)?;
                for (total, (_, ns)) in totals.iter_mut().zip(&self.times) {
                    *total += ns;
                }
            }
        }
        Ok(())
    }
}
