//! Writing a run folder, so that it is readable whenever the process may be killed.

use super::summary::{self, Field};
use super::{
    CONTROL, Cell, Clock, ENVIRONMENT, Environment, FORMAT, Record, Row, Run, SAMPLES, SUMMARY,
    Sheet, TIMELINE, Window,
};
use crate::error::{Context, Error, Result};
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

/// Calls stored per cell and round. Odd, so that the round's median is among them.
const STORED_CALLS: u64 = 51;
const FILES: [&str; 5] = [SUMMARY, SAMPLES, CONTROL, TIMELINE, ENVIRONMENT];

pub struct Folder {
    path: PathBuf,
    environment: Environment,
    record: Record,
    timeline: Vec<Window>,
    next_save: Instant,
}

impl Folder {
    pub fn holds_run(path: &Path) -> bool {
        FILES.iter().any(|name| path.join(name).exists())
    }

    pub fn occupied(path: &Path) -> Error {
        Error::new(format!("{} already holds a run", path.display())).hint(
            "choose another folder, or replace it with --force (cargo bench: MRBENCH_FORCE=1)",
        )
    }

    /// Reserves `path` for a new run. False if it holds one, even one begun this instant.
    pub fn claim(path: &Path, force: bool) -> Result<bool> {
        let unwritable = |error: Error| {
            error.hint("choose a writable folder with --out (cargo bench: MRBENCH_OUT)")
        };
        fs::create_dir_all(path)
            .tried_on("create", path)
            .map_err(unwritable)?;
        if force {
            for file in FILES
                .iter()
                .map(|name| path.join(name))
                .filter(|file| file.exists())
            {
                fs::remove_file(&file)
                    .tried_on("replace", &file)
                    .map_err(unwritable)?;
            }
        } else if Self::holds_run(path) {
            return Ok(false);
        }
        match File::create_new(path.join(ENVIRONMENT)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            other => other
                .map(|_| true)
                .tried_on("write in", path)
                .map_err(unwritable),
        }
    }

    /// Starts a run, marked incomplete, in a folder that has been claimed.
    pub fn begin(path: PathBuf, host: Environment, clock: Clock) -> Result<Self> {
        let mut environment = Environment::default();
        environment.set("format", FORMAT);
        environment.set("complete", false);
        host.iter()
            .for_each(|(key, value)| environment.set(key, value));
        let text = |key| environment.get(key).unwrap_or_default().to_owned();
        let record = Record::new(Row {
            device: text("device"),
            kernel: text("kernel"),
            clock,
            ..Row::default()
        });
        let mut folder = Self {
            path,
            environment,
            record,
            timeline: Vec::new(),
            next_save: Instant::now(),
        };
        folder.save_environment()?;
        folder.save_summary()?;
        folder.append_samples(Vec::new())?;
        folder.next_save = Instant::now();
        Ok(folder)
    }

    /// Stores one round of the case that has this place in the plan.
    pub fn add(&mut self, case: usize, round: u64, sheet: &Sheet) -> Result<()> {
        self.record.add(case, sheet);
        let calls = sheet.series.iter().flat_map(|series| {
            let row = move |ns| {
                series
                    .cell
                    .fields()
                    .into_iter()
                    .chain([round, ns].map(Field::Integer))
            };
            series.repeated.subset(STORED_CALLS).into_iter().map(row)
        });
        self.append_samples(summary::csv(calls))?;
        if !sheet.timeline.is_empty() {
            let windows: Vec<_> = sheet
                .timeline
                .iter()
                .map(|window| Window {
                    round,
                    ..window.clone()
                })
                .collect();
            self.append(
                TIMELINE,
                Window::COLUMNS,
                summary::csv(windows.iter().map(Window::fields)),
            )?;
            self.timeline.extend(windows);
        }
        if Instant::now() >= self.next_save {
            self.save_summary()
        } else {
            Ok(())
        }
    }

    pub fn add_control(&mut self, round: u64, loops: &[(String, u64)]) -> Result<()> {
        if loops.is_empty() {
            return Ok(());
        }
        let rows = loops.iter().map(|(name, ns)| {
            [
                Field::Integer(round),
                Field::Text(name),
                Field::Integer(*ns),
            ]
        });
        self.append(CONTROL, ["round", "loop", "ns"], summary::csv(rows))
    }

    /// The run comes back even if it could not be saved, so that it can still be printed.
    pub fn finish(mut self, complete: bool) -> (Run, Result<()>) {
        let saved = self.save_summary().and_then(|()| {
            self.environment.set("complete", complete);
            self.save_environment()
        });
        let rows = self.record.rows().cloned().collect();
        (
            Run {
                path: self.path,
                environment: self.environment,
                rows,
                timeline: self.timeline,
                ..Run::default()
            },
            saved,
        )
    }

    fn append_samples(&self, lines: Vec<u8>) -> Result<()> {
        self.append(
            SAMPLES,
            Cell::COLUMNS.into_iter().chain(["round", "ns"]),
            lines,
        )
    }

    /// Adds whole lines in one write, after a header if the file is new.
    fn append<'a>(
        &self,
        name: &str,
        columns: impl IntoIterator<Item = &'a str>,
        lines: Vec<u8>,
    ) -> Result<()> {
        let path = self.path.join(name);
        let write = || {
            let mut file = File::options().append(true).create(true).open(&path)?;
            let length = file.metadata()?.len();
            let text = if length == 0 {
                [summary::header(columns), lines].concat()
            } else {
                lines
            };
            // A full disk must not leave half a line.
            file.write_all(&text)
                .inspect_err(|_| drop(file.set_len(length)))
        };
        write().tried_on("write", &path)
    }

    fn save_summary(&mut self) -> Result<()> {
        let started = Instant::now();
        self.replace(SUMMARY, &summary::table(self.record.rows()))?;
        // However large the plan or slow the disk, rewriting takes a twentieth of the time at most.
        self.next_save = Instant::now() + started.elapsed() * 20;
        Ok(())
    }

    fn save_environment(&self) -> Result<()> {
        let pairs = [("key", "value")]
            .into_iter()
            .chain(self.environment.iter());
        self.replace(
            ENVIRONMENT,
            &summary::csv(pairs.map(|(key, value)| [key, value].map(Field::Text))),
        )
    }

    fn replace(&self, name: &str, text: &[u8]) -> Result<()> {
        let (draft, path) = (self.path.join(format!(".{name}.new")), self.path.join(name));
        fs::write(&draft, text)
            .and_then(|()| fs::rename(&draft, &path))
            .tried_on("write", &path)
    }
}
