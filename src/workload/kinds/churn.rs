//! Registering and deregistering for a long time, to see whether the cost or the footprint creeps.

use crate::model::{Measurement, Op, Result, Tally, Window, units};
use crate::sys::process::Process;
use crate::workload::buffer::Buffer;
use crate::workload::case::Workload;
use crate::workload::declaration::Ends;
use crate::workload::repetitions::Repetitions;
use crate::workload::request::Command;
use crate::workload::{Axis, Bench, Case, Declaration, Finding, Plan, Request, counted, timed};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

const REG_EARLY: Op = Op::new("reg-early");
const DEREG_EARLY: Op = Op::new("dereg-early");
const REG_LATE: Op = Op::new("reg-late");
const DEREG_LATE: Op = Op::new("dereg-late");
const ENDS: &[Ends] = &[
    Ends {
        op: Op::REG,
        early: REG_EARLY,
        late: REG_LATE,
    },
    Ends {
        op: Op::DEREG,
        early: DEREG_EARLY,
        late: DEREG_LATE,
    },
];
pub const DECLARATION: Declaration = Declaration {
    name: "churn",
    ops: &[
        Op::REG,
        Op::DEREG,
        REG_EARLY,
        DEREG_EARLY,
        REG_LATE,
        DEREG_LATE,
    ],
    axis: Axis::Elapsed,
    finding: Some(Finding::Creep { ends: ENDS }),
    ..Declaration::USUAL
};
const WINDOWS: u64 = 20;

/// Register and deregister for a long time, and watch for drift and leaks
#[derive(clap::Args)]
#[command(mut_arg("iters", |arg| arg.help("Go on for this many registrations, in place of --duration")))]
#[command(after_help = "The default is one round of 64K.")]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// Go on for this long for each size and mode, as in 30, 5m or 2h [default: 10; 0.2 under the counted clock]
    #[arg(long, value_name = "SECONDS", value_parser = units::parse_seconds, conflicts_with = "iters")]
    duration: Option<Duration>,
}

impl Command for Flags {
    const EXAMPLE: &str = "--duration 2h --modes plain";

    fn plan(self) -> Result<Plan> {
        let mut plan = self.request.plan(self.request.cases(Churn, "64K")?, 1)?;
        if self.request.repetition.iters.is_none() {
            let budget = self
                .duration
                .unwrap_or(counted::long_run(Duration::from_secs(10)));
            plan.settings.repetitions = Repetitions {
                least: 2,
                most: u64::MAX,
                budget,
            };
            plan.facts.set_option("duration_s", budget.as_secs_f64());
        }
        Ok(plan)
    }
}

#[derive(Serialize, Deserialize)]
struct Churn;

#[typetag::serde]
impl Workload for Churn {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let device = bench.device(&case.mode)?;
        let mut buffer = Buffer::in_state(bench, case, out)?;
        let mut region = bench.region(device, buffer.to_register, &case.mode)?;
        let repetitions = bench.settings.repetitions;
        let mut window = OpenWindow {
            case,
            calls: [Tally::preallocated(), Tally::preallocated()],
            started: Instant::now(),
        };
        let mut closed = 0;
        out.timeline.push(window.summary());
        for iteration in repetitions.iterations() {
            let times = timed::pair(&mut region, &bench.stopwatch, 0)?;
            buffer.restore(iteration, out)?;
            out.add(&times)?;
            if iteration == 0 {
                continue;
            }
            for (calls, (_, ns)) in window.calls.iter_mut().zip(times) {
                calls.add(ns);
            }
            let passed = windows_passed(repetitions, iteration, window.started);
            if passed > closed && passed < WINDOWS {
                closed = passed;
                window.close(bench, out)?;
            }
        }
        if window.calls[0].len() > 0 {
            window.close(bench, out)
        } else {
            Ok(())
        }
    }
}

/// How many windows of the run have passed. They are measured in time if there is a time budget, and otherwise in iterations.
fn windows_passed(repetitions: Repetitions, iteration: u64, started: Instant) -> u64 {
    if repetitions.budget.is_zero() {
        iteration * WINDOWS / repetitions.most
    } else {
        (started.elapsed().as_nanos() * u128::from(WINDOWS) / repetitions.budget.as_nanos()) as u64
    }
}

struct OpenWindow<'a> {
    case: &'a Case,
    /// The calls of each op in [`ENDS`] in the current window.
    calls: [Tally; 2],
    /// When the case began.
    started: Instant,
}

impl OpenWindow<'_> {
    fn summary(&self) -> Window {
        let [reg, dereg] = &self.calls;
        Window {
            mode: self.case.mode.clone(),
            size_bytes: self.case.size,
            round: 0,
            elapsed_ns: self.started.elapsed().as_nanos() as u64,
            reg_median_ns: reg.stats().median,
            dereg_median_ns: dereg.stats().median,
            pinned_bytes: Process::own().pinned_bytes(),
            mappings: Process::own().mappings(),
        }
    }

    /// Ends a window. Its calls replace the late cells, and those of the first window also become the early cells.
    fn close(&mut self, bench: &Bench, out: &mut Measurement) -> Result<()> {
        out.timeline.push(self.summary());
        for (ends, calls) in ENDS.iter().zip(&mut self.calls) {
            if out.timeline.len() == 2 {
                out.series_mut(&ends.early)?.repeated = calls.clone();
            }
            out.series_mut(&ends.late)?.repeated = std::mem::replace(calls, Tally::preallocated());
        }
        (bench.parent.checkpoint)(out);
        Ok(())
    }
}
