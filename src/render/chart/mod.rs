//! A chart: panels or bars over one legend, as an SVG file or as part of a page.

mod axis;
mod bars;
mod line;
mod panel;

pub use axis::Unit;
pub use bars::{Bar, Part};
pub use line::{GREY, Line, Point, Style};
pub use panel::{Panel, Quantity};

use super::escape::markup;
use axis::Axis;
use itertools::Itertools;
use line::CROSS;
use panel::LEFT;

/// The width of an SVG file, which has two panels in each row.
const WIDTH: f64 = 2.0 * panel::WIDTH;
const FAILED: &str = "failed: no figure";

pub struct Chart {
    pub title: String,
    pub subtitles: Vec<String>,
    pub panels: Vec<Panel>,
    /// The bars, in groups that share a scale.
    pub bars: Vec<Vec<Bar>>,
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

fn cross(x: f64, y: f64) -> String {
    format!(
        "<path d=\"M{} {y}{CROSS}\" stroke=\"#222\" stroke-width=\"1.8\"/>\n",
        x + 14.0
    )
}

impl Chart {
    /// Each panel is a picture of its own, so that a narrow screen can stack them.
    pub fn html(&self) -> String {
        let panels = self.panels.iter().map(|panel| {
            format!(
                "<svg viewBox=\"0 0 {} {}\" role=\"img\">\n{}</svg>\n",
                panel::WIDTH,
                panel::HEIGHT,
                self.draw(panel)
            )
        });
        let entries = self
            .named_lines()
            .map(|line| (line.sample(0.0, 7.0), line.name.as_str()));
        let parts = self
            .parts()
            .map(|part| (part.sample(0.0, 7.0), part.name.as_str()));
        let bars = (!self.bars.is_empty()).then(|| {
            let (svg, height) = bars::draw(&self.bars, 0.0);
            format!("<div class=\"bars scroll\"><svg viewBox=\"0 0 {WIDTH} {height}\" role=\"img\">\n{svg}</svg></div>\n")
        });
        let entries = entries
            .chain(parts)
            .chain(self.has_failures().then(|| (cross(0.0, 7.0), FAILED)));
        let mut legend = entries.map(|(sample, name)| {
            format!(
                "<span><svg viewBox=\"0 0 28 14\">{sample}</svg> {}</span>",
                markup(name)
            )
        });
        format!(
            "<figure><figcaption>{}</figcaption>\n<div class=\"legend\">{}</div>\n<div class=\"panels\">\n{}</div>\n<p>{}</p></figure>\n",
            markup(&self.title),
            legend.join("\n"),
            panels.chain(bars).collect::<String>(),
            self.subtitles.iter().map(|text| markup(text)).join("<br>")
        )
    }

    /// Panels with one quantity share a scale, so that they can be compared by eye.
    fn draw(&self, panel: &Panel) -> String {
        let alike = self.panels.iter().filter(|other| other.y == panel.y);
        panel.draw(Axis::up(
            panel.y.unit,
            &alike.flat_map(Panel::heights).collect_vec(),
        ))
    }

    fn named_lines(&self) -> impl Iterator<Item = &Line> {
        // Panels of ratios repeat the lines of the panels above them, so they add nothing to the legend.
        let is_of_ratios = self.panels.iter().all(|panel| panel.y.unit == Unit::Ratio);
        let panels = self
            .panels
            .iter()
            .filter(move |panel| is_of_ratios || panel.y.unit != Unit::Ratio);
        panels
            .flat_map(|panel| &panel.lines)
            .unique_by(|line| &line.name)
    }

    fn parts(&self) -> impl Iterator<Item = &Part> {
        let parts = self.bars.iter().flatten().flat_map(|bar| &bar.parts);
        parts
            .unique_by(|part| &part.name)
            .sorted_by_key(|part| part.colour)
    }

    fn has_failures(&self) -> bool {
        // A line of markers without figures has its own entry in the legend.
        let lines = self.panels.iter().flat_map(|panel| &panel.lines);
        let joined = lines.filter(|line| line.style != Style::Markers);
        joined
            .flat_map(|line| &line.points)
            .any(|point| point.y.is_none())
    }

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
            for (panel, column) in row.iter().zip([0.0, panel::WIDTH]) {
                body += &format!(
                    "<g transform=\"translate({column} {y})\">\n{}</g>\n",
                    self.draw(panel)
                );
            }
            y += panel::HEIGHT;
        }
        if !self.bars.is_empty() {
            let (svg, bottom) = bars::draw(&self.bars, y);
            body += &svg;
            y = bottom;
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
        for line in self.named_lines() {
            legend.add(&line.name, |x, y| line.sample(x, y));
        }
        for part in self.parts() {
            legend.add(&part.name, |x, y| part.sample(x, y));
        }
        if self.has_failures() {
            legend.add(FAILED, cross);
        }
        legend
    }
}

/// Lays entries out in rows, and remembers where the next one goes.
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
