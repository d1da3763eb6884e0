//! Finding out whether a folder can take a new run, and which files that run would replace.
//!
//! mrbench removes a file only if the run in its folder wrote it. Any other file is the user's.

use super::read::{self, Detail};
use super::{
    CHART, CONTROL, ENVIRONMENT, LATER_BOOT, PLACEMENT, PROFILE, SAMPLES, SUMMARY, TIMELINE,
    TRACE_FILES, later_parts,
};
use crate::model::{Context, Error, Result, Run, group_by};
use crate::sys::{files, host, launcher};
use crate::workload::{self, Axis, Plan, Storage};
use indexmap::IndexMap;
use itertools::Itertools;
use rustix::fs::AtFlags;
use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

/// Which of the optional files a run writes.
#[derive(Clone, Default)]
pub struct Contents {
    /// A trace has different files from a benchmark's run.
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
            is_trace: run.facts.is_trace,
            raw_file: run.facts.raw_file.clone(),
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

    /// The names of the run's files. environment.csv comes last, so that a half-removed run is still recognised as mrbench's.
    fn names(&self) -> Vec<String> {
        if self.is_trace {
            // A trace that is still in the recorder's file has written no CSV, so any CSV in its folder is the user's.
            let names = self
                .raw_file
                .as_deref()
                .map_or(TRACE_FILES.into(), |raw| vec![raw]);
            return names
                .into_iter()
                .chain([ENVIRONMENT])
                .map(String::from)
                .collect();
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
    /// The open folder. Files are removed through it, in case the path leads to another folder by then.
    folder: File,
    /// Each of its files, as it was when the folder was claimed.
    files: IndexMap<String, Option<Stamp>>,
}

/// Changes when a file is written or replaced.
type Stamp = (u64, i64, i64);

fn stamp(folder: &File, name: &str) -> Option<Stamp> {
    let found = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW).ok()?;
    Some((found.st_ino, found.st_mtime, found.st_mtime_nsec as i64))
}

impl EarlierRun {
    fn at(path: &Path) -> Option<Self> {
        let folder = File::open(path).ok()?;
        let file = path.join(ENVIRONMENT);
        // A run claims its folder with an empty record, which stays if the run cannot write or is killed at once.
        let names = if file.metadata().ok()?.len() == 0 {
            vec![ENVIRONMENT.into()]
        } else {
            let record = read::environment(&file).ok()?;
            record.get("format")?;
            let run = read::folder(path, Detail::Summary)
                .ok()
                .and_then(|mut runs| runs.pop());
            let without_rows = || Run {
                facts: read::facts(&record),
                ..Run::default()
            };
            Contents::of(&run.unwrap_or_else(without_rows)).names()
        };
        Some(Self {
            path: path.into(),
            files: names
                .iter()
                .map(|name| (name.clone(), stamp(&folder, name)))
                .collect(),
            folder,
        })
    }

    /// A file that has been written since the folder was claimed is no longer this run's, and stays.
    pub fn remove(self) -> Result<()> {
        for (name, found) in self.files {
            if stamp(&self.folder, &name) != found {
                continue;
            }
            match rustix::fs::unlinkat(&self.folder, &name, AtFlags::empty()) {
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
    run.is_some_and(|run| run.files.contains_key(&files::name(&file)))
}

/// Copies what mrbench wrote of the run in `from`, with its later parts.
pub fn copy_run(from: &Path, to: &Path) -> Result<()> {
    for run in later_parts(from)
        .chain([from.into()])
        .filter_map(|it| EarlierRun::at(&it))
    {
        let folder = to.join(run.path.strip_prefix(from).unwrap_or(&run.path));
        std::fs::create_dir_all(&folder).tried_on("create", &folder)?;
        for (name, _) in run.files.iter().filter(|(_, stamp)| stamp.is_some()) {
            let file = run.path.join(name);
            std::fs::copy(&file, folder.join(name)).tried_on("make a copy of", &file)?;
        }
    }
    Ok(())
}

/// A folder in which a new run may be written. Nothing has been changed in it yet.
pub struct Vacancy {
    pub(super) path: PathBuf,
    pub(super) earlier: Vec<EarlierRun>,
}

impl Vacancy {
    /// Checks `path`, which is `out` or lies below it. A run in a folder between the two is in the way as well, because
    /// it would hide the new run from anyone who names that folder.
    pub fn find(out: &Path, path: &Path, contents: &Contents, storage: &Storage) -> Result<Self> {
        let mut folders: Vec<_> = later_parts(path).chain(series_in(path)).collect();
        // A new series replaces the whole old series at once, so that their runs are never mixed in a comparison.
        let siblings = path.parent().filter(|_| storage.run_number == Some(1));
        folders.extend(
            siblings
                .into_iter()
                .flat_map(series_in)
                .filter(|other| other != path),
        );
        if storage.force && storage.run_number <= Some(1) {
            folders.extend(
                runs_of_earlier_jobs(out)
                    .into_iter()
                    .filter(|it| it != path),
            );
        }
        folders.push(path.into());
        for inner in path.ancestors().take_while(|&inner| inner != out) {
            let is_later_boot = files::name(inner).starts_with(LATER_BOOT);
            folders.extend(inner.parent().filter(|_| !is_later_boot).map(PathBuf::from));
        }
        let earlier: Vec<_> = folders
            .iter()
            .unique()
            .filter_map(|path| EarlierRun::at(path))
            .collect();
        let own = earlier.iter().find(|run| run.path == path);
        let is_the_users = |name: &String| {
            path.join(name).symlink_metadata().is_ok()
                && !own.is_some_and(|run| run.files.contains_key(name))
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
        // A series keeps the folder around its runs locked, also in the pauses between them.
        folders.extend(
            path.parent()
                .filter(|_| is_numbered(path))
                .map(PathBuf::from),
        );
        folders.retain(|folder| storage.run_number.is_none() || Some(&**folder) != path.parent());
        match folders.iter().find(|folder| is_locked(folder)) {
            Some(folder) => Err(in_use(folder)),
            None => Ok(Self {
                path: path.into(),
                earlier,
            }),
        }
    }
}

/// For a rank: the runs that earlier jobs made in `out` on this host, where it may have had another rank. Jobs that had
/// several ranks here are left out, because each of those has a folder of its own.
pub fn runs_of_earlier_jobs(out: &Path) -> Vec<PathBuf> {
    let Some(start) = launcher::rank().map(|_| start_of_rank_folders()) else {
        return Vec::new();
    };
    let own = files::entries(out)
        .into_iter()
        .filter(|it| files::name(it).starts_with(&start));
    let runs = own.flat_map(|it| read::locate(&it).unwrap_or_default());
    let jobs = group_by(runs.map(|run| (read::facts_of(&run), run)), |(facts, _)| {
        facts.job.clone()
    });
    let this_job = launcher::job();
    let earlier = jobs.into_iter().filter(|(job, runs)| {
        *job != this_job && runs.iter().map(|(facts, _)| &facts.rank).all_equal()
    });
    earlier
        .flat_map(|(_, runs)| runs)
        .map(|(_, run)| run)
        .collect()
}

/// The name of a rank's folder on this host, without the rank.
pub fn start_of_rank_folders() -> String {
    format!("{}-rank", files::safe_name(&host::name()))
}

/// Makes the folder, and keeps every other mrbench out of it for as long as the file is open.
pub fn lock(path: &Path) -> Result<File> {
    let folder = std::fs::create_dir_all(path).and_then(|()| File::open(path));
    let folder = folder.tried_on("create", path).map_err(unwritable)?;
    match folder.try_lock() {
        Err(TryLockError::WouldBlock) => Err(in_use(path)),
        _ => Ok(folder),
    }
}

fn is_locked(folder: &Path) -> bool {
    File::open(folder).is_ok_and(|it| matches!(it.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

fn is_numbered(path: &Path) -> bool {
    files::name(path).parse::<u64>().is_ok()
}

/// The runs that `--runs` has made in this folder.
fn series_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = files::entries(folder).into_iter();
    entries.filter(|path| {
        is_numbered(path) && !path.is_symlink() && read::facts_of(path).series.is_some()
    })
}

pub(super) fn occupied(path: &Path) -> Error {
    Error::new(format!("{} already holds a run", path.display()))
        .hint("choose another folder, or replace it with --force (cargo bench: MRBENCH_FORCE=1)")
}

pub(super) fn unwritable(error: Error) -> Error {
    error.hint("choose a writable folder with --out (cargo bench: MRBENCH_OUT)")
}

fn in_use(path: &Path) -> Error {
    Error::new(format!(
        "another mrbench is still writing in {}",
        path.display()
    ))
}
