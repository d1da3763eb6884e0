//! Reading results: our own folders, and files as spreadsheets and other tools leave them.

mod alts;
mod grid;
mod number;
mod rounds;
mod rows;
mod text;

use super::{ENVIRONMENT, Environment, FORMAT, Row, Run, SUMMARY, Status, distinct};
use crate::error::{Context, Error, Result};
use crate::host::files;
use grid::Grid;
use std::path::{Path, PathBuf};

/// How far below a folder runs are looked for: enough for kernel, then rank, then device.
const DEPTH: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Summary,
    /// Also each round's median, the control loops and the timeline.
    Rounds,
}

/// The runs at `path`, which is a run folder, a file of results, or a folder of runs. Never empty.
pub fn load(path: &Path, detail: Detail) -> Result<Vec<Run>> {
    if !path.metadata().tried_on("read", path)?.is_dir() {
        if path.ends_with(SUMMARY) {
            environment(&path.with_file_name(ENVIRONMENT))?;
        }
        return measured(path, file(path)?);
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
            _ if path.join(SUMMARY).is_file() => vec![path],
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
    let environment = environment(&path.join(ENVIRONMENT))?;
    let mut runs = file(&path.join(SUMMARY))?;
    for run in &mut runs {
        run.path = path.into();
        run.environment = environment.clone();
    }
    if let ([run], Detail::Rounds) = (&mut runs[..], detail) {
        rounds::attach(run)?;
    }
    Ok(runs)
}

/// A run for each device, kernel and clock in the file.
fn file(path: &Path) -> Result<Vec<Run>> {
    let text = text::read(path, text::SUMMARY_LIMIT)?;
    let (mut rows, resolution_ns) = match alts::rows(path, &text)? {
        Some(rows) => (rows, alts::RESOLUTION_NS),
        None => (rows::read(path, &text)?, 0.0),
    };
    rows.iter_mut().for_each(|(_, row)| reject_zero(row));
    let source = |row: &Row| (row.device.clone(), row.kernel.clone(), row.clock);
    let sources = distinct(rows.iter().map(|(_, row)| source(row)));
    let place: std::collections::HashMap<_, _> = sources.iter().zip(0..).collect();
    let mut runs = vec![
        Run {
            path: path.into(),
            resolution_ns,
            ..Run::default()
        };
        sources.len()
    ];
    let mut seen = std::collections::HashMap::new();
    for (line, row) in rows {
        let run: usize = place[&source(&row)];
        if let Some(earlier) = seen.insert((run, row.cell.clone()), line) {
            return Err(at(
                path,
                line,
                format!("{} is already on line {earlier}", row.cell),
            )
            .hint(
                "keep one row per cell; to pool repeats, give each a folder and name their parent",
            ));
        }
        runs[run].rows.push(row);
    }
    Ok(runs)
}

/// No call takes no time: a tool that says so has failed to measure it.
fn reject_zero(row: &mut Row) {
    if row.status == Status::Ok && [row.stats.median, row.stats.mean].contains(&Some(0.0)) {
        row.status = Status::Failed;
        row.note = "a latency of 0 is a failed measurement".into();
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
    let mut pairs = Vec::new();
    grid.each(|line| {
        pairs.push((
            line.text(Some(key)).to_owned(),
            line.text(Some(value)).to_owned(),
        ));
        Ok(())
    })?;
    let environment = Environment::from_pairs(pairs);
    match environment.get("format") {
        Some(format) if format.parse() != Ok(f64::from(FORMAT)) => Err(Error::new(format!(
            "{} is in format {format}, and this mrbench reads format {FORMAT}",
            path.display()
        ))
        .hint("upgrade mrbench to read it")),
        _ => Ok(environment),
    }
}

fn at(path: &Path, line: u64, cause: impl std::fmt::Display) -> Error {
    Error::new(format!("{}, line {line}: {cause}", path.display()))
}
