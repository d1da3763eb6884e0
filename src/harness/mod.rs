//! What the criterion harness in `benches/` needs: the sweep's cases, its timed loop and its writer.

mod ending;
mod log;
mod variables;

use crate::device::Info;
use crate::model::{self, Clock, Measurement, Op, Result, Tally, units};
use crate::run::{self, Progress, Recording};
use crate::sys::{console, cpus, host, signals};
use crate::workload::kinds::sweep::{self, Prepared};
use crate::workload::{Bench, Case, Parent, counted};
use log::Log;
use std::cell::OnceCell;
use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::time::Duration;
use variables::request;

/// One op of one case.
#[non_exhaustive]
pub struct Benchmark<'a> {
    /// `reg` or `dereg`; for a dma-buf also `export` or `close`.
    pub op: &'a str,
    /// Such as `plain`.
    pub mode: &'a str,
    /// Such as `4KiB`.
    pub size: &'a str,
    /// The size in bytes.
    pub bytes: u64,
}

/// Makes this many calls and returns the time spent in the benchmark's op. Its first use also
/// opens the device and maps the buffer.
pub type Routine<'a> = &'a mut dyn FnMut(u64) -> Duration;

/// Whether this process runs in an emulator, where everything but the timed calls should be cut short.
pub fn emulated() -> bool {
    host::clock() != Clock::Native
}

/// Offers `each` every benchmark that the `MRBENCH_*` variables select. Nothing is opened or mapped
/// until a routine is called, and a run folder is written only if `keep` is set. A routine that
/// cannot measure unwinds out of `each`, so that no number is reported in its name.
pub fn run(keep: bool, mut each: impl FnMut(&Benchmark, Routine)) -> ExitCode {
    ExitCode::from(sweep(keep, &mut each).unwrap_or_else(|error| {
        console::say(format!("error: {error}"));
        2
    }))
}

/// What exists once the first routine has been called.
struct Opened {
    bench: Bench,
    device: Info,
}

/// Unwinds out of criterion, which has no other way to abandon a benchmark.
struct Abandon;

fn abandon() -> ! {
    panic::resume_unwind(Box::new(Abandon))
}

fn sweep(keep: bool, each: &mut dyn FnMut(&Benchmark, Routine)) -> Result<u8> {
    let cases = sweep::cases(&request()?)?;
    let opened = OnceCell::new();
    let mut recording = None;
    let log = Log::requested(keep)?;
    let mut progress = Progress::new(cases.len() as u64, log.path().is_none());
    let mut outcome = Ok(());
    for (index, case) in cases.iter().enumerate() {
        if opened.get().is_some() {
            progress.counted_stage(
                index,
                cases.len(),
                &format!("{}, {}", case.mode, units::size(case.size)),
            );
        }
        let measured = measure(
            case,
            &mut || opened.get_or_init(|| log.aside(|| open(&cases, keep, &mut recording))),
            &mut |benchmark, routine| log.around(|| each(benchmark, routine)),
        );
        progress.step();
        if let Some(Err(error)) = opened.get() {
            return Err(error.clone());
        }
        if let Some(measurement) = measured {
            measurement
                .error
                .iter()
                .for_each(|error| progress.failure(error));
            if let Some(recording) = &mut recording {
                outcome = recording.add(index, 1, &measurement);
            }
        }
        outcome = outcome.and_then(|()| signals::check());
        if outcome.is_err() {
            break;
        }
    }
    drop(progress);
    let Some(recording) = recording else {
        return Ok(signals::exit_code().unwrap_or(0));
    };
    let runs = [recording.finish(outcome.inspect_err(|error| console::say(error)).is_ok())];
    ending::show(&runs[0], &log)?;
    Ok(run::exit_code(&runs))
}

fn open(cases: &[Case], keep: bool, recording: &mut Option<Recording>) -> Result<Opened> {
    crate::device::choose_cache(
        cases
            .first()
            .is_some_and(|case| case.mode.registration.is_cached()),
    );
    let mut plan = request()?.plan(cases.to_vec(), 1)?;
    plan.facts.set("front", "criterion");
    plan.facts.set("seed", "");
    signals::catch()?;
    if keep {
        *recording = Recording::begin_all(&plan)?.pop();
    }
    let device = plan.devices.remove(0);
    console::say(format!(
        "measuring {}",
        model::provenance(&device.name, &host::kernel(), host::clock())
    ));
    Ok(Opened {
        bench: Bench::new(
            device.name.clone(),
            plan.settings_for(&device),
            Parent::NONE,
        )?,
        device,
    })
}

/// Offers each op of a case, on one buffer. None if criterion's filter wants none of them.
fn measure<'a>(
    case: &'a Case,
    open: &mut dyn FnMut() -> &'a Result<Opened>,
    each: &mut dyn FnMut(&Benchmark, Routine),
) -> Option<Measurement> {
    let (mode, size) = (case.mode.to_string(), units::compact_size(case.size));
    let mut under_way = None;
    // Each benchmark makes every call, but only the op that criterion saw is stored.
    let mut stored = HashMap::new();
    for op in sweep::ops_in(&case.mode) {
        let mut called = false;
        let mut routine = |calls: u64| {
            let Ok(opened) = open() else { abandon() };
            let case = under_way.get_or_insert_with(|| CaseUnderWay::begin(opened, case));
            // A device may lack some of the mode's ops.
            let Ok(series) = case.measurement.series_mut(op) else {
                abandon()
            };
            if !std::mem::replace(&mut called, true) {
                series.repeated = Tally::preallocated();
            }
            Duration::from_nanos(case.repeat(op, calls))
        };
        let benchmark = Benchmark {
            op: op.name(),
            mode: &mode,
            size: &size,
            bytes: case.size,
        };
        let result = panic::catch_unwind(AssertUnwindSafe(|| each(&benchmark, &mut routine)));
        if let (true, Some(case)) = (called, &mut under_way)
            && let Ok(series) = case.measurement.series_mut(op)
        {
            stored.insert(op, std::mem::take(&mut series.repeated));
        }
        let has_failed = under_way
            .as_ref()
            .is_none_or(|case| case.measurement.error.is_some());
        match result {
            Err(cause) if !cause.is::<Abandon>() => panic::resume_unwind(cause),
            Err(_) if has_failed || signals::interrupted() => break,
            _ => {}
        }
    }
    let CaseUnderWay {
        bench,
        mut measurement,
        ..
    } = under_way?;
    for series in &mut measurement.series {
        series.repeated = stored.remove(&series.cell.op).unwrap_or_default();
    }
    bench.collect_findings(&mut measurement);
    measurement.cpus.insert(cpus::current());
    Some(measurement)
}

struct CaseUnderWay<'a> {
    bench: &'a Bench,
    prepared: Result<Prepared<'a>>,
    measurement: Measurement,
}

impl<'a> CaseUnderWay<'a> {
    /// Maps the buffer and makes the first call, which criterion never sees.
    fn begin(Opened { bench, device }: &'a Opened, case: &'a Case) -> Self {
        let mut measurement = Measurement::new(case.cells(device, &bench.settings));
        case.annotate(&bench.settings, &mut measurement);
        measurement.cpus.insert(cpus::current());
        counted::settle();
        let prepared = Prepared::new(bench, case, &mut measurement)
            .and_then(|mut prepared| prepared.once(&mut measurement).map(drop).map(|()| prepared));
        Self {
            bench,
            prepared,
            measurement,
        }
    }

    /// Returns the total time of the op, or abandons the benchmark.
    fn repeat(&mut self, op: &Op, calls: u64) -> u64 {
        match self.try_to_repeat(op, calls) {
            _ if signals::interrupted() => abandon(),
            Ok(total) => total,
            Err(error) => {
                self.measurement.error = Some(error);
                abandon()
            }
        }
    }

    fn try_to_repeat(&mut self, op: &Op, calls: u64) -> Result<u64> {
        let prepared = self.prepared.as_mut().map_err(|error| error.clone())?;
        let mut total = 0;
        for _ in (0..calls).take_while(|_| !signals::interrupted()) {
            let times = prepared.once(&mut self.measurement)?;
            total += times
                .iter()
                .find(|(timed, _)| timed == op)
                .map_or(0, |(_, ns)| *ns);
        }
        Ok(total)
    }
}
