//! What keeps a report's charts alike: each mode's colour, and how lines and sources are named.

use crate::analysis::PooledRuns;
use crate::model::{Mode, Row};
use crate::render::chart::GREY;
use crate::render::sources::sources;
use crate::workload::modes;
use itertools::Itertools;

pub struct Palette<'a> {
    /// The listed modes come first, so that each has one colour in all reports. The scripts in plot/ have the same list.
    modes: Vec<Mode>,
    sides: &'a [PooledRuns],
}

impl<'a> Palette<'a> {
    pub fn new(sides: &'a [PooledRuns]) -> Self {
        let rows = sides.iter().flat_map(|side| &side.run.rows);
        let modes = modes::listed()
            .into_iter()
            .chain(rows.map(|row| row.cell.mode.clone()));
        Self {
            modes: modes.unique().collect(),
            sides,
        }
    }

    pub fn colour(&self, mode: &Mode) -> usize {
        self.modes
            .iter()
            .position(|known| known == mode)
            .unwrap_or(0)
            % GREY
    }

    /// A line's name. If there are several runs, it includes the run's name.
    pub fn name(&self, line: &str, side: &PooledRuns) -> String {
        match self.sides {
            [_] => line.into(),
            _ => format!("{line}, {}", side.name),
        }
    }
}

/// The lines under a chart's title: what it is of, and then `key`.
pub fn subtitles(sides: &[&PooledRuns], workload: &str, key: &str) -> Vec<String> {
    let mut lines = sources(sides, ["", ""], |side| {
        let rows = side
            .run
            .rows
            .iter()
            .filter(|row| row.cell.workload == workload);
        rows.flat_map(Row::flags).unique().collect()
    });
    lines.push(key.into());
    lines
}
