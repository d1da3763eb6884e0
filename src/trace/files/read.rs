//! Reading a trace: its CSV files or, if mrbench never got to write those, the recorder's own file.

use crate::model::units::{several, whole};
use crate::model::{Environment, Error, Result};
use crate::store::read::{Columns, Line, Written, each_line, environment, trace_facts};
use crate::store::{CALLS, ENVIRONMENT, PROCESSES, STACKS, UNFINISHED, table};
use crate::trace::files::raw::RawFile;
use crate::trace::files::write::{CallLine, FrameLine, ProcessLine, rows_key};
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
        let files = Files {
            folder: path,
            record: trace.environment.clone(),
        };
        let mut reader = Reader::beside(&files)?;
        trace.calls = reader.calls(&files, CALLS, &mut trace)?;
        trace.unfinished = reader.calls(&files, UNFINISHED, &mut trace)?;
        trace.link();
    } else {
        return Err(Error::new(format!(
            "{} has lost its {CALLS}",
            path.display()
        )));
    }
    Ok(trace)
}

struct Files<'a> {
    folder: &'a Path,
    record: Environment,
}

impl Files<'_> {
    /// Visits the rows of a file, which must be as many as the record says.
    fn each_row(
        &self,
        name: &str,
        (required, optional): (&[String], &[String]),
        mut visit: impl FnMut(&Columns, &Line) -> Result<()>,
    ) -> Result<()> {
        let (path, key, mut rows) = (self.folder.join(name), rows_key(name), 0);
        each_line(
            &path,
            Written::Whole,
            required,
            optional,
            |columns, line| {
                rows += 1;
                visit(columns, line)
            },
        )?;
        let written = self
            .record
            .get(&key)
            .and_then(|count| count.parse::<f64>().ok());
        match written.filter(|&written| written != rows as f64) {
            None => Ok(()),
            Some(written) => Err(Error::new(format!(
                "{} has {}, but mrbench wrote {}",
                path.display(),
                several(rows, "row"),
                whole(written)
            ))
            .hint("if it was cut short, copy it again")
            .hint(format!(
                "if you changed it on purpose, remove the row {key} from {ENVIRONMENT}"
            ))),
        }
    }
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
    fn beside(files: &Files) -> Result<Self> {
        let mut reader = Self::default();
        let columns = table::columns::<FrameLine>();
        files.each_row(STACKS, (&columns, &[]), |columns, line| {
            let [stack, function, library] = ["stack", "function", "library"]
                .map(|name| key(columns.text(line, name)).to_owned());
            let frames = reader.stacks.entry(stack).or_default();
            frames.push(Frame { function, library });
            Ok(())
        })?;
        let columns = table::columns::<ProcessLine>();
        files.each_row(PROCESSES, (&columns, &[]), |columns, line| {
            let text = |name| key(columns.text(line, name)).to_owned();
            let process = TracedProcess {
                pid: 0,
                program: text("program"),
                rank: Some(text("rank")).filter(|rank| !rank.is_empty()),
                memlock: columns.whole(line, "memlock_bytes")?,
            };
            reader.processes.insert(text("process"), process);
            Ok(())
        })?;
        Ok(reader)
    }

    fn calls(&mut self, files: &Files, name: &str, trace: &mut Trace) -> Result<Vec<Call>> {
        let (columns, mut calls) = (table::columns::<CallLine>(), Vec::new());
        let usual_status = if name == CALLS { "ok" } else { "unfinished" };
        files.each_row(name, columns.split_at(REQUIRED_COLUMNS), |columns, line| {
            calls.push(self.call(columns, line, usual_status, trace)?);
            Ok(())
        })?;
        Ok(calls)
    }

    fn call(
        &mut self,
        columns: &Columns,
        line: &Line,
        usual_status: &str,
        trace: &mut Trace,
    ) -> Result<Call> {
        let optional = |name| {
            let Some(place) = columns.place(name) else {
                return Ok(None);
            };
            let text = line.text(Some(place));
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
                    .origin(fields, pid, usual_status, trace)
                    .map_err(|cause| line.error(cause))?;
                *self
                    .origins
                    .entry(key)
                    .or_insert(trace.origins.insert_full(origin).0 as u32)
            }
        };
        let (address, size) = (number("address")?, number("size_bytes")?);
        Ok(Call {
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
        })
    }

    fn origin(
        &mut self,
        fields: [&str; 8],
        pid: u32,
        usual_status: &str,
        trace: &mut Trace,
    ) -> Result<Origin, String> {
        let [process, op, function, device, access, status, note, stack] = fields.map(key);
        let action = Action::ALL
            .into_iter()
            .find(|action| op.eq_ignore_ascii_case(action.name()));
        let failure = match status.to_lowercase().as_str() {
            own if own == usual_status => None,
            "failed" => Some(note.to_owned()),
            _ => {
                return Err(format!(
                    "status '{status:.60}' is neither {usual_status} nor failed"
                ));
            }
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
