//! The charts of one workload. They follow from the axis and the figure that it declares.

use super::palette::{Palette, subtitles};
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{Interval, PooledRuns};
use crate::model::{Cell, Clock, Mode, Op, Row, Status, Window, units};
use crate::render::chart::{Chart, GREY, Line, Panel, Point, Quantity, Style, Unit};
use crate::workload::{self, Axis, Declaration, Figure, Role};
use itertools::Itertools;

/// One workload's cells, in runs of one clock.
pub struct Costs<'a> {
    sides: &'a [&'a PooledRuns],
    palette: &'a Palette<'a>,
    workload: &'a str,
    declared: &'static Declaration,
    /// The quantity on the x axis. It is never `Elapsed`, because a timeline has a chart of its own.
    along: Axis,
    /// Each line's mode, and its name within a run.
    names: Vec<(&'a Mode, String)>,
    several_sizes: bool,
}

/// What to draw for one cell.
struct Mark<'a> {
    cell: &'a Cell,
    /// None for a failure.
    y: Option<f64>,
    band: Option<Interval>,
}

impl<'a> Costs<'a> {
    pub fn new(sides: &'a [&'a PooledRuns], palette: &'a Palette<'a>, workload: &'a str) -> Self {
        let declared = workload::declared(workload);
        let mut charts = Self {
            sides,
            palette,
            workload,
            declared,
            along: declared.axis,
            names: Vec::new(),
            several_sizes: false,
        };
        let cells = charts.all_rows().map(|row| &row.cell).collect_vec();
        if !charts.is_capacity() {
            // A run need not vary the declared axis, and an unknown workload declares none.
            let mut candidates = [declared.axis, Axis::Threads, Axis::Held].into_iter();
            charts.along = candidates
                .find(|&axis| varies(&cells, axis))
                .unwrap_or(Axis::Size);
            charts.several_sizes = !cells.iter().map(|cell| cell.size).all_equal();
        }
        charts.names = cells
            .iter()
            .map(|cell| (&cell.mode, charts.line_name(cell)))
            .unique()
            .collect();
        charts
    }

    /// The main chart first.
    pub fn draw(&self, comparisons: &[Comparison]) -> Vec<Chart> {
        let charts = match self.timeline() {
            _ if self.is_capacity() => [self.capacity(), None],
            Some(timeline) => [
                Some(timeline),
                self.cost(comparisons).filter(|_| !comparisons.is_empty()),
            ],
            None => [self.cost(comparisons), None],
        };
        charts.into_iter().flatten().collect()
    }

    fn capacity(&self) -> Option<Chart> {
        let panels = self.panels(Quantity::new("size reached", Unit::Bytes), |row| Mark {
            cell: &row.cell,
            y: row.typical().map(|_| row.cell.size as f64),
            band: None,
        });
        self.chart(
            "the most that could be registered",
            "The table of figures names each limit.",
            panels,
        )
    }

    /// What each op costs and, under that, the ratios between runs.
    fn cost(&self, comparisons: &[Comparison]) -> Option<Chart> {
        let quantity = self.declared.figure.quantity(self.clock());
        let mut panels = self.panels(Quantity::new(&quantity, Unit::Cost(self.clock())), |row| {
            Mark {
                cell: &row.cell,
                y: row.typical(),
                band: row
                    .typical()
                    .and(row.stats.min.zip(row.stats.p99))
                    .map(|(low, high)| Interval { low, high }),
            }
        });
        // Copies are not drawn for counts, which leave out the cache misses that make up most of a copy.
        let has_copies = self.declared.role == Role::Core && self.clock().is_time();
        if let Some(reg) = panels
            .iter_mut()
            .find(|panel| has_copies && panel.title == Op::REG.name())
        {
            reg.lines.extend(self.copies());
        }
        let some_are_means = self
            .all_rows()
            .any(|row| row.typical().is_some() && row.stats.median.is_none());
        let lines = if some_are_means {
            "medians, or means where there are none"
        } else {
            "medians"
        };
        let mut key =
            format!("Lines are {lines}; shading runs from the minimum to the 99th percentile");
        let ratios = self.ratios(comparisons);
        if ratios
            .iter()
            .flat_map(Panel::points)
            .any(|point| point.band.is_some())
        {
            key += ", and for ratios over the range that the runs give";
        }
        panels.extend(ratios);
        self.chart(&quantity, &(key + "."), panels)
    }

    fn ratios(&self, comparisons: &[Comparison]) -> Vec<Panel> {
        let mut panels = Vec::new();
        for op in self.ops() {
            let mut lines = Vec::new();
            for comparison in comparisons {
                let pairs = comparison.judged.cells.iter().map(|it| Mark {
                    cell: &it.pair.cell,
                    y: Some(it.judgement.main.ratio),
                    band: it.judgement.main.measured_range(),
                });
                let failing = comparison.unpaired.iter().filter(|it| it.now_fails());
                let marks = pairs.chain(failing.map(|it| Mark {
                    cell: &it.cell,
                    y: None,
                    band: None,
                }));
                let marks =
                    marks.filter(|mark| mark.cell.workload == self.workload && mark.cell.op == *op);
                let side = self
                    .sides
                    .iter()
                    .position(|&side| std::ptr::eq(side, comparison.new));
                lines.extend(self.lines(side.unwrap_or(0), &marks.collect_vec()));
            }
            let title = format!("{op}, relative to {}", self.sides[0].name);
            panels.push(Panel {
                title,
                x: self.x_quantity(),
                y: Quantity::new(
                    &format!("ratio of {}", self.clock().quantity()),
                    Unit::Ratio,
                ),
                lines,
            });
        }
        panels.retain(|panel| !panel.lines.is_empty());
        panels
    }

    /// Each window's median against time, for the runs that have a timeline.
    fn timeline(&self) -> Option<Chart> {
        if self.declared.axis != Axis::Elapsed {
            return None;
        }
        let clock = self.clock();
        let mut panels = Vec::new();
        for op in Window::OPS {
            let mut lines = Vec::new();
            for (index, side) in self.sides.iter().enumerate() {
                lines.extend(
                    Window::rounds(&side.run.timeline)
                        .filter_map(|round| self.round_line(index, round, &op)),
                );
            }
            panels.push(Panel {
                title: op.to_string(),
                x: Quantity::new(
                    &format!("{} elapsed", clock.quantity()),
                    Unit::Elapsed(clock),
                ),
                y: Quantity::new(&self.declared.figure.quantity(clock), Unit::Cost(clock)),
                lines,
            });
        }
        self.chart(
            "cost as the run goes on",
            "Each point is the median of one window.",
            panels,
        )
    }

    fn round_line(&self, side: usize, round: &[Window], op: &Op) -> Option<Line> {
        let cell = self
            .rows(self.sides[side])
            .map(|row| &row.cell)
            .find(|cell| round[0].is_of(cell))?;
        let mut line = self
            .lines(
                side,
                &[Mark {
                    cell,
                    y: None,
                    band: None,
                }],
            )
            .pop()?;
        let points = round.iter().map(|window| Point {
            x: window.elapsed_ns as f64,
            y: window.median(op),
            band: None,
        });
        line.points = points.filter(|point| point.y.is_some()).collect();
        if self.several_sizes {
            line.name += &format!(", {}", units::size(cell.size));
        }
        Some(line)
    }

    /// What copying costs, to be read beside registration.
    fn copies(&self) -> Vec<Line> {
        let lines = self.sides.iter().enumerate().map(|(index, side)| {
            let rows = side
                .run
                .rows
                .iter()
                .filter(|row| workload::declared(&row.cell.workload).role == Role::Control);
            let points = rows.map(|row| Point {
                x: row.cell.size as f64,
                y: row.typical(),
                band: None,
            });
            // Copies that are far cheaper than any registration are left out, because they would squeeze the scale.
            let least = self
                .all_rows()
                .filter_map(Row::typical)
                .fold(f64::MAX, f64::min)
                / 3.0;
            let points = points
                .filter(|point| point.y > Some(least))
                .sorted_by(|a, b| a.x.total_cmp(&b.x));
            Line {
                name: self.palette.name("copying instead", side),
                colour: GREY,
                dash: index,
                style: Style::Stroke,
                points: points.collect(),
            }
        });
        lines.filter(|line| line.points.len() > 1).collect()
    }

    /// None if no panel has a line.
    fn chart(&self, what: &str, key: &str, mut panels: Vec<Panel>) -> Option<Chart> {
        panels.retain(|panel| !panel.lines.is_empty());
        let mut title = self.workload.to_owned();
        let size_goes_unsaid =
            self.along != Axis::Size && !self.several_sizes && !self.is_capacity();
        if let Some(row) = self.rows(self.sides[0]).next().filter(|_| size_goes_unsaid) {
            title += &format!(" of {}", units::size(row.cell.size));
        }
        let subtitles = subtitles(self.sides, self.workload, key);
        (!panels.is_empty()).then(|| Chart {
            bars: Vec::new(),
            title: format!("{title}: {what}"),
            subtitles,
            panels,
        })
    }

    /// A panel for each op.
    fn panels(&self, y: Quantity, mark: impl Fn(&'a Row) -> Mark<'a>) -> Vec<Panel> {
        let mut panels = Vec::new();
        for op in self.ops() {
            let mut lines = Vec::new();
            for (index, side) in self.sides.iter().enumerate() {
                let rows = self.rows(side).filter(|row| row.cell.op == *op);
                let marks = rows.filter_map(|row| {
                    Some(mark(row)).filter(|mark| mark.y.is_some() || row.status == Status::Failed)
                });
                lines.extend(self.lines(index, &marks.collect_vec()));
            }
            panels.push(Panel {
                title: op.to_string(),
                x: self.x_quantity(),
                y: y.clone(),
                lines,
            });
        }
        panels
    }

    /// The lines that one run's marks make. Colour is the mode; dashes tell the rest apart.
    fn lines(&self, side: usize, marks: &[Mark]) -> Vec<Line> {
        let mut lines = Vec::new();
        for (index, (mode, name)) in self.names.iter().enumerate() {
            let own = marks
                .iter()
                .filter(|mark| self.line_name(mark.cell) == *name);
            let points = own.map(|mark| Point {
                x: position(mark.cell, self.along) as f64,
                y: mark.y,
                band: mark.band,
            });
            let points = points.sorted_by(|a, b| a.x.total_cmp(&b.x)).collect_vec();
            let variant = self.names[..index]
                .iter()
                .filter(|(other, _)| other == mode)
                .count();
            if !points.is_empty() {
                lines.push(Line {
                    name: self.palette.name(name, self.sides[side]),
                    colour: self.palette.colour(mode),
                    dash: variant * self.sides.len() + side,
                    style: Style::Marked,
                    points,
                });
            }
        }
        lines
    }

    fn line_name(&self, cell: &Cell) -> String {
        let mut name = cell.mode.to_string();
        if self.along != Axis::Size && self.several_sizes {
            name += &format!(", {}", units::size(cell.size));
        }
        if self.along == Axis::Threads
            && self.declared.recipe().is_some()
            && cell.held > cell.threads
        {
            name += &format!(", chunks of {}", units::size(cell.size / cell.held));
        }
        if cell.offset > 0 {
            name += &format!(", offset {}", cell.offset);
        }
        name
    }

    fn x_quantity(&self) -> Quantity {
        match self.along {
            Axis::Size | Axis::Elapsed => Quantity::new("size", Unit::Bytes),
            Axis::Threads => Quantity::new("threads", Unit::Count),
            Axis::Held => Quantity::new("regions held", Unit::Count),
        }
    }

    fn rows(&self, side: &'a PooledRuns) -> impl Iterator<Item = &'a Row> + use<'a> {
        let workload = self.workload;
        side.run
            .rows
            .iter()
            .filter(move |row| row.cell.workload == workload && row.status != Status::Unsupported)
    }

    fn all_rows(&self) -> impl Iterator<Item = &'a Row> {
        self.sides.iter().flat_map(|side| self.rows(side))
    }

    fn ops(&self) -> impl Iterator<Item = &'a Op> {
        self.all_rows().map(|row| &row.cell.op).unique()
    }

    fn clock(&self) -> Clock {
        self.sides[0].clock()
    }

    fn is_capacity(&self) -> bool {
        self.declared.figure == Figure::Capacity
    }
}

fn position(cell: &Cell, along: Axis) -> u64 {
    match along {
        Axis::Size | Axis::Elapsed => cell.size,
        Axis::Threads => cell.threads,
        Axis::Held => cell.held,
    }
}

/// Whether some size was measured at several positions along the axis.
fn varies(cells: &[&Cell], axis: Axis) -> bool {
    cells
        .iter()
        .unique_by(|cell| (cell.size, position(cell, axis)))
        .count()
        > cells.iter().unique_by(|cell| cell.size).count()
}
