//! The sweep: register and deregister one buffer, again and again.

use super::copy;
use crate::device::{self, Dmabuf, Region};
use crate::memory::layout;
use crate::model::units::{GIB, MIB};
use crate::model::{
    Cell, Clock, Measurement, Mode, NaturalFactor, Op, Registration, Result, State,
};
use crate::sys::stopwatch::Stopwatch;
use crate::sys::{host, signals};
use crate::workload::buffer::Buffer;
use crate::workload::case::{OpContext, Workload};
use crate::workload::request::Command;
use crate::workload::retakes::Retakes;
use crate::workload::{
    Bench, Case, Declaration, Overtime, Plan, Request, Role, counted, modes, timed,
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

pub const DECLARATION: Declaration = Declaration {
    name: Cell::IMPLIED_WORKLOAD,
    ops: &[Op::EXPORT, Op::REG, Op::DEREG, Op::CLOSE],
    role: Role::Core,
    ..Declaration::USUAL
};

const ROUNDS: u64 = 10;
/// A run makes more rounds of the cases whose rounds disagree, until it has lasted this long.
const OVERTIME: Duration = Duration::from_secs(40);
/// A run spends up to this long on calls that keep waiting for a CPU, in the hope that the other work ends.
const PATIENCE: Duration = Duration::from_secs(15);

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
    /// Do not time natural memory, which is otherwise measured at one plain size over 32M
    #[arg(long)]
    no_natural: bool,
    /// Make the fewest rounds, even if they disagree or the host is busy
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
        let is_native = host::clock() == Clock::Native;
        let Request {
            selection,
            repetition,
            ..
        } = &self.request;
        if !self.no_natural
            && is_native
            && selection.state == State::Touched
            && layout::is_possible()
        {
            cases.extend(natural_case_beside(&cases));
        }
        let mut plan = self.request.plan(cases, ROUNDS)?;
        plan.settings.takes_turns = plan.devices.len() > 1 && plan.can_take_turns();
        let has_time = is_native && !self.no_wait;
        // Devices that take turns suffer the same load, so they need not wait for its end.
        let is_patient = has_time && !plan.settings.takes_turns;
        if repetition.iters.is_none() {
            plan.settings.patience = Some(if is_patient { PATIENCE } else { Duration::ZERO });
        }
        if repetition.rounds.is_none() && plan.rounds == ROUNDS {
            plan.skips_round = skips_round;
            if has_time {
                plan.overtime = Overtime::ForUnsettled(OVERTIME);
            }
        }
        Ok(plan)
    }
}

/// A case that shows what the fixed layout saves, unless `cases` has one.
fn natural_case_beside(cases: &[Case]) -> Option<Case> {
    let large = cases
        .iter()
        .filter(|case| case.mode == Mode::REFERENCE && case.size > NaturalFactor::MATTERS_ABOVE);
    let plain = large.min_by_key(|case| case.size.abs_diff(GIB))?;
    let is_missing = cases.iter().all(|case| case.mode != Mode::NATURAL);
    is_missing.then(|| Case {
        mode: Mode::NATURAL,
        ..plain.clone()
    })
}

/// Leaves the largest buffers out of some rounds, because they take most of a round to fault in. What is not judged is left
/// out of most.
fn skips_round(case: &Case, round: u64) -> bool {
    let is_large = case.size > 128 * MIB;
    if case.workload.declaration().role == Role::Control || (is_large && case.mode == Mode::NATURAL)
    {
        round % 4 != 1
    } else {
        is_large && [2, 4, 7, 9].contains(&round)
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
        bench.find_shares_on_cpu(out, |stopwatch, out| {
            prepared.cycle(stopwatch, out)?;
            Ok(prepared.times.clone())
        })?;
        prepared.buffer.hand_on(bench, case);
        Ok(())
    }
}

/// A case that is ready to be timed.
struct Prepared<'a> {
    bench: &'a Bench,
    region: Region<'a>,
    buffer: Buffer,
    retakes: Retakes<'a>,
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
            retakes: Retakes::new(bench),
            iterations: 0,
            times: Vec::with_capacity(DECLARATION.ops.len()),
        })
    }

    /// Makes one call of each op.
    fn cycle(&mut self, stopwatch: &Stopwatch, out: &mut Measurement) -> Result<()> {
        timed::cycle(&mut self.region, stopwatch, &mut self.times)?;
        self.iterations += 1;
        self.buffer.restore(self.iterations - 1, out)
    }

    /// Makes one call of each op, and adds their times to `out`.
    fn once(&mut self, out: &mut Measurement) -> Result<()> {
        loop {
            self.cycle(&self.bench.stopwatch, out)?;
            if self.retakes.keep(&self.times, out)? {
                return Ok(());
            }
        }
    }

    /// Makes the first call, and then each batch that the parent asks for.
    fn in_batches(&mut self, out: &mut Measurement) -> Result<()> {
        self.once(out)?;
        let mut totals = Vec::new();
        while let Some(batch) = (self.bench.parent.next_batch)(totals) {
            if batch.starts_afresh {
                out.series.iter_mut().for_each(|it| it.clear());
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
