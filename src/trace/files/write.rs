//! Writing a trace as CSV.

use crate::model::{Environment, Error, Result};
use crate::store::table::{self, guarded};
use crate::store::{CALLS, Folder, PROCESSES, STACKS, TRACE_FILES, UNFINISHED};
use crate::trace::{Call, Trace};
use serde::Serialize;
use std::borrow::Cow;
use std::io::Write;

#[derive(Default, Serialize)]
pub(super) struct CallLine<'a> {
    start_ns: u64,
    ns: u64,
    pid: u32,
    thread: u32,
    op: &'a str,
    function: &'a str,
    device: Cow<'a, str>,
    /// Addresses are in hexadecimal, which also keeps a spreadsheet from rounding them.
    address: String,
    size_bytes: u64,
    access: &'a str,
    status: &'a str,
    note: Cow<'a, str>,
    faults: u32,
    stack: usize,
    process: usize,
    handle: String,
    thread_faults: u64,
}

#[derive(Default, Serialize)]
pub(super) struct FrameLine<'a> {
    stack: usize,
    function: &'a str,
    library: &'a str,
}

#[derive(Default, Serialize)]
pub(super) struct ProcessLine<'a> {
    process: usize,
    pid: u32,
    program: &'a str,
    rank: Option<&'a str>,
    memlock_bytes: Option<u64>,
}

/// The key in environment.csv that says how many rows this file has, so that a cut file is noticed.
pub(super) fn rows_key(file: &str) -> String {
    format!("trace_rows.{}", file.trim_end_matches(".csv"))
}

impl<'a> CallLine<'a> {
    /// `status` is for a call that has not failed.
    fn of(trace: &'a Trace, call: &Call, status: &'a str) -> Self {
        let origin = trace.origin(call);
        Self {
            start_ns: call.start_ns,
            ns: call.ns,
            pid: trace.processes[origin.process].pid,
            thread: call.thread,
            op: origin.action.name(),
            function: &origin.function,
            device: guarded(&origin.device),
            address: format!("{:#x}", call.address),
            size_bytes: call.size,
            access: &origin.access,
            status: origin.failure.as_ref().map_or(status, |_| "failed"),
            note: guarded(origin.failure.as_deref().unwrap_or_default()),
            faults: call.faults,
            stack: origin.stack,
            process: origin.process,
            handle: format!("{:#x}", call.handle),
            thread_faults: call.thread_faults,
        }
    }
}

impl Folder {
    /// Writes all of the files or none, and adds their numbers of rows to `record`.
    pub fn save_trace(&self, trace: &Trace, record: &mut Environment) -> Result<()> {
        let files = TRACE_FILES.map(|name| self.path.join(name));
        if let Some(file) = files.iter().find(|file| file.symlink_metadata().is_ok()) {
            return Err(Error::new(format!(
                "the program has written {}, so the trace stays in the recorder's own file",
                file.display()
            )));
        }
        self.save_files(trace, record).inspect_err(|_| {
            files.iter().for_each(|file| _ = std::fs::remove_file(file));
        })
    }

    fn save_files(&self, trace: &Trace, record: &mut Environment) -> Result<()> {
        let frames = trace.stacks.iter().enumerate().flat_map(|(stack, frames)| {
            frames.iter().map(move |frame| FrameLine {
                stack,
                function: &frame.function,
                library: &frame.library,
            })
        });
        let processes = trace
            .processes
            .iter()
            .enumerate()
            .map(|(process, own)| ProcessLine {
                process,
                pid: own.pid,
                program: &own.program,
                rank: own.rank.as_deref(),
                memlock_bytes: own.memlock,
            });
        record.set(&rows_key(STACKS), frames.clone().count());
        record.set(&rows_key(PROCESSES), processes.len());
        self.save_large(STACKS, |file| file.write_all(&table::csv(frames)))?;
        self.save_large(PROCESSES, |file| file.write_all(&table::csv(processes)))?;
        let mut save_calls = |name, calls: &[Call], status| {
            record.set(&rows_key(name), calls.len());
            self.save_large(name, |file| {
                file.write_all(&table::plain_lines([table::columns::<CallLine>()]))?;
                calls.chunks(10_000).try_for_each(|calls| {
                    let lines = calls.iter().map(|call| CallLine::of(trace, call, status));
                    file.write_all(&table::plain_lines(lines))
                })
            })
        };
        if !trace.unfinished.is_empty() {
            save_calls(UNFINISHED, &trace.unfinished, "unfinished")?;
        }
        save_calls(CALLS, &trace.calls, "ok")
    }
}
