//! Writing a run folder, so that it is readable whenever the process may be killed.

use super::summary::SummaryLine;
use super::{
    CHART, CONTROL, ENVIRONMENT, PLACEMENT, PROFILE, ProfileLine, SAMPLES, SUMMARY, TIMELINE,
    later_boots, table,
};
use crate::model::{Cell, Context, Environment, Error, Mode, Result, Row, Weighted, Window};
use serde::Serialize;
use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

const FILES: [&str; 7] = [
    SUMMARY,
    SAMPLES,
    CONTROL,
    PLACEMENT,
    PROFILE,
    TIMELINE,
    ENVIRONMENT,
];

/// The columns of samples.csv that follow the cell's.
#[derive(Default, Serialize)]
struct Sample {
    round: u64,
    ns: u64,
    weight: u64,
}

#[derive(Default, Serialize)]
struct Control<'a> {
    round: u64,
    r#loop: &'a str,
    ns: u64,
}

/// Each set is written as the kernel does: `0-3,8`.
#[derive(Default, Serialize)]
pub struct Placement {
    pub round: u64,
    pub cpus: String,
    pub cpu_nodes: String,
    pub page_nodes: String,
}

/// A cell without its op.
#[derive(Default, Serialize)]
struct Case<'a> {
    workload: &'a str,
    mode: Mode,
    size_bytes: u64,
    offset: u64,
    threads: u64,
    held: u64,
}

impl<'a> From<&'a Cell> for Case<'a> {
    fn from(cell: &'a Cell) -> Self {
        Self {
            workload: &cell.workload,
            mode: cell.mode.clone(),
            size_bytes: cell.size,
            offset: cell.offset,
            threads: cell.threads,
            held: cell.held,
        }
    }
}

#[derive(Default, Serialize)]
struct EnvironmentLine<'a> {
    key: &'a str,
    value: &'a str,
}

/// A folder that this process has claimed for a new run.
pub struct Folder {
    pub path: PathBuf,
    /// The folder itself, locked for as long as this process writes in it.
    _lock: File,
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

    fn in_use(path: &Path) -> Error {
        Error::new(format!(
            "another mrbench is still writing in {}",
            path.display()
        ))
    }

    /// None if `path` holds a run, even one begun this instant.
    pub fn claim(path: &Path, force: bool) -> Result<Option<Self>> {
        Self::try_claim(path, force).map_err(|error| {
            error.hint("choose a writable folder with --out (cargo bench: MRBENCH_OUT)")
        })
    }

    fn try_claim(path: &Path, force: bool) -> Result<Option<Self>> {
        fs::create_dir_all(path).tried_on("create", path)?;
        let lock = File::open(path).tried_on("open", path)?;
        // Some network file systems have no locks. They lose only the protection from --force.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return if force {
                Err(Self::in_use(path))
            } else {
                Ok(None)
            };
        }
        if force {
            let folders: Vec<_> = later_boots(path).chain([path.into()]).collect();
            let files = folders
                .iter()
                .flat_map(|folder| FILES.iter().chain(&[CHART]).map(|name| folder.join(name)));
            for file in files.filter(|file| file.exists()) {
                fs::remove_file(&file).tried_on("replace", &file)?;
            }
        } else if Self::holds_run(path) {
            return Ok(None);
        }
        match File::create_new(path.join(ENVIRONMENT)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(None),
            other => other
                .map(|_| {
                    Some(Self {
                        path: path.into(),
                        _lock: lock,
                    })
                })
                .tried_on("write in", path),
        }
    }

    pub fn save_environment(&self, environment: &Environment) -> Result<()> {
        let lines = environment
            .iter()
            .map(|(key, value)| EnvironmentLine { key, value });
        self.replace(ENVIRONMENT, &table::csv(lines))
    }

    pub fn save_summary<'a>(&self, lines: impl Iterator<Item = SummaryLine<'a>>) -> Result<()> {
        self.replace(SUMMARY, &table::csv(lines))
    }

    /// A run without profiles has no such file.
    pub fn save_profile<'a>(&self, rows: impl Iterator<Item = &'a Row>) -> Result<()> {
        let mut lines = rows.flat_map(ProfileLine::all_of).peekable();
        match lines.peek() {
            Some(_) => self.replace(PROFILE, &table::csv(lines)),
            None => Ok(()),
        }
    }

    pub fn append_samples<'a>(
        &self,
        round: u64,
        calls: impl IntoIterator<Item = (&'a Cell, Weighted)>,
    ) -> Result<()> {
        let columns = || [table::columns::<Cell>(), table::columns::<Sample>()].concat();
        let lines = calls
            .into_iter()
            .map(|(cell, Weighted { ns, weight })| (cell, Sample { round, ns, weight }));
        self.append(SAMPLES, columns, table::plain_lines(lines))
    }

    pub fn append_timeline(&self, windows: &[Window]) -> Result<()> {
        self.append(TIMELINE, table::columns::<Window>, table::lines(windows))
    }

    /// `case` is any cell of the case beside which the loops were timed.
    pub fn append_control(&self, round: u64, case: &Cell, loops: &[(String, u64)]) -> Result<()> {
        let columns = || [table::columns::<Control>(), table::columns::<Case>()].concat();
        let lines = loops.iter().map(|(name, ns)| {
            (
                Control {
                    round,
                    r#loop: name,
                    ns: *ns,
                },
                Case::from(case),
            )
        });
        self.append(CONTROL, columns, table::plain_lines(lines))
    }

    /// `case` is any cell of the case.
    pub fn append_placement(&self, case: &Cell, placement: &Placement) -> Result<()> {
        let columns = || [table::columns::<Case>(), table::columns::<Placement>()].concat();
        self.append(
            PLACEMENT,
            columns,
            table::plain_lines([(Case::from(case), placement)]),
        )
    }

    /// Adds whole lines in one write, after a header if the file is new.
    fn append(&self, name: &str, columns: fn() -> Vec<String>, lines: Vec<u8>) -> Result<()> {
        let path = self.path.join(name);
        let mut file = File::options()
            .append(true)
            .create(true)
            .open(&path)
            .tried_on("write", &path)?;
        let length = file.metadata().tried_on("write", &path)?.len();
        let text = if length == 0 {
            [table::plain_lines([columns()]), lines].concat()
        } else {
            lines
        };
        // A full disk must not leave half a line.
        file.write_all(&text)
            .inspect_err(|_| drop(file.set_len(length)))
            .tried_on("write", &path)
    }

    fn replace(&self, name: &str, text: &[u8]) -> Result<()> {
        let (draft, path) = (self.path.join(format!(".{name}.new")), self.path.join(name));
        fs::write(&draft, text)
            .and_then(|()| fs::rename(&draft, &path))
            .inspect_err(|_| drop(fs::remove_file(&draft)))
            .tried_on("write", &path)
    }
}
