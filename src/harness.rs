//! What the criterion harness in `benches/` needs: the sweep's cases, its timed loop and its writer.

use crate::cli::options::{self, Common};
use crate::error::{Error, Result};
use crate::host::environment;
use crate::render::{self, Format};
use crate::results::{Clock, Folder, Sheet, Tally};
use crate::run::{self, Progress, worker};
use crate::workload::sweep::{self, Sweep};
use crate::workload::{Bench, Case, Workload};
use crate::{console, signals, units};
use clap::ValueEnum;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;
use std::time::Duration;

/// One op of one case.
#[non_exhaustive]
pub struct Benchmark<'a> {
    /// `reg` or `dereg`.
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
    environment::clock() != Clock::Native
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

fn request() -> Result<Common> {
    fn read<T>(name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
        let value = std::env::var_os(name).filter(|value| !value.is_empty());
        let named = |error: Error| Error::new(format!("{name}: {error}"));
        value
            .map(|value| parse(&value.to_string_lossy()).map_err(named))
            .transpose()
    }
    let mode = |name: &str| {
        crate::mode::Mode::from_str(name.trim(), true).map_err(|_| {
            let known: Vec<_> = crate::mode::Mode::value_variants()
                .iter()
                .map(ToString::to_string)
                .collect();
            Error::new(format!("there is no mode named '{name}'"))
                .hint(format!("choose from: {}", known.join(", ")))
        })
    };
    let mut request = Common::default();
    request
        .selection
        .device
        .extend(read("MRBENCH_DEVICE", |name| Ok(name.to_owned()))?);
    request.selection.modes =
        read("MRBENCH_MODES", |list| list.split(',').map(mode).collect())?.unwrap_or_default();
    request.selection.sizes = read("MRBENCH_SIZES", units::parse_sizes)?;
    request.selection.offset = read("MRBENCH_OFFSET", options::parse_offset)?.unwrap_or(0);
    request.storage.label = read("MRBENCH_LABEL", |label| Ok(label.to_owned()))?;
    request.storage.out = std::env::var_os("MRBENCH_OUT")
        .filter(|path| !path.is_empty())
        .map(Into::into);
    request.storage.force = read("MRBENCH_FORCE", |value| Ok(value != "0"))?.unwrap_or(false);
    Ok(request)
}

/// What exists once the first routine has been called.
struct Session {
    bench: Bench,
    device: crate::device::Info,
}

/// Unwinds out of criterion, which has no other way to abandon a benchmark.
struct Abandon;

fn sweep(keep: bool, each: &mut dyn FnMut(&Benchmark, Routine)) -> Result<u8> {
    let cases = request()?.cases(&Workload::Sweep, sweep::DEFAULT_SIZES)?;
    let session = std::cell::OnceCell::new();
    let mut folder = None;
    let mut progress = Progress::new(0, true);
    let mut outcome = Ok(());
    for (index, case) in cases.iter().enumerate() {
        let mut open = || session.get_or_init(|| open(&cases, keep, &mut folder));
        let sheet = measure(case, &mut open, each);
        if let Some(Err(error)) = session.get() {
            return Err(error.clone());
        }
        if let Some(sheet) = sheet {
            sheet.error.iter().for_each(|error| progress.failure(error));
            outcome = folder
                .as_mut()
                .map_or(Ok(()), |folder: &mut Folder| folder.add(index, 1, &sheet));
        }
        outcome = outcome.and_then(|()| signals::check());
        if outcome.is_err() {
            break;
        }
    }
    let Some(folder) = folder else {
        return Ok(signals::exit_code().unwrap_or(0));
    };
    let runs = [run::finish(
        folder,
        outcome.inspect_err(|error| console::say(error)).is_ok(),
    )];
    console::print(render::runs(&runs, Format::Table))?;
    run::announce(&runs[0]);
    Ok(run::exit_code(&runs))
}

fn open(cases: &[Case], keep: bool, folder: &mut Option<Folder>) -> Result<Session> {
    let mut plan = request()?.plan(cases.to_vec(), 1)?;
    plan.facts.set("front", "criterion");
    plan.facts.set("seed", "");
    signals::catch()?;
    if keep {
        *folder = plan.folders()?.pop();
    }
    let device = plan.devices.remove(0);
    console::say(format!(
        "measuring {}, kernel {}, {} clock",
        device.name,
        environment::kernel(),
        environment::clock().name()
    ));
    Ok(Session {
        bench: Bench::new(device.name.clone(), plan.settings, |_| ())?,
        device,
    })
}

/// Offers both ops of a case, on one buffer. None if criterion's filter wants neither.
fn measure<'a>(
    case: &'a Case,
    open: &mut dyn FnMut() -> &'a Result<Session>,
    each: &mut dyn FnMut(&Benchmark, Routine),
) -> Option<Sheet> {
    let (mode, size) = (
        case.mode.to_string(),
        units::size(case.size).replace(' ', ""),
    );
    let mut ready: Option<(Sheet, Result<Sweep>)> = None;
    // Each benchmark makes both calls, but only the op that criterion saw is stored.
    let mut stored = [Tally::default(), Tally::default()];
    for (slot, op) in ["reg", "dereg"].into_iter().enumerate() {
        let mut called = false;
        let mut routine = |calls: u64| {
            let Ok(session) = open() else {
                panic::resume_unwind(Box::new(Abandon))
            };
            let (sheet, sweep) = ready.get_or_insert_with(|| prepare(session, case));
            if !std::mem::replace(&mut called, true) {
                sheet.series[slot].repeated = Tally::preallocated();
            }
            let calls = (0..calls).take_while(|_| !signals::interrupted());
            match sweep
                .as_ref()
                .map_err(Error::clone)
                .and_then(|sweep| sweep.repeat(calls, sheet))
            {
                Ok(totals) if !signals::interrupted() => return Duration::from_nanos(totals[slot]),
                result => sheet.error = result.err().filter(|_| !signals::interrupted()),
            }
            panic::resume_unwind(Box::new(Abandon))
        };
        let benchmark = Benchmark {
            op,
            mode: &mode,
            size: &size,
            bytes: case.size,
        };
        let result = panic::catch_unwind(AssertUnwindSafe(|| each(&benchmark, &mut routine)));
        if let (true, Some((sheet, _))) = (called, &mut ready) {
            stored[slot] = std::mem::take(&mut sheet.series[slot].repeated);
        }
        match result {
            Ok(()) => {}
            Err(cause) if cause.is::<Abandon>() => break,
            Err(cause) => panic::resume_unwind(cause),
        }
    }
    let (mut sheet, _) = ready?;
    sheet
        .series
        .iter_mut()
        .zip(stored)
        .for_each(|(series, calls)| series.repeated = calls);
    Some(sheet)
}

/// Maps the buffer and makes the first call, which criterion never sees.
fn prepare<'a>(session: &'a Session, case: &'a Case) -> (Sheet, Result<Sweep<'a>>) {
    let mut sheet = Sheet::new(case.cells(&session.device, &session.bench.settings));
    session.bench.settings.annotate(case, &mut sheet);
    if environment::clock() == Clock::Counted {
        worker::settle();
    }
    let sweep = Sweep::new(&session.bench, case, &mut sheet);
    let sweep = sweep.and_then(|sweep| sweep.repeat(0..1, &mut sheet).map(|_| sweep));
    (sheet, sweep)
}
