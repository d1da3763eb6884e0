//! Finding out whether a folder can take a new run, and which files that run would replace.
//!
//! mrbench removes a file only if the run in its folder wrote it. Any other file is the user's.

use super::read::{self, Detail};
use super::{
    CALLS, CHART, CONTROL, ENVIRONMENT, LATER_BOOT, PLACEMENT, PROCESSES, PROFILE, SAMPLES, STACKS,
    SUMMARY, TIMELINE, later_boots,
};
use crate::model::{Context, Error, Result, Run};
use crate::sys::files;
use crate::workload::{self, Axis, Plan, Storage};
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

/// The files that only some runs write.
#[derive(Clone, Default)]
pub struct Contents {
    /// A trace has other files than a run of cells.
    pub is_trace: bool,
    pub raw_file: Option<String>,
    pub timeline: bool,
    pub profile: bool,
    pub chart: bool,
}

impl Contents {
    pub fn of(run: &Run) -> Self {
        let mut declared = run
            .rows
            .iter()
            .map(|row| workload::declared(&row.cell.workload));
        let profiling = run.facts.options.get("profiling");
        Self {
            is_trace: run.facts.trace.is_some(),
            raw_file: run
                .facts
                .trace
                .as_ref()
                .and_then(|trace| trace.raw_file.clone()),
            timeline: declared.any(|workload| workload.axis == Axis::Elapsed),
            profile: run.profiler().is_some() || profiling.is_some_and(|name| !name.is_empty()),
            chart: run.facts.made_by_cargo_bench,
        }
    }

    pub fn planned(plan: &Plan) -> Self {
        Self {
            timeline: plan
                .cases
                .iter()
                .any(|case| case.workload.declaration().axis == Axis::Elapsed),
            profile: plan.settings.profiler.is_some(),
            chart: read::facts(&plan.facts).made_by_cargo_bench,
            ..Self::default()
        }
    }

    /// The record comes last, so that a run that is half removed is still known as mrbench's.
    fn names(&self) -> Vec<String> {
        if self.is_trace {
            let names = [CALLS, STACKS, PROCESSES, ENVIRONMENT].map(String::from);
            return self.raw_file.iter().cloned().chain(names).collect();
        }
        let some = [
            (self.timeline, TIMELINE),
            (self.profile, PROFILE),
            (self.chart, CHART),
        ];
        let some = some
            .into_iter()
            .filter_map(|(has, name)| has.then_some(name));
        some.chain([SUMMARY, SAMPLES, CONTROL, PLACEMENT, ENVIRONMENT])
            .map(String::from)
            .collect()
    }
}

/// A run that a new one is to replace.
pub(super) struct EarlierRun {
    path: PathBuf,
    /// Its files are removed through this, in case the path leads to another folder by then.
    folder: File,
    names: Vec<String>,
}

impl EarlierRun {
    fn at(path: &Path) -> Option<Self> {
        let record = read::environment(&path.join(ENVIRONMENT)).ok()?;
        record.get("format")?;
        let run = read::folder(path, Detail::Summary)
            .ok()
            .and_then(|mut runs| runs.pop());
        let without_rows = || Run {
            facts: read::facts(&record),
            ..Run::default()
        };
        Some(Self {
            path: path.into(),
            folder: File::open(path).ok()?,
            names: Contents::of(&run.unwrap_or_else(without_rows)).names(),
        })
    }

    fn is_being_written(&self) -> bool {
        let locked = self.folder.try_lock_shared();
        let _ = self.folder.unlock();
        matches!(locked, Err(TryLockError::WouldBlock))
    }

    pub fn remove(self) -> Result<()> {
        for name in self.names {
            match rustix::fs::unlinkat(&self.folder, &name, rustix::fs::AtFlags::empty()) {
                Err(rustix::io::Errno::NOENT) => {}
                other => other.tried_on("replace", &self.path.join(name))?,
            }
        }
        // This fails unless the folder is now empty.
        let _ = std::fs::remove_dir(&self.path);
        Ok(())
    }
}

/// Whether mrbench wrote this file, as part of the run in its folder.
pub fn is_part_of_a_run(file: &Path) -> bool {
    let file = file.canonicalize().unwrap_or(file.into());
    let run = file.parent().and_then(EarlierRun::at);
    run.is_some_and(|run| run.names.contains(&files::name(&file)))
}

/// A folder in which a new run may be written. Nothing has been changed in it yet.
pub struct Vacancy {
    pub(super) path: PathBuf,
    pub(super) earlier: Vec<EarlierRun>,
}

impl Vacancy {
    /// `path` is `out`, or lies below it. A run in a folder between the two is in the way as well,
    /// because it would hide the new one from anyone who names that folder.
    pub fn find(out: &Path, path: &Path, contents: &Contents, storage: &Storage) -> Result<Self> {
        let mut folders: Vec<_> = later_boots(path).chain(series_in(path)).collect();
        // A new series replaces all of the old one at once, so that the two are never read as one side.
        let siblings = path.parent().filter(|_| storage.run_number == Some(1));
        folders.extend(
            siblings
                .into_iter()
                .flat_map(series_in)
                .filter(|other| other != path),
        );
        folders.push(path.into());
        for inner in path.ancestors().take_while(|&inner| inner != out) {
            let is_later_boot = files::name(inner).starts_with(LATER_BOOT);
            folders.extend(inner.parent().filter(|_| !is_later_boot).map(PathBuf::from));
        }
        let earlier: Vec<_> = folders
            .iter()
            .filter_map(|path| EarlierRun::at(path))
            .collect();
        let own = earlier.iter().find(|run| run.path == path);
        let is_the_users = |name: &String| {
            path.join(name).symlink_metadata().is_ok()
                && !own.is_some_and(|run| run.names.contains(name))
        };
        if let Some(name) = contents.names().into_iter().find(is_the_users) {
            return Err(Error::new(format!(
                "{} is in the way, and is not part of a run that this mrbench can replace",
                path.join(name).display()
            ))
            .hint("move that file, or choose another folder"));
        }
        if let Some(run) = earlier.last().filter(|_| !storage.force) {
            return Err(occupied(&run.path));
        }
        match earlier.iter().find(|run| run.is_being_written()) {
            Some(run) => Err(in_use(&run.path)),
            None => Ok(Self {
                path: path.into(),
                earlier,
            }),
        }
    }
}

/// The runs that `--runs` has made in this folder.
fn series_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let is_numbered = |path: &PathBuf| files::name(path).parse::<u64>().is_ok();
    let numbered = files::entries(folder).into_iter().filter(is_numbered);
    numbered.filter(|path| !path.is_symlink() && read::facts_of(path).series.is_some())
}

pub(super) fn occupied(path: &Path) -> Error {
    Error::new(format!("{} already holds a run", path.display()))
        .hint("choose another folder, or replace it with --force (cargo bench: MRBENCH_FORCE=1)")
}

pub(super) fn in_use(path: &Path) -> Error {
    Error::new(format!(
        "another mrbench is still writing in {}",
        path.display()
    ))
}
