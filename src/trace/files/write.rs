//! Writing a trace as CSV.

use crate::model::{Error, Result};
use crate::store::table::{self, guarded};
use crate::store::{CALLS, Folder, PROCESSES, STACKS};
use crate::trace::Trace;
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

impl Folder {
    /// The calls come last, so a folder that has them has the rest too.
    pub fn save_trace(&self, trace: &Trace) -> Result<()> {
        let mut files = [CALLS, STACKS, PROCESSES]
            .into_iter()
            .map(|name| self.path.join(name));
        if let Some(file) = files.find(|file| file.exists()) {
            return Err(Error::new(format!(
                "the program has written {}, so the trace stays in the recorder's own file",
                file.display()
            )));
        }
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
        self.save_large(STACKS, |file| file.write_all(&table::csv(frames)))?;
        self.save_large(PROCESSES, |file| file.write_all(&table::csv(processes)))?;
        self.save_large(CALLS, |file| {
            file.write_all(&table::plain_lines([table::columns::<CallLine>()]))?;
            trace.calls.chunks(10_000).try_for_each(|calls| {
                file.write_all(&table::plain_lines(calls.iter().map(|call| {
                    let origin = trace.origin(call);
                    CallLine {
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
                        status: if origin.failure.is_some() {
                            "failed"
                        } else {
                            "ok"
                        },
                        note: guarded(origin.failure.as_deref().unwrap_or_default()),
                        faults: call.faults,
                        stack: origin.stack,
                        process: origin.process,
                        handle: format!("{:#x}", call.handle),
                        thread_faults: call.thread_faults,
                    }
                })))
            })
        })
    }
}
