//! How single calls spread: tails and second humps, which a median hides.

use super::palette::{Palette, subtitles};
use crate::analysis::PooledRuns;
use crate::analysis::cost::fit::SMALLEST;
use crate::model::{Op, Row, group_by, units};
use crate::render::chart::{Chart, Line, Panel, Point, Quantity, Style, Unit};
use crate::workload::{self, Finding};
use itertools::Itertools;

/// The most points of one line. More would only make the page larger.
const MOST_POINTS: usize = 600;

/// A chart for each size of `wanted` that the workload has; by default, for a page and the largest.
pub fn charts(
    sides: &[&PooledRuns],
    palette: &Palette,
    workload: &str,
    wanted: &[u64],
) -> Vec<Chart> {
    let rows = sides
        .iter()
        .enumerate()
        .flat_map(|(index, side)| side.run.rows.iter().map(move |row| (index, row)));
    let mut rows = rows
        .filter(|(_, row)| row.cell.workload == workload && count(row) > 1)
        .collect_vec();
    let op = main_op(workload, rows.iter().map(|(_, row)| &row.cell.op).collect());
    rows.retain(|(_, row)| Some(&row.cell.op) == op.as_ref());
    let mut sizes = rows
        .iter()
        .map(|(_, row)| row.cell.size)
        .sorted()
        .dedup()
        .collect_vec();
    let usual = [
        sizes.iter().find(|&&size| size >= SMALLEST).copied(),
        sizes.last().copied(),
    ];
    sizes.retain(|&size| {
        wanted.contains(&size) || (wanted.is_empty() && usual.contains(&Some(size)))
    });
    let charts = sizes.into_iter().map(|size| {
        // Of several numbers of threads or regions, the last is the largest.
        let own = rows
            .iter()
            .copied()
            .filter(|(_, row)| row.cell.size == size)
            .rev();
        let mut own = own
            .unique_by(|&(side, row)| (side, &row.cell.mode, row.cell.offset))
            .collect_vec();
        own.reverse();
        chart(sides, palette, &own)
    });
    charts.collect()
}

fn count(row: &Row) -> usize {
    row.calls.iter().map(Vec::len).sum()
}

fn main_op(workload: &str, present: Vec<&Op>) -> Option<Op> {
    let tail = match workload::declared(workload).finding {
        Some(Finding::Tail { ops }) => &ops[0],
        _ => &Op::REG,
    };
    let op = present.iter().find(|&&op| op == tail).or(present.first())?;
    Some((*op).clone())
}

/// `rows` are of one size and op, each with its side's place.
fn chart(sides: &[&PooledRuns], palette: &Palette, rows: &[(usize, &Row)]) -> Chart {
    let (cell, clock) = (&rows[0].1.cell, rows[0].1.clock);
    let cost = Quantity::new(
        &workload::declared(&cell.workload).figure.quantity(clock),
        Unit::Cost(clock),
    );
    let offsets = rows.iter().map(|(_, row)| row.cell.offset);
    let offsets = offsets.sorted().dedup().collect_vec();
    let variant = |row: &Row| offsets.partition_point(|&offset| offset < row.cell.offset);
    let lines = |style, points: fn(&Row) -> Vec<Point>| {
        let lines = rows.iter().map(|&(side, row)| Line {
            name: palette.name(
                row.cell
                    .line()
                    .replace(&format!(" {}", cell.op), "")
                    .as_str(),
                sides[side],
            ),
            colour: palette.colour(&row.cell.mode),
            dash: variant(row) * sides.len() + side,
            style,
            points: points(row),
        });
        lines.collect_vec()
    };
    let mut panels = vec![Panel {
        title: "share of calls that took at most this".into(),
        x: cost.clone(),
        y: Quantity::new("share of calls", Unit::Share),
        lines: lines(Style::Stroke, cumulative),
    }];
    // Unless every call is stored, the calls of a round are in order of their cost.
    let is_ordered = rows
        .iter()
        .all(|(_, row)| row.samples == Some(count(row) as u64));
    let (what, along, key) = match is_ordered {
        true => ("calls in order", "call", "A dot is a call."),
        false => (
            "calls, round by round",
            "round",
            "A dot is a stored call. To see every call in order, measure with --raw.",
        ),
    };
    // Dots have no dashes, so each run and offset gets a panel.
    let dots = lines(Style::Dots, if is_ordered { in_order } else { by_round });
    for (dash, lines) in group_by(dots, |line| line.dash) {
        let what = match &offsets[..] {
            [_] => what.into(),
            _ => format!("{what}, offset {}", offsets[dash / sides.len()]),
        };
        panels.push(Panel {
            title: palette.name(&what, sides[dash % sides.len()]),
            x: Quantity::new(along, Unit::Ordinal),
            y: cost.clone(),
            lines,
        });
    }
    Chart {
        bars: Vec::new(),
        title: format!(
            "{}: single calls of {} at {}",
            cell.workload,
            cell.op,
            units::size(cell.size)
        ),
        subtitles: subtitles(sides, &cell.workload, key),
        panels,
    }
}

fn point(x: f64, y: f64) -> Point {
    Point {
        x,
        y: Some(y),
        band: None,
    }
}

fn cumulative(row: &Row) -> Vec<Point> {
    let calls = row.calls.iter().flatten().sorted().collect_vec();
    let total: f64 = calls
        .iter()
        .map(|call| call.weight as f64)
        .sum::<f64>()
        .max(1.0);
    let (mut points, mut below) = (Vec::new(), 0.0);
    for step in calls.chunks(calls.len().div_ceil(MOST_POINTS / 2)) {
        points.push(point(step[0].ns.max(1) as f64, below / total));
        below += step.iter().map(|call| call.weight as f64).sum::<f64>();
        points.push(point(step[step.len() - 1].ns.max(1) as f64, below / total));
    }
    points
}

fn in_order(row: &Row) -> Vec<Point> {
    thinned(
        row.calls
            .iter()
            .flatten()
            .zip(1..)
            .map(|(call, number)| (f64::from(number), call.ns))
            .collect(),
    )
}

/// A round's calls lie side by side, so that they do not hide each other.
fn by_round(row: &Row) -> Vec<Point> {
    let calls = row.calls.iter().zip(1..).flat_map(|(round, number)| {
        let spread = round.iter().zip((0..7).cycle());
        spread.map(move |(call, place)| (f64::from(number) + f64::from(place - 3) * 0.08, call.ns))
    });
    thinned(calls.collect())
}

/// Thins the calls out. Of each stretch, it keeps the first, the fastest and the slowest.
fn thinned(calls: Vec<(f64, u64)>) -> Vec<Point> {
    let stretches = calls.chunks(calls.len().div_ceil(MOST_POINTS / 3));
    let kept = stretches.flat_map(|stretch| {
        let ends = [
            stretch.iter().position_min_by_key(|call| call.1),
            stretch.iter().position_max_by_key(|call| call.1),
        ];
        let places = (0..stretch.len())
            .filter(move |&at| stretch.len() <= 3 || at == 0 || ends.contains(&Some(at)));
        places.map(|at| stretch[at])
    });
    kept.map(|(x, ns)| point(x, ns.max(1) as f64)).collect()
}
