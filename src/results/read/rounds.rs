//! What a run folder knows of its rounds: samples.csv and control.csv.

use super::grid::{Grid, Line};
use super::rows::Columns;
use super::text;
use crate::console;
use crate::error::Result;
use crate::results::{CONTROL, Cell, Run, SAMPLES, stats};
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

pub fn attach(run: &mut Run) -> Result<()> {
    let mut cells = medians(&run.path.join(SAMPLES), &Cell::COLUMNS, Columns::cell)?;
    let mut strays = 0;
    for row in &mut run.rows {
        let (Some(rounds), Some(median)) = (cells.remove(&row.cell), row.stats.median) else { continue };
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
    run.control = medians(&run.path.join(CONTROL), &["loop"], name)?.into_iter().collect();
    Ok(())
}

/// For each key, the median `ns` of each `round`. Empty if there is no such file.
fn medians<K: Eq + std::hash::Hash>(
    path: &Path,
    key_columns: &[&'static str],
    key: impl Fn(&Columns, &Line) -> Result<K>,
) -> Result<HashMap<K, Vec<f64>>> {
    let length = path.metadata().map_or(0, |metadata| metadata.len());
    if length > text::SAMPLES_LIMIT {
        console::warn(format!("{} is too large to read, so the summary alone is used", path.display()));
    }
    if length == 0 || length > text::SAMPLES_LIMIT {
        return Ok(HashMap::new());
    }
    let text = text::read(path, text::SAMPLES_LIMIT)?;
    // A process that was killed may have left part of a line.
    let text = text.rfind('\n').map_or(&text[..], |end| &text[..=end]);
    let names = [key_columns, &["round", "ns"]].concat();
    let grid = Grid::find(path, text, &names)?;
    grid.require(["round", "ns"])?;
    let columns = Columns::new(&grid, &names)?;
    let mut calls: HashMap<K, BTreeMap<_, Vec<f64>>> = HashMap::new();
    grid.each(|line| {
        let round =
            calls.entry(key(&columns, line)?).or_default().entry(columns.whole(line, "round")?).or_default();
        round.extend(columns.real(line, "ns")?);
        Ok(())
    })?;
    let per_round = |rounds: BTreeMap<_, Vec<f64>>| {
        rounds.into_values().filter_map(stats::median).filter(|&ns| ns > 0.0).collect()
    };
    Ok(calls.into_iter().map(|(key, rounds)| (key, per_round(rounds))).collect())
}
