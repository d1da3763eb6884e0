//! Each stage's share of a call, stacked, against size.

use super::pens::{Pens, subtitles};
use crate::analysis::explain::Breakdown;
use crate::analysis::{Interval, PooledRuns};
use crate::model::{group_by, stage};
use crate::render::chart::{Chart, Line, Panel, Point, Quantity, Style, Unit};
use itertools::Itertools;

/// None unless a run has a profile.
pub fn chart(sides: &[&PooledRuns], pens: &Pens) -> Option<Chart> {
    let cells = sides.iter().enumerate().flat_map(|(index, side)| {
        Breakdown::all(&side.run)
            .into_iter()
            .map(move |cell| (index, cell))
    });
    let cells = cells.collect_vec();
    let workload = &cells.first()?.1.cell.workload;
    let mut panels = Vec::new();
    for (line, cells) in group_by(&cells, |(_, cell)| cell.cell.line()) {
        for (side, cells) in group_by(cells, |&(side, _)| *side) {
            panels.push(Panel {
                title: pens.name(&line, sides[side]),
                x: Quantity::new("size", Unit::Bytes),
                y: Quantity::new("share of the call", Unit::Share),
                lines: bars(&cells.into_iter().map(|(_, cell)| cell).collect_vec()),
            });
        }
    }
    Some(Chart {
        title: format!("{workload}: where the cost goes"),
        subtitles: subtitles(
            sides,
            workload,
            "Stages are stacked from the bottom up, in the order in which a call goes through them.",
        ),
        panels,
    })
}

fn bars(cells: &[&Breakdown]) -> Vec<Line> {
    let stages = cells
        .iter()
        .flat_map(|cell| &cell.stages)
        .map(|it| it.stage)
        .unique();
    let mut heights = vec![0.0; cells.len()];
    let lines = stages.sorted_by_key(|name| stage::place(name)).map(|name| {
        let points = cells.iter().zip(&mut heights).map(|(cell, height)| {
            let (low, share) = (*height, cell.stage_ns(name) / cell.total_ns);
            *height += share;
            Point {
                x: cell.cell.size as f64,
                y: Some(share),
                band: Some(Interval { low, high: *height }),
            }
        });
        Line {
            name: name.into(),
            colour: stage::place(name),
            dash: 0,
            style: Style::Bars,
            points: points.collect(),
        }
    });
    lines.collect()
}
