//! What a run folder knows of its rounds: samples.csv and timeline.csv.

use super::lines::{Written, each_line};
use crate::model::{Cell, Environment, Figures, Result, Row, Run, Statistic, Weighted, Window};
use crate::store::{SAMPLES, STORED_CALLS, TIMELINE, table};
use crate::sys::console;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

type CallsByRound = BTreeMap<u64, Vec<Weighted>>;

pub fn attach(run: &mut Run, keep_calls: bool) -> Result<()> {
    let path = run.path.join(SAMPLES);
    let mut cells = samples(&path)?;
    let mut strays = 0;
    for row in run
        .rows
        .iter_mut()
        .filter(|row| row.stats.median.is_some() && path.exists())
    {
        let calls = cells.remove(&row.cell).unwrap_or_default();
        if !is_whole(row, &calls) {
            strays += 1;
            continue;
        }
        let rounds = calls
            .iter()
            .map(|(&round, calls)| (round, Figures::of_calls(calls)));
        row.by_round = rounds.collect();
        let means = row
            .by_round
            .values()
            .filter_map(|it| it.get(Statistic::TrimmedMean));
        row.best_round = row
            .best_round
            .or(means.reduce(f64::min).filter(|_| row.by_round.len() > 1));
        if keep_calls {
            row.calls = calls.into_values().collect();
        }
    }
    // An older run does not record how many rows it wrote.
    cells.retain(|cell, _| run.rows.iter().all(|row| row.cell != *cell));
    if !cells.is_empty()
        && run.facts.complete == Some(true)
        && !run.environment.has(Environment::SUMMARY_ROWS)
    {
        console::warn(format!(
            "{} has calls of {} rows that the summary lacks, so the run is incomplete; if you removed rows on purpose, remove that file",
            path.display(),
            cells.len()
        ));
        run.facts.complete = Some(false);
    }
    if strays > 0 {
        console::warn(format!(
            "{} is cut short: it lacks calls of {strays} rows, for which only the summary is used",
            path.display()
        ));
    }
    Ok(())
}

fn samples(path: &Path) -> Result<HashMap<Cell, CallsByRound>> {
    let mut cells: HashMap<Cell, CallsByRound> = HashMap::new();
    let required = [table::columns::<Cell>(), vec!["round".into(), "ns".into()]].concat();
    each_line(
        path,
        Written::LineByLine,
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
    Ok(cells)
}

/// Whether the samples represent all the rounds and calls that the summary counts.
fn is_whole(row: &Row, rounds: &CallsByRound) -> bool {
    let calls = rounds.values().flatten().map(|call| call.weight);
    let calls = calls.fold(0, u64::saturating_add);
    // A long round stores only some of its calls. Without weights, it is not known how many calls each represents.
    let is_thinned = |round: &Vec<Weighted>| {
        round.len() as u64 == STORED_CALLS && round.iter().all(|call| call.weight == 1)
    };
    rounds.len() as u64 >= row.rounds.unwrap_or(1)
        && (calls >= row.samples.unwrap_or(0) || rounds.values().any(is_thinned))
}

pub fn timeline(folder: &Path) -> Result<Vec<Window>> {
    let mut windows = Vec::new();
    each_line(
        &folder.join(TIMELINE),
        Written::LineByLine,
        &table::columns::<Window>(),
        &[],
        |columns, line| {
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
        },
    )?;
    Ok(windows)
}
