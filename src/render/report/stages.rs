//! Each profiled call as a bar of its stages.

use super::palette::{Palette, subtitles};
use crate::analysis::PooledRuns;
use crate::analysis::explain::Breakdown;
use crate::model::{group_by, stage};
use crate::render::chart::{Bar, Chart, Part};
use crate::render::phrases::exact_percent;
use itertools::Itertools;

/// None unless a run has a profile.
pub fn chart(sides: &[&PooledRuns], palette: &Palette) -> Option<Chart> {
    let cells = sides.iter().flat_map(|&side| {
        let own = Breakdown::all(&side.run).into_iter();
        own.map(move |cell| (side, cell))
    });
    let cells = cells.collect_vec();
    let workload = &cells.first()?.1.cell.workload;
    let groups = group_by(&cells, |(_, it)| it.cell)
        .into_values()
        .map(|alike| {
            let first = alike[0].1.total_ns;
            let bars = alike.iter().enumerate().map(|(index, (side, cell))| {
                let mut figure = side.clock().show(cell.total_ns);
                if index > 0 {
                    figure += &format!(", {}", exact_percent(first, cell.total_ns));
                }
                let parts = cell.stages.iter().map(|it| Part {
                    name: it.stage.into(),
                    colour: stage::place(it.stage),
                    value: it.ns,
                });
                Bar {
                    label: palette.name(&cell.cell.to_string(), side),
                    parts: parts.collect(),
                    figure,
                }
            });
            bars.collect()
        });
    Some(Chart {
        title: format!("{workload}: where the cost goes"),
        subtitles: subtitles(
            sides,
            workload,
            "A call goes through the stages from left to right. Each size and call has its own scale.",
        ),
        panels: Vec::new(),
        bars: groups.collect(),
    })
}
