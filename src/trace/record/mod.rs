//! Running a user's program with the recorder preloaded, and storing what it saw.

mod examiner;
mod host;
mod inspection;
mod library;
mod program;
mod signals;

pub use program::Ending;

use crate::device::Backend;
use crate::device::verbs::Verbs;
use crate::model::{Environment, Error, Result, Stop, TraceFacts};
use crate::run::{destination, environment};
use crate::store::{FORMAT, Folder, read};
use crate::sys::process::Process;
use crate::sys::{console, files, limits};
use crate::trace::Trace;
use crate::trace::files::raw::{RawFile, SMALLEST_LIMIT, Setup};
use crate::workload::Storage;
use examiner::Examiner;
use inspection::Snapshot;
use itertools::Itertools;
use procfs::process::MMapPath;
use program::Program;
use rustix::time::{ClockId, clock_gettime};
use signals::Signals;
use std::ffi::OsString;

/// A job could have a gap in each of a million processes.
const MOST_GAPS: usize = 100;

pub struct Request {
    /// Never empty.
    pub command: Vec<OsString>,
    pub with_stacks: bool,
    pub limit: u64,
    pub storage: Storage,
}

/// A trace that is being recorded.
struct Recording {
    folder: Folder,
    raw: RawFile,
    record: Environment,
    examiner: Examiner,
    gaps: usize,
}

/// Returns how the program ended. Once the program has started, nothing changes that: a failure
/// is only reported, and there may then be no trace.
pub fn record(request: &Request) -> Result<(Ending, Option<Trace>)> {
    let library = library::unpack()?;
    let signals = Signals::block();
    let examiner = Examiner::start()?;
    let mut folder =
        destination::claim_trace(&request.storage, &files::name(request.command[0].as_ref()))?;
    let (raw, record, began_ns) = match prepare(request, &mut folder) {
        Ok(prepared) => prepared,
        Err(error) => {
            folder.abandon();
            return Err(error);
        }
    };
    let counters = host::Counters::now();
    let setting = examiner.setting(&raw.path);
    let mut program = match Program::start(&request.command, &library, &setting, signals) {
        Ok(program) => program,
        Err((ending, error)) => {
            console::say(format!("error: {error}"));
            raw.remove();
            folder.abandon();
            return Ok((ending, None));
        }
    };
    let mut recording = Recording {
        folder,
        raw,
        record,
        examiner,
        gaps: 0,
    };
    let ending = program.wait(|| {
        recording.raw.keep_room();
        // The last try reports any error.
        let _ = recording.keep_up();
    });
    recording.raw.close();
    let record = &mut recording.record;
    record.set("trace_ns", monotonic_ns() - began_ns);
    counters.record(record);
    record.set("trace_exit_code", ending.code);
    record.set_or_empty("trace_signal", ending.signal);
    recording.keep_up().unwrap_or_else(console::warn);
    let trace = recording.finish();
    let trace = trace.map_err(|error| console::say(format!("error: {error}")));
    Ok((ending, trace.ok()))
}

fn monotonic_ns() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn prepare(request: &Request, folder: &mut Folder) -> Result<(RawFile, Environment, u64)> {
    let limit = request
        .limit
        .min(limits::largest_file().unwrap_or(u64::MAX));
    if limit < SMALLEST_LIMIT {
        return Err(
            Error::new("a trace needs room for 512 KiB").hint("raise --max-size, or ulimit -f")
        );
    }
    let name = format!("calls-{:016x}.raw", fastrand::u64(..));
    let mut record = Environment::default();
    record.set("format", FORMAT);
    record.set("complete", false);
    record.set("front", TraceFacts::FRONT);
    environment::record_host(&mut record);
    record.set("trace_file", &name);
    record.set("trace_began", jiff::Timestamp::now());
    let began_ns = monotonic_ns();
    folder.save_environment(&record)?;
    let setup = Setup {
        limit,
        began_ns,
        with_stacks: request.with_stacks,
    };
    // The program may change its working folder.
    let path = std::path::absolute(&folder.path).unwrap_or(folder.path.clone());
    Ok((RawFile::create(path.join(name), &setup)?, record, began_ns))
}

impl Recording {
    /// Stores what is known so far, in case mrbench is killed.
    fn keep_up(&mut self) -> Result<()> {
        let known = self.gaps;
        for gap in self.examiner.gaps.try_iter() {
            if self.gaps < MOST_GAPS {
                self.gaps += 1;
                self.record.set(&gap.key(self.gaps), gap.sentence);
            }
        }
        if self.gaps > known {
            self.folder.save_environment(&self.record)?;
        }
        // An earlier run is replaced as soon as there is a call to take its place.
        if !self.folder.is_stored() && self.raw.has_calls() {
            self.folder.replace_earlier_run()?;
        }
        Ok(())
    }

    fn finish(self) -> Result<Trace> {
        let (mut folder, raw, mut record) = (self.folder, self.raw, self.record);
        let mut trace = Trace {
            facts: read::trace_facts(&record),
            ..Trace::default()
        };
        raw.read_into(&mut trace)?;
        Snapshot::apply_all(
            &self.examiner.snapshots.try_iter().collect_vec(),
            &mut trace,
        );
        trace
            .processes
            .iter_mut()
            .for_each(|process| process.is_running = is_running(process.pid, &raw));
        record_devices(&trace, &mut record);
        record.set_or_empty("trace_programs", trace.facts.programs);
        record.set_or_empty("trace_stopped", trace.facts.stopped.map(Stop::name));
        record.set("trace_lost_calls", trace.facts.lost_calls);
        record.set("trace_other_hosts", trace.facts.reached_other_hosts);
        if folder.is_stored() {
            // If this fails, the recorder's file stays, and is read in place of the CSV.
            let saved = folder
                .save_environment(&record)
                .and_then(|()| folder.save_trace(&trace, &mut record));
            let saved = saved.and_then(|()| {
                record.set("trace_file", "");
                record.set("complete", trace.facts.is_whole(None));
                folder.save_environment(&record).map(|()| raw.remove())
            });
            saved.unwrap_or_else(console::warn);
            if !folder.is_removed() {
                trace.path = folder.path;
            }
        } else {
            raw.remove();
            console::say(format!(
                "the earlier run is kept in {}, because this one has no registration to replace it with",
                folder.path.display()
            ));
        }
        trace.facts = read::trace_facts(&record);
        trace.environment = record;
        Ok(trace)
    }
}

/// Another process may have that id by now, so this looks for the recorder's file among its mappings.
fn is_running(pid: u32, raw: &RawFile) -> bool {
    let areas = Process::with_id(pid).areas(false).unwrap_or_default();
    areas.iter().any(|area| matches!(&area.pathname, MMapPath::Path(path) if path.file_name() == raw.path.file_name()))
}

/// Of several verbs devices, the record describes the one that is least like a NIC.
fn record_devices(trace: &Trace, record: &mut Environment) {
    let of_verbs = trace.origins.iter().filter(|origin| !origin.is_cuda());
    let opened = of_verbs
        .map(|origin| &origin.device)
        .unique()
        .filter_map(|name| Verbs.open(name).ok());
    if let Some(device) = opened.min_by_key(|device| device.info().kind.caveat.is_none()) {
        environment::hardware(record, device.info());
    }
}
