//! Reading a trace: its CSV files or, if mrbench never got to write those, the recorder's own file.

use crate::model::{Error, Result};
use crate::store::read::{Columns, Line, Written, each_line, environment, trace_facts};
use crate::store::{CALLS, ENVIRONMENT, PROCESSES, STACKS, table};
use crate::trace::files::raw::RawFile;
use crate::trace::files::write::{CallLine, FrameLine, ProcessLine};
use crate::trace::{Action, Call, Frame, Origin, Trace, TracedProcess};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

/// Of the columns of calls.csv, these first ones must be there.
const REQUIRED_COLUMNS: usize = 14;

pub fn trace(path: &Path) -> Result<Trace> {
    let environment = environment(&path.join(ENVIRONMENT))?;
    let mut trace = Trace {
        path: path.into(),
        facts: trace_facts(&environment),
        environment,
        ..Trace::default()
    };
    let raw_file = trace.facts.raw_file.as_ref().map(|name| path.join(name));
    if let Some(file) = raw_file.filter(|file| file.exists()) {
        RawFile::open(file)?.read_into(&mut trace)?;
    } else if path.join(CALLS).exists() {
        let mut reader = Reader::beside(path)?;
        let columns = table::columns::<CallLine>();
        let (required, optional) = columns.split_at(REQUIRED_COLUMNS);
        each_line(
            &path.join(CALLS),
            Written::Whole,
            required,
            optional,
            |columns, line| reader.add(columns, line, &mut trace),
        )?;
        trace.link();
    } else {
        return Err(Error::new(format!(
            "{} has lost its {CALLS}",
            path.display()
        )));
    }
    Ok(trace)
}

/// A spreadsheet may have saved the key 2 as 2.0.
fn key(text: &str) -> &str {
    let whole = text.strip_suffix(".0");
    whole.filter(|it| it.parse::<u64>().is_ok()).unwrap_or(text)
}

#[derive(Default)]
struct Reader {
    /// These two are by the keys that calls.csv uses.
    stacks: HashMap<String, Vec<Frame>>,
    processes: HashMap<String, TracedProcess>,
    process_places: HashMap<(String, u32), usize>,
    /// By a hash of the fields that make an origin.
    origins: HashMap<u64, u32>,
    hasher: RandomState,
}

impl Reader {
    fn beside(folder: &Path) -> Result<Self> {
        let mut reader = Self::default();
        each_line(
            &folder.join(STACKS),
            Written::Whole,
            &table::columns::<FrameLine>(),
            &[],
            |columns, line| {
                let [stack, function, library] = ["stack", "function", "library"]
                    .map(|name| key(columns.text(line, name)).to_owned());
                reader
                    .stacks
                    .entry(stack)
                    .or_default()
                    .push(Frame { function, library });
                Ok(())
            },
        )?;
        each_line(
            &folder.join(PROCESSES),
            Written::Whole,
            &table::columns::<ProcessLine>(),
            &[],
            |columns, line| {
                let text = |name| key(columns.text(line, name)).to_owned();
                let process = TracedProcess {
                    pid: 0,
                    program: text("program"),
                    rank: Some(text("rank")).filter(|rank| !rank.is_empty()),
                    memlock: columns.whole(line, "memlock_bytes")?,
                };
                reader.processes.insert(text("process"), process);
                Ok(())
            },
        )?;
        Ok(reader)
    }

    fn add(&mut self, columns: &Columns, line: &Line, trace: &mut Trace) -> Result<()> {
        let optional = |name| {
            let text = columns.text(line, name);
            let plain = text
                .strip_prefix("0x")
                .map_or_else(|| text.parse(), |digits| u64::from_str_radix(digits, 16));
            plain.map(Some).or_else(|_| columns.whole(line, name))
        };
        let number = |name| optional(name)?.ok_or_else(|| line.error(format!("{name} is empty")));
        let small = |name| {
            u32::try_from(optional(name)?.unwrap_or(0))
                .map_err(|_| line.error(format!("{name} is too large")))
        };
        let fields = [
            "process", "op", "function", "device", "access", "status", "note", "stack",
        ]
        .map(|name| columns.text(line, name));
        let pid = small("pid")?;
        let key = self.hasher.hash_one((fields, pid));
        let origin = match self.origins.get(&key) {
            Some(&known) => known,
            None => {
                let origin = self
                    .origin(fields, pid, trace)
                    .map_err(|cause| line.error(cause))?;
                *self
                    .origins
                    .entry(key)
                    .or_insert(trace.origins.insert_full(origin).0 as u32)
            }
        };
        let (address, size) = (number("address")?, number("size_bytes")?);
        trace.calls.push(Call {
            start_ns: number("start_ns")?,
            ns: number("ns")?,
            address,
            size,
            handle: optional("handle")?
                .unwrap_or_else(|| self.hasher.hash_one((fields[3], address, size))),
            thread_faults: optional("thread_faults")?.unwrap_or(0),
            faults: small("faults")?,
            thread: small("thread")?,
            origin,
            ends: None,
        });
        Ok(())
    }

    fn origin(&mut self, fields: [&str; 8], pid: u32, trace: &mut Trace) -> Result<Origin, String> {
        let [process, op, function, device, access, status, note, stack] = fields.map(key);
        let action = Action::ALL
            .into_iter()
            .find(|action| op.eq_ignore_ascii_case(action.name()));
        let failure = match status.to_lowercase().as_str() {
            "ok" => None,
            "failed" => Some(note.to_owned()),
            _ => return Err(format!("status '{status:.60}' is neither ok nor failed")),
        };
        let frames = self.stacks.get(stack).cloned().unwrap_or_else(|| {
            let names = stack
                .split(';')
                .filter(|name| !name.is_empty() && name.parse::<u64>().is_err());
            names
                .map(|name| Frame {
                    function: name.into(),
                    library: String::new(),
                })
                .collect()
        });
        let place = self
            .process_places
            .entry((process.into(), pid))
            .or_insert_with(|| {
                trace.processes.push(TracedProcess {
                    pid,
                    ..self.processes.get(process).cloned().unwrap_or_default()
                });
                trace.processes.len() - 1
            });
        Ok(Origin {
            process: *place,
            stack: trace.stacks.insert_full(frames).0,
            action: action.ok_or_else(|| format!("op '{op:.60}' is not reg, dereg or rereg"))?,
            function: function.into(),
            device: device.into(),
            access: access.into(),
            failure,
        })
    }
}
