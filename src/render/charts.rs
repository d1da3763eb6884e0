//! Which charts a workload's cells make. A chart runs along whichever of threads, regions held and
//! size was varied. Only churn, which runs along time, and ceiling, whose results are sizes, differ.

use super::axis::Unit;
use super::svg::{Chart, Line, Panel, Point, Spread};
use crate::analysis::Side;
use crate::analysis::compare::Comparison;
use crate::results::{Cell, Clock, Row, Status, Window, distinct};
use crate::units;

/// Runs of one clock, and the workload to draw.
pub struct Subject<'a> {
    sides: &'a [&'a Side],
    workload: &'a str,
    along: Along,
    /// Each line's name within a run. Its place here is its colour.
    names: Vec<String>,
    several_sizes: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Along {
    Size,
    Threads,
    Held,
}

impl<'a> Subject<'a> {
    pub fn new(sides: &'a [&'a Side], workload: &'a str) -> Self {
        let mut subject = Self {
            sides,
            workload,
            along: Along::Size,
            names: Vec::new(),
            several_sizes: false,
        };
        let cells: Vec<_> = sides
            .iter()
            .flat_map(|side| subject.rows(side))
            .map(|row| &row.cell)
            .collect();
        let count =
            |key: fn(&Cell) -> (u64, u64)| distinct(cells.iter().map(|cell| key(cell))).len();
        let sizes = count(|cell| (cell.size, 0));
        if count(|cell| (cell.size, cell.threads)) > sizes {
            subject.along = Along::Threads;
        } else if count(|cell| (cell.size, cell.held)) > sizes || workload == "ceiling" {
            subject.along = Along::Held;
        }
        subject.several_sizes = sizes > 1 && workload != "ceiling";
        subject.names = distinct(cells.iter().map(|cell| subject.line_name(cell)));
        subject
    }

    fn rows(&self, side: &'a Side) -> impl Iterator<Item = &'a Row> + use<'a> {
        let workload = self.workload;
        side.run
            .rows
            .iter()
            .filter(move |row| row.cell.workload == workload && row.status != Status::Unsupported)
    }

    fn clock(&self) -> Clock {
        self.sides[0].clock()
    }

    fn line_name(&self, cell: &Cell) -> String {
        let size = (self.along != Along::Size && self.several_sizes)
            .then(|| format!(", {}", units::size(cell.size)));
        let offset = (cell.offset > 0).then(|| format!(", offset {}", cell.offset));
        format!(
            "{}{}{}",
            cell.mode,
            size.unwrap_or_default(),
            offset.unwrap_or_default()
        )
    }

    fn x(&self, cell: &Cell) -> f64 {
        (match self.along {
            Along::Size => cell.size,
            Along::Threads => cell.threads,
            Along::Held => cell.held,
        }) as f64
    }

    fn panel(&self, title: String, y: (String, Unit), lines: Vec<Line>) -> Panel {
        let x = match self.along {
            Along::Size => ("size".into(), Unit::Bytes),
            Along::Threads => ("threads".into(), Unit::Count),
            Along::Held => ("regions held".into(), Unit::Count),
        };
        Panel { title, x, y, lines }
    }

    fn ops(&self) -> Vec<&'a String> {
        distinct(
            self.sides
                .iter()
                .flat_map(|side| self.rows(side))
                .map(|row| &row.cell.op),
        )
    }

    /// The lines that one run's points make. Colour is the mode and dashes are the run, unless
    /// there is only one mode.
    fn lines(&self, side: usize, points: Vec<(&Cell, Option<f64>, Spread)>) -> Vec<Line> {
        let line = |(index, name): (usize, &String)| {
            let own = points
                .iter()
                .filter(|(cell, ..)| self.line_name(cell) == *name);
            let mut points: Vec<_> = own
                .map(|&(cell, y, spread)| Point {
                    x: self.x(cell),
                    y,
                    spread,
                })
                .collect();
            points.sort_by(|a, b| a.x.total_cmp(&b.x));
            let (colour, dash) = if self.names.len() == 1 {
                (side, 0)
            } else {
                (index, side)
            };
            let name = if self.sides.len() > 1 {
                format!("{name}, {}", self.sides[side].name)
            } else {
                name.clone()
            };
            Line {
                name,
                colour,
                dash,
                points,
            }
        };
        self.names
            .iter()
            .enumerate()
            .map(line)
            .filter(|line| !line.points.is_empty())
            .collect()
    }

    fn panels(
        &self,
        y: (String, Unit),
        point: impl Fn(&Row) -> (Option<f64>, Spread),
    ) -> Vec<Panel> {
        let panel = |op: &String| {
            let lines = self.sides.iter().enumerate().flat_map(|(index, side)| {
                let rows = self.rows(side).filter(|row| row.cell.op == *op);
                let points = rows
                    .map(|row| (row, point(row)))
                    .filter(|(row, (y, _))| y.is_some() || row.status == Status::Failed);
                self.lines(
                    index,
                    points
                        .map(|(row, (y, spread))| (&row.cell, y, spread))
                        .collect(),
                )
            });
            self.panel(op.clone(), y.clone(), lines.collect())
        };
        self.ops()
            .into_iter()
            .map(panel)
            .filter(|panel| !panel.lines.is_empty())
            .collect()
    }

    fn chart(&self, what: &str, key: &str, panels: Vec<Panel>) -> Option<Chart> {
        let only_size = self.rows(self.sides[0]).next().filter(|_| {
            self.along != Along::Size && !self.several_sizes && self.workload != "ceiling"
        });
        let size = only_size
            .map(|row| format!(" of {}", units::size(row.cell.size)))
            .unwrap_or_default();
        let source = |side: &&Side| {
            [
                &[side.title().as_str()],
                &distinct(self.rows(side).flat_map(Row::noted_options))[..],
            ]
            .concat()
            .join(", ")
        };
        let caveats = distinct(self.sides.iter().filter_map(|side| side.run.caveat()));
        let subtitles = self
            .sides
            .iter()
            .map(source)
            .chain(caveats)
            .chain([key.into()])
            .collect();
        (!panels.is_empty()).then(|| Chart {
            title: format!("{}{size}: {what}", self.workload),
            subtitles,
            panels,
        })
    }

    /// The main chart first.
    pub fn charts(&self, comparisons: &[Comparison]) -> Vec<Chart> {
        let charts = match self.timeline() {
            _ if self.workload == "ceiling" => [self.reach(), None],
            Some(timeline) => [
                Some(timeline),
                self.cost(comparisons).filter(|_| !comparisons.is_empty()),
            ],
            None => [self.cost(comparisons), self.throughput()],
        };
        charts.into_iter().flatten().collect()
    }

    fn reach(&self) -> Option<Chart> {
        let panels = self.panels(("size reached".into(), Unit::Bytes), |row| {
            (row.typical().map(|_| row.cell.size as f64), None)
        });
        self.chart(
            "the most that could be registered",
            "The table of figures names each limit.",
            panels,
        )
    }

    /// What each op costs and, under that, the ratios between runs.
    fn cost(&self, comparisons: &[Comparison]) -> Option<Chart> {
        let quantity = self
            .sides
            .iter()
            .flat_map(|side| self.rows(side))
            .next()?
            .cell
            .quantity(self.clock());
        let mut panels = self.panels((quantity.clone(), Unit::Cost(self.clock())), |row| {
            (
                row.typical(),
                row.stats
                    .min
                    .zip(row.stats.p99)
                    .filter(|_| row.typical().is_some()),
            )
        });
        let means_only = self
            .sides
            .iter()
            .flat_map(|side| self.rows(side))
            .any(|row| row.typical() != row.stats.median && row.typical().is_some());
        let mut key = format!(
            "Lines are {}; bands run from the minimum to the 99th percentile",
            if means_only {
                "medians, or means where there are none"
            } else {
                "medians"
            }
        );
        let ratios = self.ratios(comparisons);
        if ratios
            .iter()
            .flat_map(|panel| &panel.lines)
            .flat_map(|line| &line.points)
            .any(|point| point.spread.is_some())
        {
            key += ", and for ratios over the 95% interval";
        }
        panels.extend(ratios);
        self.chart(&quantity, &(key + "."), panels)
    }

    fn ratios(&self, comparisons: &[Comparison]) -> Vec<Panel> {
        let panel = |op: &String| {
            let lines = comparisons.iter().flat_map(|comparison| {
                let wanted = |cell: &Cell| cell.workload == self.workload && cell.op == *op;
                let pairs = comparison
                    .pairs
                    .iter()
                    .map(|pair| (&pair.cell, Some(pair.ratio()), pair.interval));
                let broken = comparison
                    .unpaired
                    .iter()
                    .filter(|cell| cell.broke())
                    .map(|cell| (&cell.cell, None, None));
                let side = self
                    .sides
                    .iter()
                    .position(|&side| std::ptr::eq(side, comparison.new))
                    .unwrap_or(0);
                self.lines(
                    side,
                    pairs
                        .chain(broken)
                        .filter(|(cell, ..)| wanted(cell))
                        .collect(),
                )
            });
            let title = format!("{op}, relative to {}", self.sides[0].name);
            self.panel(
                title,
                ("ratio (higher is slower)".into(), Unit::Ratio),
                lines.collect(),
            )
        };
        self.ops()
            .into_iter()
            .map(panel)
            .filter(|panel| !panel.lines.is_empty())
            .collect()
    }

    /// Each window's median against time, for the runs that have a timeline.
    fn timeline(&self) -> Option<Chart> {
        let clock = self.clock();
        let panel = |(slot, op): (usize, &str)| {
            let lines = self.sides.iter().enumerate().flat_map(|(index, side)| {
                Window::rounds(&side.run.timeline).filter_map(move |round| {
                    let cell = self
                        .rows(side)
                        .map(|row| &row.cell)
                        .find(|cell| round[0].is_of(cell))?;
                    let mut line = self.lines(index, vec![(cell, None, None)]).pop()?;
                    let point = |window: &Window| {
                        Some(Point {
                            x: window.elapsed_ns as f64,
                            y: Some(window.medians[slot]?),
                            spread: None,
                        })
                    };
                    line.points = round.iter().filter_map(point).collect();
                    if self.several_sizes {
                        line.name += &format!(", {}", units::size(cell.size));
                    }
                    Some(line)
                })
            });
            let y = (format!("{} per call", clock.quantity()), Unit::Cost(clock));
            Panel {
                title: op.into(),
                x: (
                    format!("{} elapsed", clock.quantity()),
                    Unit::Elapsed(clock),
                ),
                y,
                lines: lines.collect(),
            }
        };
        let panels = Window::OPS
            .into_iter()
            .enumerate()
            .map(panel)
            .filter(|panel| self.workload == "churn" && !panel.lines.is_empty());
        self.chart(
            "cost as the run goes on",
            "Each point is the median of one window.",
            panels.collect(),
        )
    }

    fn throughput(&self) -> Option<Chart> {
        if self.along == Along::Held || (self.along == Along::Size && !self.several_sizes) {
            return None;
        }
        let panels = self.panels((self.clock().rate_unit().into(), Unit::Number), |row| {
            (row.rate(), None)
        });
        self.chart("throughput", "Size divided by the median.", panels)
    }
}
