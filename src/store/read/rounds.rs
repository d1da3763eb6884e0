//! What a run folder knows of its rounds: samples.csv, control.csv and timeline.csv.

use super::grid::{Grid, Line};
use super::rows::Columns;
use super::text;
use crate::model::{Cell, Op, Result, RoundMedian, Run, Weighted, Window, stats};
use crate::store::{CONTROL, PROFILE, SAMPLES, TIMELINE, table};
use crate::sys::console;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

pub fn attach(run: &mut Run) -> Result<()> {
    let cell_columns = table::columns::<Cell>();
    let mut cells = medians(&run.path.join(SAMPLES), &cell_columns, &[], Columns::cell)?;
    let pacing = attach_control(run, &cell_columns)?;
    let mut strays = 0;
    for row in &mut run.rows {
        let (Some(rounds), Some(median)) = (cells.remove(&row.cell), row.stats.median) else {
            continue;
        };
        // The median of all calls lies among those of the rounds, unless one file was edited.
        if rounds.values().any(|&round| round <= median * 1.02)
            && rounds.values().any(|&round| round >= median / 1.02)
        {
            let pacing = pacing.get(&row.cell.with_op(Op::REG));
            let rounds = rounds.into_iter().map(|(round, ns)| RoundMedian {
                round,
                ns,
                pacing_ns: pacing.and_then(|pacing| pacing.get(&round).copied()),
            });
            row.round_medians = rounds.collect();
        } else {
            strays += 1;
        }
    }
    if strays > 0 {
        console::warn(format!(
            "{}: {SAMPLES} disagrees with the summary in {strays} rows, where the summary alone is used",
            run.path.display()
        ));
    }
    run.timeline = timeline(&run.path.join(TIMELINE))?;
    Ok(())
}

/// Gives each row the calls that samples.csv has of it.
pub fn attach_calls(run: &mut Run) -> Result<()> {
    let mut cells: HashMap<Cell, BTreeMap<u64, Vec<Weighted>>> = HashMap::new();
    let required = [table::columns::<Cell>(), vec!["round".into(), "ns".into()]].concat();
    each_line(
        &run.path.join(SAMPLES),
        &required,
        &["weight".into()],
        |columns, line| {
            let rounds = cells.entry(columns.cell(line)?).or_default();
            let calls = rounds
                .entry(columns.whole(line, "round")?.unwrap_or(0))
                .or_default();
            let weight = columns.whole(line, "weight")?.unwrap_or(1);
            calls.extend(columns.real(line, "ns")?.map(|ns| Weighted {
                ns: ns as u64,
                weight,
            }));
            Ok(())
        },
    )?;
    // Without medians, the samples were found to disagree with the summary.
    for row in run
        .rows
        .iter_mut()
        .filter(|row| !row.round_medians.is_empty())
    {
        row.calls = cells
            .remove(&row.cell)
            .unwrap_or_default()
            .into_values()
            .collect();
    }
    Ok(())
}

/// Also returns the pacing loop's times for each case, which is a cell with the default op.
fn attach_control(run: &mut Run, cell_columns: &[String]) -> Result<HashMap<Cell, ByRound>> {
    let path = run.path.join(CONTROL);
    let name = |columns: &Columns, line: &Line| Ok(columns.text(line, "loop").to_owned());
    for (name, rounds) in medians(&path, &["loop".into()], &[], name)? {
        run.control.insert(name, rounds.into_values().collect());
    }
    let case = |columns: &Columns, line: &Line| {
        let is_of_a_case = !columns.text(line, "size_bytes").is_empty();
        let wanted = is_of_a_case && columns.text(line, "loop") == Run::PACING_LOOP;
        wanted.then(|| columns.cell(line)).transpose()
    };
    let cases = medians(&path, &["loop".into()], cell_columns, case)?.into_iter();
    Ok(cases
        .filter_map(|(case, rounds)| Some((case?, rounds)))
        .collect())
}

fn timeline(path: &Path) -> Result<Vec<Window>> {
    let mut windows = Vec::new();
    each_line(path, &table::columns::<Window>(), &[], |columns, line| {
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

type ByRound = BTreeMap<u64, f64>;

/// For each key, the median `ns` of each `round`.
fn medians<K: Eq + std::hash::Hash>(
    path: &Path,
    key_columns: &[String],
    optional: &[String],
    key: impl Fn(&Columns, &Line) -> Result<K>,
) -> Result<HashMap<K, ByRound>> {
    let mut calls: HashMap<K, BTreeMap<u64, Vec<f64>>> = HashMap::new();
    let required = [key_columns, &["round".into(), "ns".into()]].concat();
    each_line(path, &required, optional, |columns, line| {
        let rounds = calls.entry(key(columns, line)?).or_default();
        let round = rounds.entry(columns.whole(line, "round")?.unwrap_or(0));
        round.or_default().extend(columns.real(line, "ns")?);
        Ok(())
    })?;
    let per_round = |rounds: BTreeMap<u64, Vec<f64>>| {
        let medians = rounds
            .into_iter()
            .filter_map(|(round, calls)| Some((round, stats::median(calls)?)));
        medians.filter(|&(_, ns)| ns > 0.0).collect()
    };
    Ok(calls
        .into_iter()
        .map(|(key, rounds)| (key, per_round(rounds)))
        .collect())
}

/// Visits the lines of a file that has these columns. A file that is not there has none.
pub fn each_line(
    path: &Path,
    names: &[String],
    optional: &[String],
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
    // A process that was killed may have left part of a line in a file that it appends to.
    let end = text.rfind('\n').filter(|_| !path.ends_with(PROFILE));
    let text = end.map_or(&text[..], |end| &text[..=end]);
    let grid = Grid::find(path, text, names)?;
    names
        .iter()
        .try_for_each(|name| grid.require([name]).map(drop))?;
    let columns = Columns::new(&grid, &[names, optional].concat())?;
    grid.each(|line| visit(&columns, line))
}
