//! Writing a run folder, so that it is readable whenever the process may be killed.

use super::claim::{self, EarlierRun, Vacancy};
use super::lines::{Case, Control, EnvironmentLine, Placement, ProfileLine, Sample, SummaryLine};
use super::{CONTROL, ENVIRONMENT, PLACEMENT, PROFILE, SAMPLES, SUMMARY, TIMELINE, table};
use crate::model::{Cell, Context, Environment, Error, Result, Row, Weighted, Window};
use indexmap::IndexMap;
use rustix::fs::{AtFlags, Mode, OFlags};
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// A folder that this process has claimed for a new run.
pub struct Folder {
    pub path: PathBuf,
    /// Locked for as long as this process writes in it. Files are opened through this and not by
    /// their paths, so a new folder of the same name never gets any of this run's rows.
    handle: File,
    /// The runs that this one will replace. Until they are removed, the new run's files stay in memory.
    earlier: Vec<EarlierRun>,
    waiting: IndexMap<&'static str, Vec<u8>>,
    is_record_private: bool,
}

impl Folder {
    pub fn claim(Vacancy { path, earlier }: Vacancy) -> Result<Self> {
        let folder = Self {
            handle: claim::lock(&path)?,
            path,
            earlier,
            waiting: IndexMap::new(),
            is_record_private: false,
        };
        // Some network file systems have no locks. There, the run that creates environment.csv first gets the folder.
        let first = if folder.is_stored() {
            folder.open(ENVIRONMENT, OFlags::EXCL).map(drop)
        } else {
            rustix::fs::access(&folder.path, rustix::fs::Access::WRITE_OK).map_err(Into::into)
        };
        match first {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                Err(claim::occupied(&folder.path))
            }
            other => other
                .tried_on("write in", &folder.path)
                .map(|()| folder)
                .map_err(claim::unwritable),
        }
    }

    /// From now on only its owner can read environment.csv. A traced program's arguments may hold secrets.
    pub fn keep_the_record_private(&mut self) {
        self.is_record_private = true;
    }

    /// False while the folder still holds the run that this one is to replace.
    pub fn is_stored(&self) -> bool {
        self.earlier.is_empty()
    }

    pub fn is_removed(&self) -> bool {
        self.handle
            .metadata()
            .map_or(true, |folder| folder.nlink() == 0)
    }

    /// Writes the new run beside the earlier one, and only then removes the earlier one.
    pub fn replace_earlier_run(&mut self) -> Result<()> {
        let mut drafts = self.waiting.iter();
        if let Err(error) = drafts.try_for_each(|(name, text)| self.write_draft(name, text)) {
            self.waiting
                .keys()
                .for_each(|name| self.discard_draft(name));
            return Err(error);
        }
        self.earlier.drain(..).try_for_each(EarlierRun::remove)?;
        std::mem::take(&mut self.waiting)
            .keys()
            .try_for_each(|name| self.publish_draft(name))
    }

    pub fn save_environment(&mut self, environment: &Environment) -> Result<()> {
        let lines = environment
            .iter()
            .map(|(key, value)| EnvironmentLine { key, value });
        self.replace(ENVIRONMENT, table::csv(lines))
    }

    /// Also writes the profiles, if the rows have any.
    pub fn save_summary<'a>(&mut self, rows: impl Iterator<Item = &'a Row> + Clone) -> Result<()> {
        self.replace(SUMMARY, table::csv(rows.clone().map(SummaryLine::of)))?;
        let mut stacks = rows.flat_map(ProfileLine::all_of).peekable();
        match stacks.peek() {
            Some(_) => self.replace(PROFILE, table::csv(stacks)),
            None => Ok(()),
        }
    }

    pub fn append_samples<'a>(
        &mut self,
        round: u64,
        calls: impl IntoIterator<Item = (&'a Cell, Weighted)>,
    ) -> Result<()> {
        let columns = || [table::columns::<Cell>(), table::columns::<Sample>()].concat();
        let lines = calls
            .into_iter()
            .map(|(cell, Weighted { ns, weight })| (cell, Sample { round, ns, weight }));
        self.append(SAMPLES, columns, table::plain_lines(lines))
    }

    pub fn append_timeline(&mut self, windows: &[Window]) -> Result<()> {
        self.append(TIMELINE, table::columns::<Window>, table::lines(windows))
    }

    /// `case` is any cell of the case after which the control loop was timed.
    pub fn append_control(&mut self, round: u64, case: &Cell, ns: u64) -> Result<()> {
        let columns = || [table::columns::<Control>(), table::columns::<Case>()].concat();
        let line = (
            Control {
                round,
                r#loop: crate::workload::control::NAME,
                ns,
            },
            Case::from(case),
        );
        self.append(CONTROL, columns, table::plain_lines([line]))
    }

    /// `case` is any cell of the case.
    pub fn append_placement(&mut self, case: &Cell, placement: &Placement) -> Result<()> {
        let columns = || [table::columns::<Case>(), table::columns::<Placement>()].concat();
        self.append(
            PLACEMENT,
            columns,
            table::plain_lines([(Case::from(case), placement)]),
        )
    }

    /// Writes a file that is too large to keep in memory. The folder must already be [stored](Self::is_stored).
    pub fn save_large(
        &self,
        name: &str,
        write: impl FnOnce(&mut File) -> io::Result<()>,
    ) -> Result<()> {
        let written = self.open(&draft(name), OFlags::TRUNC).and_then(|mut file| {
            write(&mut file)?;
            file.sync_all()
        });
        let saved = written
            .map_err(|cause| self.unwritten(name, &cause))
            .and_then(|()| self.publish_draft(name));
        saved.inspect_err(|_| self.discard_draft(name))
    }

    /// Removes all that this run has written, because it never began.
    pub fn abandon(self) {
        if self.is_stored() {
            let _ = rustix::fs::unlinkat(&self.handle, ENVIRONMENT, AtFlags::empty());
            let _ = fs::remove_dir(&self.path);
        }
    }

    /// Adds whole lines in one write, after a header if the file is new.
    fn append(
        &mut self,
        name: &'static str,
        columns: fn() -> Vec<String>,
        lines: Vec<u8>,
    ) -> Result<()> {
        let header = || table::plain_lines([columns()]);
        if !self.is_stored() {
            self.waiting
                .entry(name)
                .or_insert_with(header)
                .extend(lines);
            return Ok(());
        }
        let written = self.open(name, OFlags::APPEND).and_then(|mut file| {
            let length = file.metadata()?.len();
            let text = if length == 0 {
                [header(), lines].concat()
            } else {
                lines
            };
            // A full disk must not leave half a line.
            file.write_all(&text)
                .inspect_err(|_| drop(file.set_len(length)))
        });
        written.map_err(|cause| self.unwritten(name, &cause))
    }

    fn replace(&mut self, name: &'static str, text: Vec<u8>) -> Result<()> {
        if !self.is_stored() {
            self.waiting.insert(name, text);
            return Ok(());
        }
        let replaced = self
            .write_draft(name, &text)
            .and_then(|()| self.publish_draft(name));
        replaced.inspect_err(|_| self.discard_draft(name))
    }

    fn write_draft(&self, name: &str, text: &[u8]) -> Result<()> {
        let written = self
            .open(&draft(name), OFlags::TRUNC)
            .and_then(|mut file| file.write_all(text));
        written.map_err(|cause| self.unwritten(name, &cause))
    }

    fn publish_draft(&self, name: &str) -> Result<()> {
        rustix::fs::renameat(&self.handle, draft(name), &self.handle, name)
            .map_err(|cause| self.unwritten(name, &cause.into()))
    }

    fn discard_draft(&self, name: &str) {
        let _ = rustix::fs::unlinkat(&self.handle, draft(name), AtFlags::empty());
    }

    fn open(&self, name: &str, flags: OFlags) -> io::Result<File> {
        let flags = flags | OFlags::WRONLY | OFlags::CREATE | OFlags::CLOEXEC;
        let is_private = self.is_record_private && name == draft(ENVIRONMENT);
        let mode = Mode::from(if is_private { 0o600 } else { 0o666 });
        Ok(rustix::fs::openat(&self.handle, name, flags, mode)?.into())
    }

    fn unwritten(&self, name: &str, cause: &io::Error) -> Error {
        let error = Error::os(
            format_args!("write {}", self.path.join(name).display()),
            cause,
        );
        match cause.kind() {
            ErrorKind::NotFound => error.hint("the folder was removed during the run"),
            _ => error,
        }
    }
}

fn draft(name: &str) -> String {
    format!(".{name}.new")
}
