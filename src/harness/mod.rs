//! `cargo bench`: the sweep, with criterion choosing the benchmarks and the number of calls.
//!
//! `benches/registration.rs` holds all that touches criterion. The measuring is in `run`, and is the
//! same as that of `mrbench sweep`.

mod arguments;
mod baseline;
mod ending;
mod log;
mod variables;

pub use crate::workload::Batch;

use crate::analysis::PooledRuns;
use crate::model::{self, Cell, Clock, Error, Op, Result, units};
use crate::run::{self, BatchedRun, NextBatch};
use crate::store::REPEATS;
use crate::sys::run_queue::BRIEF_NS;
use crate::sys::scratch::Scratch;
use crate::sys::{console, host, signals, stopwatch};
use crate::workload::kinds::sweep;
use crate::workload::{Case, Command, Overtime, Plan};
use crate::{recheck, render};
use arguments::Arguments;
use baseline::Baseline;
use itertools::Itertools;
use log::Log;
use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe};
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

/// How long the rounds after criterion's pass may take. That pass has already spanned half a minute.
const OVERTIME: Duration = Duration::from_secs(25);

/// One timed call, in one mode and at one size. Its id is `op/mode/size`.
pub struct Benchmark {
    op: Op,
    /// Such as `plain` or, in a run with several offsets, `plain@8KiB`.
    pub mode: String,
    /// Such as `4KiB`.
    pub size: String,
    /// The size in bytes.
    pub bytes: u64,
}

impl Benchmark {
    fn new(cell: &Cell, names_offset: bool) -> Self {
        let offset = (names_offset && cell.offset > 0).then(|| units::compact_size(cell.offset));
        Self {
            op: cell.op.clone(),
            mode: [cell.mode.to_string()].into_iter().chain(offset).join("@"),
            size: units::compact_size(cell.size),
            bytes: cell.size,
        }
    }

    fn id(&self) -> String {
        format!("{}/{}/{}", self.op, self.mode, self.size)
    }
}

/// What a batch of calls took.
pub struct Timing {
    /// The time spent in the benchmark's op.
    pub time: Duration,
    /// Whether the batch's wall time was far above the time of its calls, as after a wait for a CPU.
    pub was_delayed: bool,
}

/// Makes a batch of calls. If a call fails, it unwinds out of criterion, which has no other way to leave a benchmark
/// without a figure.
pub type Routine<'a> = &'a mut dyn FnMut(Batch) -> Timing;

/// Hands one benchmark to criterion.
pub type Offer<'a> = &'a mut dyn FnMut(&Benchmark, Routine);

/// What the harness needs from criterion.
pub trait Driver {
    /// Compares with this baseline wherever it has the benchmark, and leaves the baseline as it is.
    fn keep_baseline(&mut self, name: &str);
    /// Opens the group of this op, in which `fill` offers the benchmarks.
    fn group(&mut self, op: &str, fill: &mut dyn FnMut(Offer));
    /// Writes the index of the HTML report.
    fn finish(&mut self);
}

/// Whether this process was started to make the calls for the process that runs criterion. It must then call [`crate::main`].
pub fn is_worker() -> bool {
    std::env::args_os().nth(1) == Some(run::SERVE_COMMAND.into())
}

/// Whether this process runs in an emulator, where everything but the timed calls should be cut short.
pub fn is_emulated() -> bool {
    host::clock() != Clock::Native
}

/// Whether criterion keeps its samples. It cannot draw its curves without them.
pub fn keeps_samples() -> bool {
    !Arguments::of_this_process().has("--discard-baseline")
}

/// Runs the sweep that the `MRBENCH_*` variables and criterion's flags ask for. `home` is criterion's folder.
pub fn run(driver: &mut dyn Driver, home: &Path) -> ExitCode {
    ExitCode::from(sweep(driver, home).unwrap_or_else(|error| {
        console::say(format!("error: {error}"));
        signals::exit_code().unwrap_or(2)
    }))
}

fn sweep(driver: &mut dyn Driver, home: &Path) -> Result<u8> {
    let (arguments, (flags, deadline)) = (Arguments::of_this_process(), variables::flags()?);
    let cases = flags.cases()?;
    if arguments.has("--list") {
        offer_unmeasured(driver, &cases, |_| true);
        return Ok(0);
    }
    let mut ids = arguments.chosen_ids(home)?;
    if ids.is_empty() {
        console::say("no benchmark matches the filter; cargo bench -- --list shows them all");
        return Ok(0);
    }
    let baseline = Baseline::of(&arguments, home);
    if let Some(name) = arguments
        .value(&["-b", "--baseline"])
        .filter(|_| arguments.wants_results())
    {
        // Criterion would panic at the first benchmark that the baseline lacks.
        baseline.ids_in(name, &ids)?;
        driver.keep_baseline(name);
    }
    if let Some(loaded) = arguments
        .value(&["--load-baseline"])
        .filter(|_| arguments.wants_results())
    {
        ids = baseline.ids_in(loaded, &ids)?;
        offer_unmeasured(driver, &cases, |id| ids.contains(id));
        driver.finish();
        leave_stdout_to_criterion(&arguments);
        baseline.judge(
            &baseline.folder_of(baseline.name),
            &baseline.folder_of(loaded),
        );
        return Ok(0);
    }

    let mut plan = flags.plan()?;
    if plan.devices.len() > 1 {
        return Err(Error::new("cargo bench measures one device")
            .hint("name one in MRBENCH_DEVICE, or use mrbench sweep -d A,B"));
    }
    plan.settings.in_batches = true;
    if let Overtime::ForUnsettled(limit) = &mut plan.overtime {
        *limit = OVERTIME;
    }
    plan.facts.set("front", "criterion");
    if !arguments.wants_results() {
        let scratch = Scratch::inside(&std::env::temp_dir())?;
        plan.storage.out = Some(scratch.path.clone());
        return Ok(run::exit_code(&[measure(
            driver, &plan, &ids, &arguments, None,
        )?]));
    }
    run::destination::keep_earlier_bench(&mut plan)?;
    let log = if arguments.is_for_a_program() {
        None
    } else {
        Log::requested()?
    };
    let pages = home.join("report/index.html");
    let written = || pages.metadata().and_then(|file| file.modified()).ok();
    let written_before = written();
    let started = Instant::now();
    let run = measure(driver, &plan, &ids, &arguments, log.as_ref())?;
    let code = run::exit_code(std::slice::from_ref(&run));

    leave_stdout_to_criterion(&arguments);
    let pages = Some(&*pages).filter(|_| written() != written_before);
    ending::show(&run, log.as_ref().map(|log| &*log.path), pages)?;
    let sides = PooledRuns::split(&run.path, vec![run.clone()]);
    let cautions = sides
        .iter()
        .filter(|_| code <= 1)
        .flat_map(render::cautions);
    cautions.for_each(console::warn);
    if run.is_stored() && !signals::interrupted() {
        let mut base = baseline.folder_of(baseline.name);
        if baseline.is_saved && code <= 1 {
            base = baseline.replace(&run)?;
        } else if baseline.is_a_gate() {
            plan.settings.in_batches = false;
            plan.storage.out = Some(run.path.join(REPEATS));
            let mut runs = vec![run.clone()];
            // A baseline that cannot be read or compared is reported below.
            let _ = PooledRuns::load(&base).and_then(|base| {
                recheck::until_sure(
                    (&base, &[]),
                    &mut runs,
                    plan,
                    &baseline::criteria(),
                    (started, deadline),
                )
            });
        }
        baseline.judge(&base, &run.path);
    }
    Ok(signals::exit_code().unwrap_or(code))
}

fn leave_stdout_to_criterion(arguments: &Arguments) {
    if arguments.is_for_a_program() {
        let _ = rustix::stdio::dup2_stdout(std::io::stderr());
    }
}

/// Each op of the cases, with its benchmarks.
fn benchmarks(cases: &[Case]) -> impl Iterator<Item = (Op, Vec<Benchmark>)> {
    let names_offset = has_several_offsets(cases);
    let all = cases.iter().flat_map(|case| {
        let cells = sweep::ops_in(&case.mode).iter().map(|op| case.cell(op));
        cells.map(|cell| Benchmark::new(&cell, names_offset))
    });
    model::group_by(all, |benchmark| benchmark.op.clone()).into_iter()
}

fn has_several_offsets(cases: &[Case]) -> bool {
    !cases.iter().map(|case| case.offset).all_equal()
}

/// Gives criterion the benchmarks without measuring, so that it can list them or load their stored samples.
fn offer_unmeasured(driver: &mut dyn Driver, cases: &[Case], is_wanted: impl Fn(&str) -> bool) {
    for (op, benchmarks) in benchmarks(cases) {
        driver.group(op.name(), &mut |offer| {
            for benchmark in benchmarks.iter().filter(|it| is_wanted(&it.id())) {
                offer(benchmark, &mut |_| unreachable!("criterion makes no call"));
            }
        });
    }
}

/// The payload with which a [`Routine`] unwinds.
struct Abandoned;

fn measure(
    driver: &mut dyn Driver,
    plan: &Plan,
    ids: &HashSet<String>,
    arguments: &Arguments,
    log: Option<&Log>,
) -> Result<model::Run> {
    let mut run = BatchedRun::begin(plan, ids.len(), log.is_some() && !plan.storage.quiet)?;
    let provenance = model::provenance(&plan.devices[0].name, &host::kernel(), host::clock());
    console::say(format!("measuring {provenance}"));
    let names_offset = has_several_offsets(&plan.cases);
    let is_wanted = |cell: &Cell| ids.contains(&Benchmark::new(cell, names_offset).id());
    let to_log = |on| log.iter().for_each(|log| log.direct(on));
    let drive = |offer: Offer, cell: &Cell, next_batch: NextBatch| {
        let mut routine = |batch: Batch| {
            let (totals, wall_ns) = stopwatch::time(|| next_batch(batch));
            let Some((ns, all_ops_ns)) = totals else {
                // Criterion has begun this benchmark's line, and the next one's must not join it.
                if arguments.is_for_a_program() && !batch.is_warm_up {
                    let _ = console::print("FAILED\n");
                }
                panic::resume_unwind(Box::new(Abandoned))
            };
            Timing {
                time: Duration::from_nanos(ns),
                was_delayed: !is_emulated() && wall_ns > 2 * all_ops_ns + BRIEF_NS,
            }
        };
        let benchmark = Benchmark::new(cell, names_offset);
        to_log(true);
        let offered = panic::catch_unwind(AssertUnwindSafe(|| offer(&benchmark, &mut routine)));
        to_log(false);
        if let Some(cause) = offered.err().filter(|cause| !cause.is::<Abandoned>()) {
            log.inspect(|log| {
                console::say(format!("criterion stopped; see {}", log.path.display()))
            });
            panic::resume_unwind(cause);
        }
    };
    let mut outcome = Ok(());
    for (op, _) in benchmarks(&plan.cases) {
        driver.group(op.name(), &mut |offer| {
            if outcome.is_ok() {
                outcome = run.round(&op, is_wanted, |cell, next| drive(offer, cell, next));
            }
            // Criterion prints as it closes the group.
            to_log(true);
        });
        to_log(false);
    }
    driver.finish();
    if outcome.is_ok() && arguments.wants_results() && !is_emulated() {
        outcome = run.find_best_rounds();
    }
    Ok(run.finish(outcome.inspect_err(|error| console::say(error)).is_ok()))
}
