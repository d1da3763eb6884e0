//! Running a user's program with the recorder preloaded, and storing what it saw.

mod examiner;
mod inspection;
mod library;
mod lookout;
mod program;
mod signals;

pub use program::Ending;

use super::Trace;
use super::recording::{Options, Recording};
use crate::model::Result;
use crate::sys::process::Process;
use crate::sys::stopwatch::monotonic_ns;
use crate::sys::{console, files};
use examiner::Examiner;
use inspection::Snapshot;
use itertools::Itertools;
use lookout::Lookout;
use procfs::process::MMapPath;
use program::Program;
use signals::Signals;
use std::ffi::OsString;
use std::path::Path;

/// Runs `command`, which is not empty, and returns how it ended. Once the program has started, a failure of mrbench is
/// only printed, and there may then be no trace.
pub fn record(command: &[OsString], options: &Options) -> Result<(Ending, Option<Trace>)> {
    let library = library::unpack()?;
    let signals = Signals::block();
    let examiner = Examiner::start()?;
    let mut recording = Recording::begin(options, &files::name(command[0].as_ref()), None)?;
    let raw_file = recording.raw.path.clone();
    let mut program = match Program::start(command, &library, &examiner.setting(&raw_file), signals)
    {
        Ok(program) => program,
        Err((ending, error)) => {
            console::say(format!("error: {error}"));
            recording.abandon();
            return Ok((ending, None));
        }
    };
    let lookout = Lookout::start(raw_file.clone(), recording.began_ns);
    let add_gaps = |recording: &mut Recording| {
        examiner
            .gaps
            .try_iter()
            .for_each(|gap| recording.add_gap(gap))
    };
    let ending = program.wait(|| {
        recording.raw.keep_room();
        add_gaps(&mut recording);
        // `finish` tries again, and reports any error.
        let _ = recording.keep_up();
    });
    add_gaps(&mut recording);
    recording.record.set("trace_exit_code", ending.code);
    recording.record.set_or_empty("trace_signal", ending.signal);
    let trace = recording.finish(monotonic_ns(), |trace| {
        Snapshot::apply_all(&examiner.snapshots.try_iter().collect_vec(), trace);
        lookout.add_notes(trace);
        for process in &mut trace.processes {
            process.is_running = is_running(process.pid, &raw_file);
        }
    });
    let trace = trace.map_err(|error| console::say(format!("error: {error}")));
    Ok((ending, trace.ok()))
}

/// Whether a traced process is still running. Another process may have its id by now, so this looks for the recorder's file among its mappings.
fn is_running(pid: u32, raw_file: &Path) -> bool {
    let areas = Process::with_id(pid).areas(false).unwrap_or_default();
    areas.iter().any(|area| matches!(&area.pathname, MMapPath::Path(path) if path.file_name() == raw_file.file_name()))
}
