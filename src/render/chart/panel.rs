//! Drawing one panel: its axes, and its lines on them.

use super::axis::{Axis, Unit};
use super::line::{Line, Point};
use super::{clipped, text};
use itertools::Itertools;

pub const WIDTH: f64 = 480.0;
pub const HEIGHT: f64 = 300.0;
// The edges of the plot inside a panel.
pub const LEFT: f64 = 76.0;
pub const TOP: f64 = 26.0;
const RIGHT: f64 = 456.0;
const BOTTOM: f64 = 254.0;

/// What an axis shows.
#[derive(Clone, PartialEq)]
pub struct Quantity {
    name: String,
    pub unit: Unit,
    /// The names of the values 1, 2 and so on, if the axis shows things and not numbers.
    names: Vec<String>,
}

impl Quantity {
    pub fn new(name: &str, unit: Unit) -> Self {
        Self {
            name: name.into(),
            unit,
            names: Vec::new(),
        }
    }

    pub fn named(name: &str, names: Vec<String>) -> Self {
        Self {
            names,
            ..Self::new(name, Unit::Ordinal)
        }
    }
}

pub struct Panel {
    pub title: String,
    pub x: Quantity,
    pub y: Quantity,
    pub lines: Vec<Line>,
}

/// Where values go inside a panel.
pub struct Plot {
    pub x: Axis,
    pub y: Axis,
}

impl Plot {
    pub fn across(&self, x: f64) -> f64 {
        LEFT + self.x.place(x) * (RIGHT - LEFT)
    }

    pub fn down(&self, y: f64) -> f64 {
        BOTTOM - self.y.place(y).clamp(0.0, 1.0) * (BOTTOM - TOP)
    }

    pub fn at(&self, x: f64, y: f64) -> (f64, f64) {
        (self.across(x), self.down(y))
    }
}

impl Panel {
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.lines.iter().flat_map(|line| &line.points)
    }

    pub(super) fn heights(&self) -> impl Iterator<Item = f64> {
        let bands = self.points().filter_map(|point| point.band);
        self.points()
            .filter_map(|point| point.y)
            .chain(bands.flat_map(|band| [band.low, band.high]))
    }

    pub(super) fn draw(&self, y: Axis) -> String {
        const MIDDLE: &str = "text-anchor=\"middle\"";
        let plot = Plot {
            x: Axis::across(
                self.x.unit,
                &self.points().map(|point| point.x).collect_vec(),
            )
            .with_names(&self.x.names),
            y,
        };
        let mut svg = text(
            LEFT,
            TOP - 8.0,
            "font-weight=\"bold\"",
            &clipped(&self.title, 50),
        );
        for &tick in &plot.x.ticks {
            let at = plot.across(tick);
            svg += &format!("<path d=\"M{at:.1} {TOP}V{BOTTOM}\" stroke=\"#e6e6e6\"/>\n");
            svg += &text(at, BOTTOM + 16.0, MIDDLE, &clipped(&plot.x.label(tick), 20));
        }
        for &tick in &plot.y.ticks {
            let at = plot.down(tick);
            let colour = if self.y.unit == Unit::Ratio && tick == 1.0 {
                "#555"
            } else {
                "#e6e6e6"
            };
            svg += &format!("<path d=\"M{LEFT} {at:.1}H{RIGHT}\" stroke=\"{colour}\"/>\n");
            svg += &text(
                LEFT - 6.0,
                at + 4.0,
                "text-anchor=\"end\"",
                &plot.y.label(tick),
            );
        }
        svg += &format!(
            "<path d=\"M{LEFT} {TOP}V{BOTTOM}H{RIGHT}\" fill=\"none\" stroke=\"#777\"/>\n"
        );
        svg += &text(LEFT.midpoint(RIGHT), BOTTOM + 33.0, MIDDLE, &self.x.name);
        svg += &text(
            -TOP.midpoint(BOTTOM),
            14.0,
            &format!("{MIDDLE} transform=\"rotate(-90)\""),
            &self.y.name,
        );
        svg.extend(
            self.lines
                .iter()
                .enumerate()
                .map(|(order, line)| line.draw(&plot, order)),
        );
        svg
    }
}
