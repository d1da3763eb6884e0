//! Reading results: our own folders, and files as spreadsheets and other tools leave them.

mod alts;
mod grid;
mod lines;
mod notes;
mod number;
mod profile;
mod record;
mod rounds;
mod rows;
mod text;

pub use grid::Line;
pub use lines::{Written, each_line};
pub use record::{environment, facts};
pub use rows::Columns;

use super::{CALLS, Contents, ENVIRONMENT, SUMMARY, later_parts};
use crate::model::{Context, Environment, Error, Facts, Note, Result, Row, Run, Status, group_by};
use crate::sys::{console, files};
use grid::at;
use itertools::Itertools;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// How far below a folder runs are looked for: enough for kernel, boot, rank, device and run.
const DEPTH: usize = 5;

/// What to read besides the summary and the record.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Summary,
    Profiles,
    /// Also the figures of each round, if the run took turns with another, or its summary has no best round.
    Rounds,
    /// The profiles, the rounds, the stored calls and the timeline.
    Everything,
}

/// The runs at `path`, which is a run folder, a file of results, or a folder of runs. Never empty.
pub fn load(path: &Path, detail: Detail) -> Result<Vec<Run>> {
    all(path, &folders(path)?, detail)
}

/// Like [`locate`], but a run folder gives only the runs that belong to it.
pub fn folders(path: &Path) -> Result<Vec<PathBuf>> {
    let mut folders = locate(path)?;
    if path.join(SUMMARY).is_file() {
        let own: Vec<_> = later_parts(path).chain([path.into()]).collect();
        if let Some(other) = folders.iter().find(|folder| !own.contains(folder)) {
            console::warn(format!(
                "{} is read as one run; to read a run inside it, such as {}, name that folder",
                path.display(),
                other.display()
            ));
        }
        folders.retain(|folder| own.contains(folder));
    }
    Ok(folders)
}

/// The runs in these folders, which were found at `path`. Never empty.
pub fn all(path: &Path, folders: &[PathBuf], detail: Detail) -> Result<Vec<Run>> {
    let each: Vec<_> = folders.iter().map(|it| folder(it, detail)).try_collect()?;
    let has_an_empty_run = each.iter().any(Vec::is_empty);
    let mut runs = each.into_iter().flatten().collect_vec();
    let Some(first) = runs.first_mut() else {
        let empty = if let [only] = folders { only } else { path };
        return Err(Error::new(format!(
            "{} holds no measurements",
            empty.display()
        )));
    };
    // A run that was stopped before its first row has no row that could show that.
    if has_an_empty_run {
        first.facts.complete = Some(false);
    }
    Ok(runs)
}

/// Keeps one path for each folder. Of a folder and a link to it, such as `latest`, the folder is kept.
pub fn each_once(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    paths.sort_by_cached_key(|path| path.ancestors().filter(|part| part.is_symlink()).count());
    paths
        .into_iter()
        .unique_by(|path| path.canonicalize().unwrap_or(path.clone()))
        .collect()
}

/// A run that has lost its summary is still a run, so that its loss is noticed.
fn is_run(folder: &Path) -> bool {
    folder.join(SUMMARY).is_file() || facts_of(folder).complete.is_some()
}

/// Reads a run's facts from environment.csv alone. They are empty if that file cannot be read.
pub fn facts_of(folder: &Path) -> Facts {
    facts(&environment(&folder.join(ENVIRONMENT)).unwrap_or_default())
}

fn is_trace(folder: &Path) -> bool {
    !folder.join(SUMMARY).exists() && (folder.join(CALLS).is_file() || facts_of(folder).is_trace)
}

fn folders_below(path: PathBuf, depth: usize, is_wanted: fn(&Path) -> bool) -> Vec<PathBuf> {
    let inner = (depth > 0)
        .then(|| files::entries(&path))
        .into_iter()
        .flatten();
    let inner = inner
        .filter(|entry| entry.is_dir())
        .flat_map(|entry| folders_below(entry, depth - 1, is_wanted));
    is_wanted(&path)
        .then_some(path)
        .into_iter()
        .chain(inner)
        .collect()
}

/// Finds the run folders at or below `path`, except traces. If there are none, it returns the CSV files in `path`, or
/// `path` itself if that is a file. The result is never empty.
pub fn locate(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.metadata().tried_on("read", path)?.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut tables = files::entries(path);
    tables.retain(|file| {
        file.is_file()
            && file
                .extension()
                .is_some_and(|it| it.eq_ignore_ascii_case("csv"))
    });
    let found = each_once(folders_below(path.into(), DEPTH, |folder| {
        is_run(folder) && !is_trace(folder)
    }));
    if !found.is_empty() {
        Ok(found)
    } else if holds_only_traces(path) {
        Err(Error::new(format!(
            "{} holds a trace, which has no measurements to compare",
            path.display()
        ))
        .hint("read it with mrbench trace, or measure it with mrbench replay"))
    } else if !tables.is_empty() {
        Ok(each_once(tables))
    } else {
        Err(Error::new(format!(
            "there is no {SUMMARY} in or below {}",
            path.display()
        ))
        .hint("name a run folder, a folder of runs, or a folder of CSV files"))
    }
}

pub fn holds_only_traces(path: &Path) -> bool {
    let found = folders_below(path.into(), DEPTH, |folder| {
        is_run(folder) || is_trace(folder)
    });
    !found.is_empty() && found.iter().all(|folder| is_trace(folder))
}

/// The folders of the traces at or below these paths, such as one for each rank. Never empty.
pub fn trace_folders(paths: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let mut folders = Vec::new();
    for path in paths {
        path.metadata().tried_on("read", path)?;
        let found = folders_below(path.clone(), DEPTH, is_trace);
        if found.is_empty() {
            return Err(
                Error::new(format!("there is no trace in or below {}", path.display()))
                    .hint("record one with: mrbench trace -o DIR -- PROGRAM"),
            );
        }
        folders.extend(found);
    }
    Ok(each_once(folders))
}

/// Reads one of the paths that [`locate`] returns. The result is empty if the run was stopped before its first row.
pub fn folder(path: &Path, detail: Detail) -> Result<Vec<Run>> {
    if !path.is_dir() {
        let record = path
            .ends_with(SUMMARY)
            .then(|| environment(&path.with_file_name(ENVIRONMENT)));
        return with_record(path, record.transpose()?.unwrap_or_default());
    }
    let mut runs = with_record(&path.join(SUMMARY), environment(&path.join(ENVIRONMENT))?)?;
    runs.iter_mut().for_each(|run| run.path = path.into());
    if let [run] = &mut runs[..] {
        let (contents, is_all) = (Contents::of(run), detail == Detail::Everything);
        let is_older = |row: &Row| row.is_ok() && row.clock.is_time() && row.best_round.is_none();
        let needs_rounds = run.facts.pairing.is_some() || run.rows.iter().any(is_older);
        if is_all || (detail == Detail::Rounds && needs_rounds) {
            rounds::attach(run, is_all)?;
        }
        if contents.profile && (is_all || detail == Detail::Profiles) {
            profile::attach(run)?;
        }
        if contents.timeline && is_all {
            run.timeline = rounds::timeline(path)?;
        }
    }
    Ok(runs)
}

/// A run for each device, kernel and clock in the file.
fn with_record(path: &Path, environment: Environment) -> Result<Vec<Run>> {
    let text = text::read(path)?;
    let (mut rows, resolution_ns) = match alts::rows(path, &text)? {
        Some(rows) => (rows, alts::RESOLUTION_NS),
        None => (rows::read(path, &text)?, 0.0),
    };
    rows.iter_mut().for_each(|(_, row)| reject_zero(row));
    let mut facts = facts(&environment);
    if let Some(written) = facts.summary_rows.filter(|&it| it > rows.len()) {
        console::warn(format!(
            "{} has only {} of its {written} rows, so the run is incomplete; if you removed rows on purpose, remove {} from {ENVIRONMENT}",
            path.display(),
            rows.len(),
            Environment::SUMMARY_ROWS
        ));
        facts.complete = Some(false);
    }
    let mut runs = Vec::new();
    for rows in group_by(rows, |(_, row)| {
        (row.device.clone(), row.kernel.clone(), row.clock)
    })
    .into_values()
    {
        let mut seen = HashMap::new();
        for (line, row) in &rows {
            if let Some(earlier) = seen.insert(&row.cell, line) {
                return Err(at(path, *line, format!("{} is already on line {earlier}", row.cell))
                    .hint("keep one row for each; to combine repeats, give each a folder and name their parent"));
            }
        }
        let rows = rows.into_iter().map(|(_, row)| row).collect();
        runs.push(Run {
            path: path.into(),
            environment: environment.clone(),
            facts: facts.clone(),
            rows,
            resolution_ns,
            ..Run::default()
        });
    }
    Ok(runs)
}

/// Marks a row whose time is 0 as failed. Every call takes some time, so the tool that wrote it has not measured it.
fn reject_zero(row: &mut Row) {
    if row.status == Status::Ok && [row.stats.median, row.stats.mean].contains(&Some(0.0)) {
        row.status = Status::Failed;
        row.notes = vec![Note::Remark(
            "a latency of 0 is a failed measurement".into(),
        )];
    }
}
