//! Reading a trace: its CSV files or, if mrbench never got to write those, the recorder's own file.

use crate::model::units::{several, whole};
use crate::model::{Environment, Error, Result};
use crate::store::read::{Columns, Line, Written, each_line, environment, facts};
use crate::store::{CALLS, DOMAINS, ENVIRONMENT, PROCESSES, STACKS, UNFINISHED, table};
use crate::trace::facts::TraceFacts;
use crate::trace::files::raw::RawFile;
use crate::trace::files::write::{CallLine, DomainLine, FrameLine, ProcessLine, rows_key};
use crate::trace::{
    Action, Call, Earlier, Frame, Inspected, Memory, Origin, Outcome, Trace, TracedProcess,
};
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::path::Path;

/// Of the columns of calls.csv, these first ones must be there.
const REQUIRED_COLUMNS: usize = 14;
/// These columns are followed by [`Inspected::FIELDS`].
const TEXTS: [&str; 9] = [
    "process", "op", "function", "device", "access", "status", "stack", "memory", "error",
];
const NUMBERS: [&str; 11] = [
    "start_ns",
    "ns",
    "address",
    "size_bytes",
    "handle",
    "thread_faults",
    "pid",
    "thread",
    "faults",
    "domain",
    "slept",
];

pub fn trace(path: &Path) -> Result<Trace> {
    let environment = environment(&path.join(ENVIRONMENT))?;
    let mut trace = Trace {
        path: path.into(),
        facts: TraceFacts::of(&environment),
        environment,
        ..Trace::default()
    };
    let raw_file = facts(&trace.environment)
        .raw_file
        .map(|name| path.join(name));
    if let Some(file) = raw_file.filter(|file| file.exists()) {
        RawFile::open(file)?.read_into(&mut trace)?;
    } else if path.join(CALLS).exists() {
        let files = Files {
            folder: path,
            record: trace.environment.clone(),
        };
        let mut reader = Reader::beside(&files, &mut trace)?;
        trace.calls = reader.calls(&files, CALLS, &mut trace)?;
        trace.unfinished = reader.calls(&files, UNFINISHED, &mut trace)?;
        files.each_row(
            DOMAINS,
            (&table::columns::<DomainLine>(), &[]),
            |columns, line| {
                let (domain, ns) = (
                    columns.whole(line, "domain")?,
                    columns.whole(line, "closed_ns")?,
                );
                trace.closed_domains.extend(
                    domain
                        .and_then(|it| u32::try_from(it).ok())
                        .filter(|&it| it > 0)
                        .zip(ns),
                );
                Ok(())
            },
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
            Some(_) if !path.exists() => Err(Error::new(format!(
                "{} has lost its {name}",
                self.folder.display()
            ))),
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
    /// The stacks and the processes, by the keys that calls.csv uses for them.
    stacks: HashMap<String, Vec<Frame>>,
    processes: HashMap<String, TracedProcess>,
    process_places: HashMap<(String, u32), usize>,
    /// The index of each origin. The key joins the pid and the origin's text fields.
    origins: HashMap<Vec<u8>, u32>,
    key: Vec<u8>,
    hasher: RandomState,
}

impl Reader {
    fn beside(files: &Files, trace: &mut Trace) -> Result<Self> {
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
        files.each_row(PROCESSES, columns.split_at(5), |columns, line| {
            let text = |name| key(columns.text(line, name)).to_owned();
            let number = |name| columns.whole(line, name);
            let process = TracedProcess {
                program: text("program"),
                rank: Some(text("rank")).filter(|rank| !rank.is_empty()),
                memlock: number("memlock_bytes")?,
                is_running: text("running").eq_ignore_ascii_case("true"),
                fork_init_caller: Some(text("fork_init_caller")).filter(|name| !name.is_empty()),
                container: Some(text("container")).filter(|name| !name.is_empty()),
                earlier: number("earlier_regions")?
                    .zip(number("earlier_bytes")?)
                    .zip(number("earlier_pinned_bytes")?)
                    .map(|((regions, bytes), pinned_bytes)| Earlier {
                        regions,
                        bytes,
                        pinned_bytes,
                    }),
                ended_ns: number("ended_ns")?,
                pid: number("pid")?.unwrap_or(0) as u32,
                number: 0,
            };
            if process.held_earlier() {
                reader
                    .process_places
                    .insert((text("process"), process.pid), trace.processes.len());
                trace.processes.push(process.clone());
            }
            reader.processes.insert(text("process"), process);
            Ok(())
        })?;
        Ok(reader)
    }

    fn calls(&mut self, files: &Files, name: &str, trace: &mut Trace) -> Result<Vec<Call>> {
        let (names, mut calls, mut places) = (table::columns::<CallLine>(), Vec::new(), None);
        files.each_row(name, names.split_at(REQUIRED_COLUMNS), |columns, line| {
            let place = |name| columns.place(name);
            let (of_texts, of_seen, of_numbers) = *places.get_or_insert_with(|| {
                (
                    TEXTS.map(place),
                    Inspected::FIELDS.map(place),
                    NUMBERS.map(place),
                )
            });
            let mut numbers = [None; NUMBERS.len()];
            for (at, text) in of_numbers
                .into_iter()
                .enumerate()
                .filter_map(|(at, place)| Some((at, line.text(Some(place?)))))
            {
                let plain = match text.as_bytes() {
                    [b'0', b'x', ..] => u64::from_str_radix(&text[2..], 16),
                    _ => text.parse(),
                };
                numbers[at] = plain
                    .map(Some)
                    .or_else(|_| columns.whole(line, NUMBERS[at]))?;
            }
            let call = self.call(
                (
                    of_texts.map(|it| line.text(it)),
                    of_seen.map(|it| line.text(it)),
                ),
                numbers,
                trace,
            );
            calls.push(call.map_err(|cause| line.error(cause))?);
            Ok(())
        })?;
        Ok(calls)
    }

    /// The arguments are the columns in [`TEXTS`] and [`NUMBERS`].
    fn call(
        &mut self,
        (texts, seen): ([&str; 9], [&str; 7]),
        numbers: [Option<u64>; 11],
        trace: &mut Trace,
    ) -> Result<Call, String> {
        let required = |at: usize| numbers[at].ok_or_else(|| format!("{} is empty", NUMBERS[at]));
        let small = |at: usize| {
            u32::try_from(numbers[at].unwrap_or(0))
                .map_err(|_| format!("{} is too large", NUMBERS[at]))
        };
        let (address, size, pid) = (required(2)?, required(3)?, small(6)?);
        self.key.clear();
        self.key.extend(pid.to_ne_bytes());
        for text in texts.iter().chain(&seen) {
            self.key.extend_from_slice(text.as_bytes());
            self.key.push(0);
        }
        let origin = match self.origins.get(&self.key) {
            Some(&known) => known,
            None => {
                let seen = Inspected::of_fields(seen.map(key).into_iter().map(String::from));
                let origin = Origin {
                    seen,
                    ..self.origin(texts, pid, trace)?
                };
                let place = trace.origins.insert_full(origin).0 as u32;
                *self.origins.entry(self.key.clone()).or_insert(place)
            }
        };
        Ok(Call {
            start_ns: required(0)?,
            ns: required(1)?,
            address,
            size,
            handle: numbers[4].unwrap_or_else(|| self.hasher.hash_one((texts[3], address, size))),
            thread_faults: numbers[5].unwrap_or(0),
            thread: small(7)?,
            faults: small(8)?,
            domain: small(9)?,
            has_slept: small(10)? > 0,
            origin,
            ends: None,
        })
    }

    fn origin(&mut self, fields: [&str; 9], pid: u32, trace: &mut Trace) -> Result<Origin, String> {
        let [
            process,
            op,
            function,
            device,
            access,
            status,
            stack,
            memory,
            error,
        ] = fields.map(key);
        let action = Action::ALL
            .into_iter()
            .find(|action| op.eq_ignore_ascii_case(action.name()));
        let mut outcomes = Outcome::ALL.into_iter();
        let outcome = outcomes.find(|outcome| status.eq_ignore_ascii_case(outcome.name()));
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
            memory: Memory::of(memory, access),
            outcome: outcome
                .ok_or_else(|| format!("status '{status:.60}' is not ok, failed or probe"))?,
            error: error.parse().unwrap_or(0),
            seen: Inspected::default(),
        })
    }
}
