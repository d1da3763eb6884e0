//! What a run folder knows of its rounds: samples.csv, control.csv and timeline.csv.

use super::grid::Line;
use super::lines::{Written, each_line};
use super::rows::Columns;
use crate::model::{Cell, Op, Result, RoundMedian, Row, Run, Weighted, Window, stats};
use crate::store::{CONTROL, SAMPLES, TIMELINE, table};
use crate::sys::console;
use std::collections::{BTreeMap, HashMap};
use std::path::Path;

type CallsByRound = BTreeMap<u64, Vec<Weighted>>;

pub fn attach(run: &mut Run, keep_calls: bool) -> Result<()> {
    let path = run.path.join(SAMPLES);
    let mut cells = samples(&path)?;
    let pacing = attach_control(run, &table::columns::<Cell>())?;
    let mut strays = 0;
    for row in run
        .rows
        .iter_mut()
        .filter(|row| row.stats.median.is_some() && path.exists())
    {
        let calls = cells.remove(&row.cell).unwrap_or_default();
        let pacing = pacing.get(&row.cell.with_op(Op::REG));
        let rounds = calls.iter().filter_map(|(&round, calls)| {
            Some(RoundMedian {
                round,
                ns: stats::median(calls.iter().map(|call| call.ns as f64))
                    .filter(|&ns| ns > 0.0)?,
                pacing_ns: pacing.and_then(|pacing| pacing.get(&round).copied()),
            })
        });
        let rounds: Vec<_> = rounds.collect();
        if !agree(row, &rounds) {
            strays += 1;
            continue;
        }
        row.round_medians = rounds;
        if keep_calls {
            row.calls = calls.into_values().collect();
        }
    }
    if strays > 0 {
        console::warn(format!(
            "{} is cut short or disagrees with the summary in {strays} rows, for which only the summary is used",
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

/// The samples have every round of the summary, and the median of all calls lies among the rounds' medians.
fn agree(row: &Row, rounds: &[RoundMedian]) -> bool {
    let median = row.stats.median.unwrap_or(0.0);
    rounds.len() as u64 >= row.rounds.unwrap_or(0)
        && rounds.iter().any(|round| round.ns <= median * 1.02)
        && rounds.iter().any(|round| round.ns >= median / 1.02)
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
    each_line(
        path,
        Written::LineByLine,
        &required,
        optional,
        |columns, line| {
            let rounds = calls.entry(key(columns, line)?).or_default();
            let round = rounds.entry(columns.whole(line, "round")?.unwrap_or(0));
            round.or_default().extend(columns.real(line, "ns")?);
            Ok(())
        },
    )?;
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
