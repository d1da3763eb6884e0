//! Running a user's program with the recorder preloaded, and storing what it saw.

mod examiner;
mod library;
mod program;

use crate::device;
use crate::model::{Environment, Error, Result, Stop, TraceFacts};
use crate::run::{destination, environment};
use crate::store::{FORMAT, Folder, read};
use crate::sys::{console, files, limits};
use crate::trace::Trace;
use crate::trace::diagnosis;
use crate::trace::files::raw::{CHUNK, RawFile, Setup};
use crate::workload::Storage;
use itertools::Itertools;
use program::Program;
use rustix::time::{ClockId, clock_gettime};
use std::ffi::OsString;

pub struct Request {
    /// Never empty.
    pub command: Vec<OsString>,
    pub with_stacks: bool,
    pub limit: u64,
    pub storage: Storage,
}

/// Returns the program's exit code. Once the program has started, nothing changes that code: a
/// failure is only reported, and there may then be no trace.
pub fn record(request: &Request) -> Result<(u8, Option<Trace>)> {
    let library = library::unpack()?;
    let mut folder =
        destination::claim_trace(&request.storage, &files::name(request.command[0].as_ref()))?;
    let (raw, mut record, began_ns) = match prepare(request, &mut folder) {
        Ok(prepared) => prepared,
        Err(error) => {
            folder.abandon();
            return Err(error);
        }
    };
    let mut program = match Program::start(&request.command, &library, &raw.path) {
        Ok(program) => program,
        Err((code, error)) => {
            console::say(format!("error: {error}"));
            raw.remove();
            folder.abandon();
            return Ok((code, None));
        }
    };
    // An earlier run is replaced as soon as there is a call to take its place.
    program.wait_until(|| folder.is_stored() || raw.has_calls());
    if raw.has_calls() && !folder.is_stored() {
        folder.replace_earlier_run().unwrap_or_else(console::say);
    }
    let code = program.wait();
    record.set("trace_ns", monotonic_ns() - began_ns);
    record.set("trace_exit_code", code);
    raw.close();
    Ok((
        code,
        finish(folder, &raw, record)
            .map_err(|error| console::say(format!("error: {error}")))
            .ok(),
    ))
}

fn monotonic_ns() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

fn prepare(request: &Request, folder: &mut Folder) -> Result<(RawFile, Environment, u64)> {
    let limit = request
        .limit
        .min(limits::largest_file().unwrap_or(u64::MAX));
    if limit < 2 * CHUNK {
        return Err(
            Error::new("a trace needs room for 512 KiB").hint("raise --max-size, or ulimit -f")
        );
    }
    let id = format!("{:016x}", fastrand::u64(..));
    let (name, socket) = (format!("calls-{id}.raw"), format!("mrbench-{id}"));
    let mut record = Environment::default();
    record.set("format", FORMAT);
    record.set("complete", false);
    record.set("front", TraceFacts::FRONT);
    environment::record_host(&mut record);
    record.set("trace_file", &name);
    examiner::start(&socket);
    record.set("trace_began", jiff::Timestamp::now());
    let began_ns = monotonic_ns();
    folder.save_environment(&record)?;
    let setup = Setup {
        limit,
        began_ns,
        with_stacks: request.with_stacks,
        socket: &socket,
    };
    // The program may change its working folder.
    let path = std::path::absolute(&folder.path).unwrap_or(folder.path.clone());
    Ok((RawFile::create(path.join(name), &setup)?, record, began_ns))
}

fn finish(mut folder: Folder, raw: &RawFile, mut record: Environment) -> Result<Trace> {
    let mut trace = Trace {
        facts: read::facts(&record).trace.unwrap_or_default(),
        ..Trace::default()
    };
    raw.read_into(&mut trace)?;
    record_devices(&trace, &mut record);
    record.set_or_empty("trace_programs", trace.facts.programs);
    record.set_or_empty("trace_stopped", trace.facts.stopped.map(Stop::name));
    record.set("trace_other_hosts", trace.facts.reached_other_hosts);
    if folder.is_stored() {
        // If this fails, the recorder's file stays, and is read in place of the CSV.
        let saved = folder
            .save_environment(&record)
            .and_then(|()| folder.save_trace(&trace));
        let saved = saved.and_then(|()| {
            raw.remove();
            record.set("trace_file", "");
            record.set("complete", trace.facts.stopped.is_none());
            folder.save_environment(&record)
        });
        saved.unwrap_or_else(console::warn);
        if !folder.is_removed() {
            trace.path = folder.path;
        }
    } else {
        raw.remove();
        console::say(format!(
            "the earlier run is kept, and this one is not saved in {}",
            folder.path.display()
        ));
    }
    trace.facts = read::facts(&record).trace.unwrap_or_default();
    trace.environment = record;
    Ok(trace)
}

/// Of several verbs devices, the record describes the one that is least like a NIC.
fn record_devices(trace: &Trace, record: &mut Environment) {
    let of_verbs = trace
        .origins
        .iter()
        .filter(|origin| !diagnosis::is_cuda(&origin.function));
    let opened = of_verbs
        .map(|origin| &origin.device)
        .unique()
        .filter_map(|name| device::open(name).ok());
    if let Some(device) = opened.min_by_key(|device| device.info().kind.caveat.is_none()) {
        environment::hardware(record, device.info());
    }
}
