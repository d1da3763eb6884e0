//! Drawing one line or cloud of dots.

use super::panel::{Plot, TOP};
use crate::analysis::Interval;
use crate::render::escape::markup;
use itertools::Itertools;

/// Okabe and Ito's palette, which people with any common colour blindness can tell apart, and then
/// some of Tol's: one for each listed mode, and one more. The last is for what is drawn only for reference.
const COLOURS: [&str; 18] = [
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#332288",
    "#999933", "#882255", "#44AA99", "#CC6677", "#117733", "#AA4499", "#661100", "#6699CC",
    "#DDCC77", "#888888",
];
pub const GREY: usize = COLOURS.len() - 1;

const DASHES: [&str; 8] = [
    "none",
    "6 3",
    "2 3",
    "8 3 2 3",
    "12 4",
    "1 5",
    "8 2 2 2 2 2",
    "4 7",
];
/// Each colour has its own marker, so that lines can be told apart when printed in grey.
const SHAPES: [&str; 4] = [
    "m-2.6 0a2.6 2.6 0 1 0 5.2 0a2.6 2.6 0 1 0-5.2 0",
    "m-2.4-2.4h4.8v4.8h-4.8z",
    "m0-3.2l3 5.4h-6z",
    "m0-3.2l3.2 3.2l-3.2 3.2l-3.2-3.2z",
];
pub const CROSS: &str = "m-3.5-3.5l7 7m0-7l-7 7";

pub struct Point {
    pub x: f64,
    /// None for a failed cell, which is marked and breaks the line.
    pub y: Option<f64>,
    pub band: Option<Interval>,
}

pub struct Line {
    pub name: String,
    pub colour: usize,
    pub dash: usize,
    pub style: Style,
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// Joined markers, each with its value as a tooltip.
    Marked,
    /// Like `Marked`, but not joined.
    Markers,
    /// Faint dots, for a cloud of many points.
    Dots,
    Stroke,
}

impl Line {
    fn colour(&self) -> &'static str {
        COLOURS[self.colour % COLOURS.len()]
    }

    /// Its sample for the legend, 28 units wide, starting at `x`.
    pub(super) fn sample(&self, x: f64, y: f64) -> String {
        let stroke = self.stroke(&format!("M{x} {y}h28"));
        match self.style {
            Style::Marked => stroke + &self.marker((x + 14.0, y), &self.name),
            Style::Markers if self.points.iter().all(|point| point.y.is_none()) => {
                self.cross((x + 14.0, y), &self.name)
            }
            Style::Markers => self.marker((x + 14.0, y), &self.name),
            Style::Dots | Style::Stroke => stroke,
        }
    }

    fn stroke(&self, path: &str) -> String {
        let (colour, dash) = (self.colour(), DASHES[self.dash % DASHES.len()]);
        format!(
            "<path d=\"{path}\" fill=\"none\" stroke=\"{colour}\" stroke-width=\"1.6\" stroke-dasharray=\"{dash}\"/>\n"
        )
    }

    fn marker(&self, (x, y): (f64, f64), tip: &str) -> String {
        let (colour, shape) = (self.colour(), SHAPES[self.colour % SHAPES.len()]);
        let fill = if self.dash == 0 { colour } else { "#fff" };
        format!(
            "<path d=\"M{x:.1} {y:.1}{shape}\" fill=\"{fill}\" stroke=\"{colour}\"><title>{}</title></path>\n",
            markup(tip)
        )
    }

    fn cross(&self, (x, y): (f64, f64), tip: &str) -> String {
        format!(
            "<path d=\"M{x:.1} {y}{CROSS}\" stroke=\"{}\" stroke-width=\"1.8\"><title>{}</title></path>\n",
            self.colour(),
            markup(tip)
        )
    }

    fn dots(&self, plot: &Plot) -> String {
        let places = self
            .points
            .iter()
            .filter_map(|point| Some(plot.at(point.x, point.y?)));
        format!(
            "<path d=\"{}\" stroke=\"{}\" stroke-width=\"3.5\" stroke-linecap=\"round\" opacity=\"0.6\"/>\n",
            places.map(|(x, y)| format!("M{x:.1} {y:.1}h0")).join(""),
            self.colour()
        )
    }

    /// `order` is the line's index in the panel. It keeps the crosses of several lines' failures apart.
    pub(super) fn draw(&self, plot: &Plot, order: usize) -> String {
        if self.style == Style::Dots {
            return self.dots(plot);
        }
        let mut svg = String::new();
        for stretch in self
            .points
            .split(|point| point.y.is_none())
            .filter(|stretch| !stretch.is_empty() && self.style != Style::Markers)
        {
            svg += &self.band(plot, stretch);
            svg += &self.stroke(&path(
                stretch
                    .iter()
                    .filter_map(|point| Some(plot.at(point.x, point.y?))),
            ));
        }
        for point in self.points.iter().filter(|_| self.style != Style::Stroke) {
            let value = point
                .y
                .map_or("no figure".into(), |value| plot.y.label(value));
            let tip = format!("{}, {}: {value}", self.name, plot.x.label(point.x));
            svg += &match point.y {
                Some(value) => self.marker(plot.at(point.x, value), &tip),
                None => {
                    let y = TOP + 8.0 + 9.0 * (order % 8) as f64;
                    self.cross((plot.across(point.x), y), &tip)
                }
            };
        }
        svg
    }

    fn band(&self, plot: &Plot, stretch: &[Point]) -> String {
        let bands = stretch
            .iter()
            .filter_map(|point| Some((point.x, point.band?)));
        let lower = bands.clone().map(|(x, band)| plot.at(x, band.low));
        let outline = lower
            .chain(bands.rev().map(|(x, band)| plot.at(x, band.high)))
            .collect_vec();
        if outline.is_empty() {
            return String::new();
        }
        // A single point's band has no area, so it is drawn as a bar.
        let (width, colour) = (if outline.len() == 2 { 7 } else { 0 }, self.colour());
        format!(
            "<path d=\"{}z\" fill=\"{colour}\" stroke=\"{colour}\" stroke-width=\"{width}\" opacity=\"0.15\"/>\n",
            path(outline)
        )
    }
}

fn path(places: impl IntoIterator<Item = (f64, f64)>) -> String {
    format!(
        "M{}",
        places
            .into_iter()
            .map(|(x, y)| format!("{x:.1} {y:.1}"))
            .join("L")
    )
}
