//! Writing a trace as CSV.

use crate::model::{Cause, Environment, Error, Result};
use crate::store::table::{self, guarded};
use crate::store::{CALLS, DOMAINS, Folder, PROCESSES, STACKS, TRACE_FILES, UNFINISHED};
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
    faults: Option<u32>,
    stack: usize,
    process: usize,
    handle: String,
    thread_faults: Option<u64>,
    domain: Option<u32>,
    memory: &'a str,
    page_size: Option<u64>,
    page_bytes: Option<u64>,
    page_sizes: String,
    small_page_offset: Option<u64>,
    node: Option<usize>,
    error: Option<u32>,
    cause: Option<Cause>,
    slept: Option<u8>,
}

#[derive(Default, Serialize)]
pub(super) struct DomainLine {
    domain: u32,
    closed_ns: u64,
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
    running: bool,
    fork_init_caller: Option<&'a str>,
    container: Option<&'a str>,
    earlier_regions: Option<u64>,
    earlier_bytes: Option<u64>,
    earlier_pinned_bytes: Option<u64>,
    ended_ns: Option<u64>,
}

/// The key in environment.csv that says how many rows this file has, so that a cut file is noticed.
pub(super) fn rows_key(file: &str) -> String {
    format!("trace_rows.{}", file.trim_end_matches(".csv"))
}

impl<'a> CallLine<'a> {
    fn of(trace: &'a Trace, call: &Call) -> Self {
        let (origin, has_faults) = (trace.origin(call), trace.facts.watched.is_none());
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
            status: origin.outcome.name(),
            note: guarded(&origin.seen.note),
            faults: has_faults.then_some(call.faults),
            stack: origin.stack,
            process: origin.process,
            handle: format!("{:#x}", call.handle),
            thread_faults: has_faults.then_some(call.thread_faults),
            domain: Some(call.domain).filter(|&number| number > 0),
            memory: origin.memory.name(),
            page_size: origin.seen.page_size,
            page_bytes: origin.seen.pages.smallest,
            page_sizes: origin.seen.page_sizes(),
            small_page_offset: origin.seen.pages.offset_of_smallest,
            node: origin.seen.node,
            error: Some(origin.error).filter(|&it| it > 0),
            cause: origin.seen.cause,
            slept: has_faults.then_some(call.has_slept.into()),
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
                running: own.is_running,
                fork_init_caller: own.fork_init_caller.as_deref(),
                container: own.container.as_deref(),
                earlier_regions: own.earlier.map(|it| it.regions),
                earlier_bytes: own.earlier.map(|it| it.bytes),
                earlier_pinned_bytes: own.earlier.map(|it| it.pinned_bytes),
                ended_ns: own.ended_ns,
            });
        record.set(&rows_key(STACKS), frames.clone().count());
        record.set(&rows_key(PROCESSES), processes.len());
        self.save_large(STACKS, |file| file.write_all(&table::csv(frames)))?;
        self.save_large(PROCESSES, |file| file.write_all(&table::csv(processes)))?;
        if !trace.closed_domains.is_empty() {
            let lines = trace
                .closed_domains
                .iter()
                .map(|(&domain, &closed_ns)| DomainLine { domain, closed_ns });
            record.set(&rows_key(DOMAINS), lines.len());
            self.save_large(DOMAINS, |file| file.write_all(&table::csv(lines)))?;
        }
        let mut save_calls = |name, calls: &[Call]| {
            record.set(&rows_key(name), calls.len());
            self.save_large(name, |file| {
                file.write_all(&table::plain_lines([table::columns::<CallLine>()]))?;
                calls.chunks(10_000).try_for_each(|calls| {
                    let lines = calls.iter().map(|call| CallLine::of(trace, call));
                    file.write_all(&table::plain_lines(lines))
                })
            })
        };
        if !trace.unfinished.is_empty() {
            save_calls(UNFINISHED, &trace.unfinished)?;
        }
        save_calls(CALLS, &trace.calls)
    }
}
