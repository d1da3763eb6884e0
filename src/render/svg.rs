//! Drawing a chart: panels of lines, two to a row, over one legend.

use super::axis::{Axis, Unit};
use super::escape::markup;
use crate::analysis::Interval;
use itertools::Itertools;

/// Okabe and Ito's palette, which people with any common colour blindness can tell apart.
const COLOURS: [&str; 8] = [
    "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999",
];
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
/// Shapes go with colours, so that a print in grey still tells them apart.
const SHAPES: [&str; 4] = [
    "m-2.6 0a2.6 2.6 0 1 0 5.2 0a2.6 2.6 0 1 0-5.2 0",
    "m-2.4-2.4h4.8v4.8h-4.8z",
    "m0-3.2l3 5.4h-6z",
    "m0-3.2l3.2 3.2l-3.2 3.2l-3.2-3.2z",
];
const CROSS: &str = "m-3.5-3.5l7 7m0-7l-7 7";

const WIDTH: f64 = 960.0;
const PANEL_WIDTH: f64 = 480.0;
const PANEL_HEIGHT: f64 = 300.0;
// The edges of the plot inside a panel.
const LEFT: f64 = 76.0;
const TOP: f64 = 26.0;
const RIGHT: f64 = 462.0;
const BOTTOM: f64 = 254.0;

/// What an axis shows.
#[derive(Clone, PartialEq)]
pub struct Quantity {
    name: String,
    unit: Unit,
}

impl Quantity {
    pub fn new(name: &str, unit: Unit) -> Self {
        Self {
            name: name.into(),
            unit,
        }
    }
}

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
    /// Markers that show their values, joined.
    Marked,
    /// Faint, for a cloud of many.
    Dots,
    Stroke,
}

pub struct Panel {
    pub title: String,
    pub x: Quantity,
    pub y: Quantity,
    pub lines: Vec<Line>,
}

pub struct Chart {
    pub title: String,
    pub subtitles: Vec<String>,
    pub panels: Vec<Panel>,
}

fn text(x: f64, y: f64, attributes: &str, content: &str) -> String {
    format!(
        "<text x=\"{x:.1}\" y=\"{y:.1}\" {attributes}>{}</text>\n",
        markup(content)
    )
}

fn clipped(content: &str, most: usize) -> String {
    if content.chars().count() > most {
        format!("{content:.0$}…", most - 1)
    } else {
        content.into()
    }
}

impl Line {
    fn colour(&self) -> &'static str {
        COLOURS[self.colour % COLOURS.len()]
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

    fn dots(&self, plot: &Plot) -> String {
        let places = self
            .points
            .iter()
            .filter_map(|point| Some(plot.at(point.x, point.y?)));
        format!(
            "<path d=\"{}\" stroke=\"{}\" stroke-width=\"3.5\" stroke-linecap=\"round\" opacity=\"0.45\"/>\n",
            places.map(|(x, y)| format!("M{x:.1} {y:.1}h0")).join(""),
            self.colour()
        )
    }

    /// `order` is its place among the panel's lines, which keeps their crosses apart.
    fn draw(&self, plot: &Plot, order: usize) -> String {
        if self.style == Style::Dots {
            return self.dots(plot);
        }
        let mut svg = String::new();
        for stretch in self
            .points
            .split(|point| point.y.is_none())
            .filter(|stretch| !stretch.is_empty())
        {
            svg += &self.band(plot, stretch);
            svg += &self.stroke(&path(
                stretch
                    .iter()
                    .filter_map(|point| Some(plot.at(point.x, point.y?))),
            ));
        }
        for point in self.points.iter().filter(|_| self.style == Style::Marked) {
            let value = point.y.map_or("failed".into(), |value| plot.y.label(value));
            let tip = format!("{}, {}: {value}", self.name, plot.x.label(point.x));
            svg += &match point.y {
                Some(value) => self.marker(plot.at(point.x, value), &tip),
                None => format!(
                    "<path d=\"M{:.1} {}{CROSS}\" stroke=\"{}\" stroke-width=\"1.8\"><title>{}</title></path>\n",
                    plot.across(point.x),
                    TOP + 8.0 + 9.0 * (order % 8) as f64,
                    self.colour(),
                    markup(&tip)
                ),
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

/// Where values go inside a panel.
struct Plot {
    x: Axis,
    y: Axis,
}

impl Plot {
    fn across(&self, x: f64) -> f64 {
        LEFT + self.x.place(x) * (RIGHT - LEFT)
    }

    fn down(&self, y: f64) -> f64 {
        BOTTOM - self.y.place(y).clamp(0.0, 1.0) * (BOTTOM - TOP)
    }

    fn at(&self, x: f64, y: f64) -> (f64, f64) {
        (self.across(x), self.down(y))
    }
}

impl Panel {
    pub fn points(&self) -> impl Iterator<Item = &Point> {
        self.lines.iter().flat_map(|line| &line.points)
    }

    fn heights(&self) -> impl Iterator<Item = f64> {
        let bands = self.points().filter_map(|point| point.band);
        self.points()
            .filter_map(|point| point.y)
            .chain(bands.flat_map(|band| [band.low, band.high]))
    }

    fn draw(&self, y: Axis) -> String {
        const MIDDLE: &str = "text-anchor=\"middle\"";
        let plot = Plot {
            x: Axis::new(
                self.x.unit,
                &self.points().map(|point| point.x).collect_vec(),
            ),
            y,
        };
        let mut svg = text(
            LEFT,
            TOP - 8.0,
            "font-weight=\"bold\" font-size=\"13\"",
            &clipped(&self.title, 50),
        );
        for &tick in &plot.x.ticks {
            let at = plot.across(tick);
            svg += &format!("<path d=\"M{at:.1} {TOP}V{BOTTOM}\" stroke=\"#e6e6e6\"/>\n");
            svg += &text(at, BOTTOM + 16.0, MIDDLE, &plot.x.label(tick));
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
            20.0,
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

impl Chart {
    pub fn svg(&self) -> String {
        let mut body = text(
            16.0,
            26.0,
            "font-size=\"16\" font-weight=\"bold\"",
            &clipped(&self.title, 100),
        );
        let mut y = 30.0;
        for subtitle in &self.subtitles {
            y += 16.0;
            body += &text(16.0, y, "fill=\"#555\"", &clipped(subtitle, 150));
        }
        y += 8.0;
        for row in self.panels.chunks(2) {
            for (panel, column) in row.iter().zip([0.0, PANEL_WIDTH]) {
                // Panels with one quantity share a scale, so that they can be compared by eye.
                let alike = self.panels.iter().filter(|other| other.y == panel.y);
                let axis = Axis::new(
                    panel.y.unit,
                    &alike.flat_map(Panel::heights).collect::<Vec<_>>(),
                );
                body += &format!(
                    "<g transform=\"translate({column} {y})\">\n{}</g>\n",
                    panel.draw(axis)
                );
            }
            y += PANEL_HEIGHT;
        }
        let legend = self.legend(y + 10.0);
        let (legend, bottom) = (legend.svg, legend.y + 16.0);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {bottom}\" width=\"{WIDTH}\" height=\"{bottom}\" role=\"img\" \
             font-family=\"Helvetica, Arial, sans-serif\" font-size=\"12\" fill=\"#222\">\n<title>{}</title>\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}{legend}</svg>\n",
            markup(&self.title)
        )
    }

    fn legend(&self, y: f64) -> Legend {
        let mut legend = Legend {
            svg: String::new(),
            x: LEFT,
            y,
        };
        // Ratios under other panels have the same lines as those.
        let is_of_ratios = self.panels.iter().all(|panel| panel.y.unit == Unit::Ratio);
        let panels = self
            .panels
            .iter()
            .filter(|panel| is_of_ratios || panel.y.unit != Unit::Ratio);
        for line in panels
            .flat_map(|panel| &panel.lines)
            .unique_by(|line| &line.name)
        {
            legend.add(&line.name, |x, y| {
                let marker =
                    (line.style == Style::Marked).then(|| line.marker((x + 14.0, y), &line.name));
                line.stroke(&format!("M{x} {y}h28")) + &marker.unwrap_or_default()
            });
        }
        if self
            .panels
            .iter()
            .flat_map(Panel::points)
            .any(|point| point.y.is_none())
        {
            legend.add("failed: no figure", |x, y| {
                format!(
                    "<path d=\"M{} {y}{CROSS}\" stroke=\"#222\" stroke-width=\"1.8\"/>\n",
                    x + 14.0
                )
            });
        }
        legend
    }
}

/// Entries in rows, with the place of the next.
struct Legend {
    svg: String,
    x: f64,
    y: f64,
}

impl Legend {
    fn add(&mut self, name: &str, sample: impl Fn(f64, f64) -> String) {
        let name = clipped(name, 100);
        let width = 56.0 + 6.6 * name.chars().count() as f64;
        if self.x + width > WIDTH && self.x > LEFT {
            (self.x, self.y) = (LEFT, self.y + 18.0);
        }
        self.svg += &(sample(self.x, self.y) + &text(self.x + 34.0, self.y + 4.0, "", &name));
        self.x += width;
    }
}
