//! Horizontal bars, each with a label, coloured parts and a figure.

use super::{WIDTH, clipped, text};
use crate::render::escape::markup;

/// Neighbouring colours differ in lightness.
const FILLS: [&str; 15] = [
    "#BBCCEE", "#AA4499", "#6699CC", "#EE8866", "#EEDD88", "#225555", "#44BB99", "#663333",
    "#FFAABB", "#5544AA", "#DDDDDD", "#555555", "#999999", "#222255", "#000000",
];
const LEFT: f64 = 370.0;
const LONGEST: f64 = WIDTH - LEFT - 190.0;
const ROW: f64 = 20.0;

pub struct Bar {
    pub label: String,
    pub parts: Vec<Part>,
    /// The text at the end of the bar.
    pub figure: String,
}

pub struct Part {
    pub name: String,
    pub colour: usize,
    pub value: f64,
}

impl Part {
    fn block(&self, x: f64, y: f64, width: f64) -> String {
        format!(
            "<path d=\"M{x:.1} {:.1}h{width:.1}v14h-{width:.1}z\" fill=\"{}\"><title>{}</title></path>\n",
            y - 7.0,
            FILLS[self.colour % FILLS.len()],
            markup(&self.name)
        )
    }

    /// Its swatch for the legend.
    pub(super) fn sample(&self, x: f64, y: f64) -> String {
        self.block(x + 12.0, y, 16.0)
    }
}

/// The bars of one group share a scale. Returns the picture, which starts at `top`, and where it ends.
pub(super) fn draw(groups: &[Vec<Bar>], top: f64) -> (String, f64) {
    let (mut svg, mut y) = (String::new(), top);
    for group in groups {
        let lengths = group
            .iter()
            .map(|bar| bar.parts.iter().map(|part| part.value).sum());
        let scale = LONGEST / lengths.fold(f64::MIN_POSITIVE.sqrt(), f64::max);
        for bar in group {
            y += ROW;
            svg += &text(
                LEFT - 8.0,
                y + 4.0,
                "text-anchor=\"end\"",
                &clipped(&bar.label, 60),
            );
            let mut x = LEFT;
            for part in &bar.parts {
                svg += &part.block(x, y, part.value * scale);
                x += part.value * scale;
            }
            svg += &text(x + 6.0, y + 4.0, "", &bar.figure);
        }
        y += ROW / 2.0;
    }
    (svg, y + ROW / 2.0)
}
