//! Drawing a chart: panels of lines, two to a row, over one legend.

use super::axis::{Axis, Unit};
use super::document::markup;
use crate::results::distinct;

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
const PANEL: (f64, f64) = (480.0, 300.0);
/// Left, top, right and bottom of the plot inside a panel.
const PLOT: [f64; 4] = [76.0, 26.0, 462.0, 254.0];

/// The low and high edge of a band.
pub type Spread = Option<(f64, f64)>;

pub struct Point {
    pub x: f64,
    /// None for a failed cell, which is marked and breaks the line.
    pub y: Option<f64>,
    pub spread: Spread,
}

pub struct Line {
    pub name: String,
    pub colour: usize,
    pub dash: usize,
    pub points: Vec<Point>,
}

pub struct Panel {
    pub title: String,
    pub x: (String, Unit),
    pub y: (String, Unit),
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

    fn draw(&self, x: &Axis, y: &Axis, lane: usize) -> String {
        let [left, top, right, bottom] = PLOT;
        let across = |point: &Point| left + x.place(point.x) * (right - left);
        let at = |point: &Point, value: f64| {
            (
                across(point),
                bottom - y.place(value).clamp(0.0, 1.0) * (bottom - top),
            )
        };
        let path = |places: Vec<(f64, f64)>| {
            format!(
                "M{}",
                places
                    .iter()
                    .map(|(x, y)| format!("{x:.1} {y:.1}"))
                    .collect::<Vec<_>>()
                    .join("L")
            )
        };
        let colour = self.colour();
        let mut svg = String::new();
        for stretch in self
            .points
            .split(|point| point.y.is_none())
            .filter(|stretch| !stretch.is_empty())
        {
            let spreads = || {
                stretch
                    .iter()
                    .filter_map(|point| Some((point, point.spread?)))
            };
            let band: Vec<_> = spreads()
                .map(|(p, s)| at(p, s.0))
                .chain(spreads().rev().map(|(p, s)| at(p, s.1)))
                .collect();
            if !band.is_empty() {
                let width = if band.len() == 2 { 7 } else { 0 };
                svg += &format!(
                    "<path d=\"{}z\" fill=\"{colour}\" stroke=\"{colour}\" stroke-width=\"{width}\" opacity=\"0.15\"/>\n",
                    path(band)
                );
            }
            svg += &self.stroke(&path(
                stretch
                    .iter()
                    .filter_map(|point| Some(at(point, point.y?)))
                    .collect(),
            ));
        }
        for point in &self.points {
            let tip = format!(
                "{}, {}: {}",
                self.name,
                x.label(point.x),
                point.y.map_or("failed".into(), |value| y.label(value))
            );
            svg += &match point.y {
                Some(value) => self.marker(at(point, value), &tip),
                None => format!(
                    "<path d=\"M{:.1} {}{CROSS}\" stroke=\"{colour}\" stroke-width=\"1.8\"><title>{}</title></path>\n",
                    across(point),
                    top + 8.0 + 9.0 * (lane % 8) as f64,
                    markup(&tip)
                ),
            };
        }
        svg
    }
}

impl Panel {
    fn points(&self) -> impl Iterator<Item = &Point> {
        self.lines.iter().flat_map(|line| &line.points)
    }

    fn heights(&self) -> impl Iterator<Item = f64> {
        self.points().flat_map(|point| {
            point
                .y
                .into_iter()
                .chain(point.spread.into_iter().flat_map(|(low, high)| [low, high]))
        })
    }

    fn draw(&self, y: &Axis) -> String {
        let [left, top, right, bottom] = PLOT;
        let x = Axis::new(
            self.x.1,
            &self.points().map(|point| point.x).collect::<Vec<_>>(),
        );
        let middle = "text-anchor=\"middle\"";
        let mut svg = text(
            left,
            top - 8.0,
            "font-weight=\"bold\" font-size=\"13\"",
            &clipped(&self.title, 50),
        );
        for &tick in &x.ticks {
            let at = left + x.place(tick) * (right - left);
            svg += &format!("<path d=\"M{at:.1} {top}V{bottom}\" stroke=\"#e6e6e6\"/>\n");
            svg += &text(at, bottom + 16.0, middle, &x.label(tick));
        }
        for &tick in &y.ticks {
            let at = bottom - y.place(tick) * (bottom - top);
            let colour = if self.y.1 == Unit::Ratio && tick == 1.0 {
                "#555"
            } else {
                "#e6e6e6"
            };
            svg += &format!("<path d=\"M{left} {at:.1}H{right}\" stroke=\"{colour}\"/>\n");
            svg += &text(left - 6.0, at + 4.0, "text-anchor=\"end\"", &y.label(tick));
        }
        svg += &format!(
            "<path d=\"M{left} {top}V{bottom}H{right}\" fill=\"none\" stroke=\"#777\"/>\n"
        );
        svg += &text(left.midpoint(right), bottom + 33.0, middle, &self.x.0);
        svg += &text(
            -top.midpoint(bottom),
            20.0,
            &format!("{middle} transform=\"rotate(-90)\""),
            &self.y.0,
        );
        svg.extend(
            self.lines
                .iter()
                .enumerate()
                .map(|(lane, line)| line.draw(&x, y, lane)),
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
            for (panel, column) in row.iter().zip([0.0, PANEL.0]) {
                // Panels with one quantity share a scale, so that they can be compared by eye.
                let alike = self.panels.iter().filter(|other| other.y == panel.y);
                let axis = Axis::new(
                    panel.y.1,
                    &alike.flat_map(Panel::heights).collect::<Vec<_>>(),
                );
                body += &format!(
                    "<g transform=\"translate({column} {y})\">\n{}</g>\n",
                    panel.draw(&axis)
                );
            }
            y += PANEL.1;
        }
        let (legend, bottom) = self.legend(y + 10.0);
        format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {WIDTH} {bottom}\" width=\"{WIDTH}\" height=\"{bottom}\" role=\"img\" \
             font-family=\"Helvetica, Arial, sans-serif\" font-size=\"12\" fill=\"#222\">\n<title>{}</title>\n\
             <rect width=\"100%\" height=\"100%\" fill=\"#fff\"/>\n{body}{legend}</svg>\n",
            markup(&self.title)
        )
    }

    /// The legend, starting at height `y`, and the height at which it ends.
    fn legend(&self, mut y: f64) -> (String, f64) {
        let lines = || {
            self.panels
                .iter()
                .filter(|panel| panel.y.1 != Unit::Ratio)
                .flat_map(|panel| &panel.lines)
        };
        let (mut svg, mut x) = (String::new(), PLOT[0]);
        let mut add = |name: &str, sample: &dyn Fn(f64, f64) -> String| {
            let name = clipped(name, 100);
            let width = 56.0 + 6.6 * name.chars().count() as f64;
            if x + width > WIDTH && x > PLOT[0] {
                (x, y) = (PLOT[0], y + 18.0);
            }
            svg += &(sample(x, y) + &text(x + 34.0, y + 4.0, "", &name));
            x += width;
        };
        for name in distinct(lines().map(|line| &line.name)) {
            if let Some(line) = lines().find(|line| line.name == *name) {
                add(name, &|x, y| {
                    line.stroke(&format!("M{x} {y}h28")) + &line.marker((x + 14.0, y), name)
                });
            }
        }
        if self
            .panels
            .iter()
            .flat_map(Panel::points)
            .any(|point| point.y.is_none())
        {
            add("failed: no figure", &|x, y| {
                format!(
                    "<path d=\"M{} {y}{CROSS}\" stroke=\"#222\" stroke-width=\"1.8\"/>\n",
                    x + 14.0
                )
            });
        }
        (svg, y + 16.0)
    }
}
