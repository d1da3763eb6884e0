//! Reading results: our own folders, and files as spreadsheets and other tools leave them.

mod alts;
mod grid;
mod notes;
mod number;
mod profile;
mod rounds;
mod rows;
mod text;

use super::{ENVIRONMENT, FORMAT, SUMMARY, later_boots};
use crate::model::{Context, Environment, Error, Note, Result, Row, Run, Status, group_by};
use crate::sys::files;
use grid::{Grid, at};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// How far below a folder runs are looked for: enough for kernel, then rank, then device.
const DEPTH: usize = 3;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    Summary,
    /// Also each round's median, the control loops and the timeline.
    Rounds,
    /// Also the profiles and the stored calls.
    Everything,
}

/// The runs at `path`, which is a run folder, a file of results, or a folder of runs. Never empty.
pub fn load(path: &Path, detail: Detail) -> Result<Vec<Run>> {
    if !path.metadata().tried_on("read", path)?.is_dir() {
        let record = path
            .ends_with(SUMMARY)
            .then(|| environment(&path.with_file_name(ENVIRONMENT)));
        return measured(
            path,
            with_record(path, record.transpose()?.unwrap_or_default())?,
        );
    }
    let mut runs = Vec::new();
    for path in locate(path)? {
        runs.extend(folder(&path, detail)?);
    }
    measured(path, runs)
}

fn measured(path: &Path, runs: Vec<Run>) -> Result<Vec<Run>> {
    if runs.is_empty() {
        return Err(Error::new(format!(
            "{} holds no measurements",
            path.display()
        )));
    }
    Ok(runs)
}

/// The run folders at or below `path`. Never empty.
pub fn locate(path: &Path) -> Result<Vec<PathBuf>> {
    fn below(path: PathBuf, depth: usize) -> Vec<PathBuf> {
        match depth {
            _ if path.join(SUMMARY).is_file() => [path.clone()]
                .into_iter()
                .chain(later_boots(&path))
                .collect(),
            0 => Vec::new(),
            _ => files::entries(path)
                .into_iter()
                .flat_map(|entry| below(entry, depth - 1))
                .collect(),
        }
    }
    path.metadata().tried_on("read", path)?;
    Some(below(path.into(), DEPTH))
        .filter(|found| !found.is_empty())
        .ok_or_else(|| {
            Error::new(format!(
                "there is no {SUMMARY} in or below {}",
                path.display()
            ))
            .hint("name a run folder or a folder of runs")
        })
}

/// One run folder. Empty if the run was stopped before its first row.
pub fn folder(path: &Path, detail: Detail) -> Result<Vec<Run>> {
    let mut runs = with_record(&path.join(SUMMARY), environment(&path.join(ENVIRONMENT))?)?;
    runs.iter_mut().for_each(|run| run.path = path.into());
    if let [run] = &mut runs[..]
        && detail >= Detail::Rounds
    {
        rounds::attach(run)?;
        if detail == Detail::Everything {
            rounds::attach_calls(run)?;
            profile::attach(run)?;
        }
    }
    Ok(runs)
}

/// A run for each device, kernel and clock in the file.
fn with_record(path: &Path, environment: Environment) -> Result<Vec<Run>> {
    let text = text::read(path, text::SUMMARY_LIMIT)?;
    let (mut rows, resolution_ns) = match alts::rows(path, &text)? {
        Some(rows) => (rows, alts::RESOLUTION_NS),
        None => (rows::read(path, &text)?, 0.0),
    };
    rows.iter_mut().for_each(|(_, row)| reject_zero(row));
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
            rows,
            resolution_ns,
            ..Run::default()
        });
    }
    Ok(runs)
}

/// No call takes no time: a tool that says so has failed to measure it.
fn reject_zero(row: &mut Row) {
    if row.status == Status::Ok && [row.stats.median, row.stats.mean].contains(&Some(0.0)) {
        row.status = Status::Failed;
        row.notes = vec![Note::Remark(
            "a latency of 0 is a failed measurement".into(),
        )];
    }
}

/// Empty if there is no such file.
fn environment(path: &Path) -> Result<Environment> {
    if !path.exists() {
        return Ok(Environment::default());
    }
    let text = text::read(path, text::SUMMARY_LIMIT)?;
    let grid = Grid::find(path, &text, &["key", "value"])?;
    let [key, value] = grid.require(["key", "value"])?;
    let mut environment = Environment::default();
    grid.each(|line| {
        environment.set(line.text(Some(key)), line.text(Some(value)));
        Ok(())
    })?;
    match environment.get("format") {
        Some(format) if format.parse() != Ok(f64::from(FORMAT)) => Err(Error::new(format!(
            "{} is in format {format}, and this mrbench reads format {FORMAT}",
            path.display()
        ))
        .hint("upgrade mrbench to read it")),
        _ => Ok(environment),
    }
}
