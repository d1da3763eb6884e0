//! The rows of a summary.csv, or of another tool's table of sizes and times.

use super::grid::{Grid, Line};
use super::notes;
use super::number::Style;
use crate::model::Result;
use crate::model::units;
use crate::model::{Cell, Clock, Row, Stats, Status};
use crate::store::SummaryLine;
use crate::store::table;
use crate::workload::{self, Role};
use std::cell::OnceCell;
use std::path::Path;

const WHOLE: [&str; 10] = [
    "segments",
    "memlock_bytes",
    "size_bytes",
    "offset",
    "threads",
    "held",
    "rounds",
    "samples",
    "round",
    "weight",
];

/// Each row, with its line number.
pub fn read(path: &Path, text: &str) -> Result<Vec<(u64, Row)>> {
    let known = table::columns::<SummaryLine>();
    let grid = Grid::find(path, text, &known)?;
    let mut missing: Vec<_> = ["size_bytes", "mode"]
        .into_iter()
        .filter(|name| grid.column(name).is_none())
        .collect();
    if grid
        .column("mean_ns")
        .or(grid.column("median_ns"))
        .is_none()
    {
        missing.push("mean_ns or median_ns");
    }
    if !missing.is_empty() {
        return Err(grid.lacks(&missing).hint(
            "a table needs size_bytes, mode, and mean_ns or median_ns; ALTS logs are read too",
        ));
    }
    let columns = Columns::new(&grid, &known);
    let mut rows: Vec<(u64, Row)> = Vec::new();
    grid.each(|line| {
        if !line.is_decoration() {
            rows.push((line.number, columns.row(line)?));
        }
        Ok(())
    })?;
    Ok(rows)
}

/// Reads the fields of a table's lines by their names, in the table's style of numbers.
pub struct Columns<'a> {
    grid: &'a Grid<'a, 'a>,
    /// The index of each column. With so few names, a linear search is faster than a hash map.
    places: Vec<(String, usize)>,
    /// Found only for an ambiguous number, because that takes a pass over the table.
    style: OnceCell<Style>,
}

impl<'a> Columns<'a> {
    pub fn new(grid: &'a Grid, names: &[String]) -> Self {
        let places = names
            .iter()
            .filter_map(|name| Some((name.clone(), grid.column(name)?)));
        Self {
            grid,
            places: places.collect(),
            style: OnceCell::new(),
        }
    }

    fn find_style(&self) -> Style {
        let mut numeric = Vec::new();
        for &(ref name, place) in &self.places {
            let whole = WHOLE.contains(&name.as_str());
            if whole || name == "ns" || name.ends_with("_ns") || name == "gib_per_s" {
                numeric.push((place, whole));
            }
        }
        let mut style = Style::new(self.grid.delimiter);
        // An error in a line is reported later, when that line is read.
        let _ = self.grid.each(|line| {
            numeric
                .iter()
                .for_each(|&(place, whole)| style.observe(line.text(Some(place)), whole));
            Ok(())
        });
        style
    }

    pub fn place(&self, name: &str) -> Option<usize> {
        let found = self.places.iter().find(|(known, _)| known == name);
        found.map(|&(_, place)| place)
    }

    pub fn text<'line>(&self, line: &'line Line, name: &str) -> &'line str {
        line.text(self.place(name))
    }

    fn number<T>(
        &self,
        line: &Line,
        name: &str,
        parse: impl Fn(&Style, &str) -> Result<T, &'static str>,
    ) -> Result<T> {
        let text = self.text(line, name);
        parse(&Style::default(), text)
            .or_else(|_| parse(self.style.get_or_init(|| self.find_style()), text))
            .map_err(|cause| line.error(format!("{name} '{text:.60}' {cause}")))
    }

    pub fn real(&self, line: &Line, name: &str) -> Result<Option<f64>> {
        self.number(line, name, Style::real)
    }

    pub fn whole(&self, line: &Line, name: &str) -> Result<Option<u64>> {
        self.number(line, name, Style::whole)
    }

    /// Returns a text field, or `None` if the table has no such column. An empty field is an error, because it may be a mistake.
    fn word(&self, line: &Line, name: &str) -> Result<Option<String>> {
        match self.text(line, name) {
            "" if self.place(name).is_some() => Err(line.error(format!("{name} is empty"))),
            "" => Ok(None),
            text => Ok(Some(text.trim_end_matches('.').to_lowercase())),
        }
    }

    pub fn cell(&self, line: &Line) -> Result<Cell> {
        let usual = Cell::default();
        let op = self.word(line, "op")?;
        // If the workload column has been deleted, the copy rows can still be recognised by their op.
        let control = op
            .clone()
            .filter(|op| workload::declared(op).role == Role::Control);
        Ok(Cell {
            size: self.number(line, "size_bytes", size)?,
            workload: self
                .word(line, "workload")?
                .or(control)
                .unwrap_or(usual.workload),
            mode: self.word(line, "mode")?.map_or(usual.mode, Into::into),
            offset: self.whole(line, "offset")?.unwrap_or(usual.offset),
            threads: self.whole(line, "threads")?.unwrap_or(usual.threads),
            held: self.whole(line, "held")?.unwrap_or(usual.held),
            op: op.map_or(usual.op, Into::into),
        })
    }

    fn row(&self, line: &Line) -> Result<Row> {
        let real = |name| self.real(line, name);
        let percent = |name| {
            self.number(line, name, |style, text| {
                style.real(text.trim_end_matches(['%', ' ']))
            })
        };
        let stats = Stats {
            mean: real("mean_ns")?,
            median: real("median_ns")?,
            min: real("min_ns")?,
            p99: real("p99_ns")?,
            max: real("max_ns")?,
            stddev: real("stddev_ns")?,
            trimmed_mean: real("trimmed_mean_ns")?,
        };
        let timed = stats.mean.or(stats.median).is_some();
        let status = match self.text(line, "status").to_lowercase().as_str() {
            "ok" if !timed => {
                return Err(line.error("the status is ok, but there is no mean_ns or median_ns"));
            }
            "ok" | "" if timed => Status::Ok,
            "failed" | "" => Status::Failed,
            "unsupported" => Status::Unsupported,
            other => {
                return Err(line.error(format!(
                    "status '{other:.60}' is not ok, unsupported or failed"
                )));
            }
        };
        let clock = match self.text(line, "clock") {
            "" => Clock::Unknown,
            name => Clock::named(name).ok_or_else(|| {
                line.error(format!(
                    "clock '{name:.60}' is not native, emulated or counted"
                ))
            })?,
        };
        Ok(Row {
            cell: self.cell(line)?,
            device: self.text(line, "device").into(),
            kernel: self.text(line, "kernel").into(),
            clock,
            status,
            notes: match ["note", "flags", "kernel_state", "limit"].map(|it| self.text(line, it)) {
                [note, ..] if self.place("kernel_state").is_none() => notes::migrated(note),
                [note, flags, states, limit] => notes::of_columns(note, flags, states, limit),
            },
            rounds: self.whole(line, "rounds")?,
            samples: self.whole(line, "samples")?,
            stats,
            first: real("first_ns")?,
            segments: self.whole(line, "segments")?,
            best_round: real("best_round_ns")?,
            queued_percent: percent("queued_percent")?,
            best_round_queued_percent: percent("best_round_queued_percent")?,
            on_cpu_percent: percent("on_cpu_percent")?,
            wait: real("wait_ns")?,
            mean_wait: real("mean_wait_ns")?,
            huge_percent: percent("huge_percent")?,
            ..Row::default()
        })
    }
}

/// A number of bytes, or a size with its unit.
fn size(style: &Style, text: &str) -> Result<u64, &'static str> {
    let bytes = match style.size(text) {
        Ok(bytes) => bytes,
        Err(cause) => Some(
            units::parse_size(text)
                .ok()
                .filter(|_| !text.contains('.'))
                .ok_or(cause)?,
        ),
    };
    bytes
        .filter(|&size| size > 0)
        .ok_or("is not a size of 1 or more")
}
