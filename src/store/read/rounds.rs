//! What a run folder knows of its rounds: samples.csv, control.csv and timeline.csv.

use super::grid::{Grid, Line};
use super::rows::Columns;
use super::text;
use crate::model::Result;
use crate::model::{Cell, Run, Window, stats};
use crate::store::{CONTROL, SAMPLES, TIMELINE, table};
use crate::sys::console;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

pub fn attach(run: &mut Run) -> Result<()> {
    let mut cells = medians(
        &run.path.join(SAMPLES),
        table::columns::<Cell>(),
        Columns::cell,
    )?;
    let mut strays = 0;
    for row in &mut run.rows {
        let (Some(rounds), Some(median)) = (cells.remove(&row.cell), row.stats.median) else {
            continue;
        };
        // The median of all calls lies among those of the rounds, unless one file was edited.
        if rounds.iter().any(|&round| round <= median * 1.02)
            && rounds.iter().any(|&round| round >= median / 1.02)
        {
            row.round_medians = rounds;
        } else {
            strays += 1;
        }
    }
    if strays > 0 {
        console::warn(format!(
            "{}: {SAMPLES} disagrees with the summary in {strays} cells, where the summary alone is used",
            run.path.display()
        ));
    }
    let name = |columns: &Columns, line: &Line| Ok(columns.text(line, "loop").to_owned());
    run.control = medians(&run.path.join(CONTROL), vec!["loop".into()], name)?
        .into_iter()
        .collect();
    run.timeline = timeline(&run.path.join(TIMELINE))?;
    Ok(())
}

fn timeline(path: &Path) -> Result<Vec<Window>> {
    let mut windows = Vec::new();
    each_line(path, &table::columns::<Window>(), |columns, line| {
        let whole = |name| columns.whole(line, name).map(Option::unwrap_or_default);
        windows.push(Window {
            mode: columns.text(line, "mode").to_owned().into(),
            size_bytes: whole("size_bytes")?,
            round: whole("round")?,
            elapsed_ns: whole("elapsed_ns")?,
            reg_median_ns: columns.real(line, "reg_median_ns")?,
            dereg_median_ns: columns.real(line, "dereg_median_ns")?,
            pinned_bytes: whole("pinned_bytes")?,
            mappings: whole("mappings")?,
        });
        Ok(())
    })?;
    Ok(windows)
}

/// For each key, the median `ns` of each `round`.
fn medians<K: Eq + std::hash::Hash>(
    path: &Path,
    key_columns: Vec<String>,
    key: impl Fn(&Columns, &Line) -> Result<K>,
) -> Result<HashMap<K, Vec<f64>>> {
    let mut calls: HashMap<K, BTreeMap<_, Vec<f64>>> = HashMap::new();
    each_line(
        path,
        &[key_columns, vec!["round".into(), "ns".into()]].concat(),
        |columns, line| {
            let round = calls
                .entry(key(columns, line)?)
                .or_default()
                .entry(columns.whole(line, "round")?)
                .or_default();
            round.extend(columns.real(line, "ns")?);
            Ok(())
        },
    )?;
    let per_round = |rounds: BTreeMap<_, Vec<f64>>| {
        rounds
            .into_values()
            .filter_map(stats::median)
            .filter(|&ns| ns > 0.0)
            .collect()
    };
    Ok(calls
        .into_iter()
        .map(|(key, rounds)| (key, per_round(rounds)))
        .collect())
}

/// Visits the lines of a file that has these columns. A file that is not there has none.
fn each_line(
    path: &Path,
    names: &[String],
    mut visit: impl FnMut(&Columns, &Line) -> Result<()>,
) -> Result<()> {
    let length = path.metadata().map_or(0, |metadata| metadata.len());
    if length > text::SAMPLES_LIMIT {
        console::warn(format!(
            "{} is too large to read, so the summary alone is used",
            path.display()
        ));
    }
    if length == 0 || length > text::SAMPLES_LIMIT {
        return Ok(());
    }
    let text = text::read(path, text::SAMPLES_LIMIT)?;
    // A process that was killed may have left part of a line.
    let text = text.rfind('\n').map_or(&text[..], |end| &text[..=end]);
    let grid = Grid::find(path, text, names)?;
    names
        .iter()
        .try_for_each(|name| grid.require([name]).map(drop))?;
    let columns = Columns::new(&grid, names)?;
    grid.each(|line| visit(&columns, line))
}
