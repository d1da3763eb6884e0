//! Flame graphs, drawn by inferno and fitted into a page that runs no script.

use super::escape::markup;
use crate::sys::console::printable;
use inferno::flamegraph::{self, Options, TextTruncateDirection};
use itertools::Itertools;

const WIDTH: usize = 1200;

/// As HTML. `lines` are folded stacks.
pub fn figure(
    title: &str,
    lines: &[String],
    unit: &str,
    notes: impl Iterator<Item = String>,
) -> Option<String> {
    Some(format!(
        "<figure class=\"flame\"><figcaption>{}</figcaption>\n<div class=\"scroll\">{}</div>\n<p>{}</p></figure>\n",
        markup(title),
        draw(lines, unit)?,
        notes.map(|note| markup(&note)).join("<br>")
    ))
}

/// The frames alone, without inferno's script, styles and controls.
fn draw(lines: &[String], unit: &str) -> Option<String> {
    let mut options = Options::default();
    options.image_width = Some(WIDTH);
    options.count_name = unit.into();
    options.deterministic = true;
    options.min_width = 0.1;
    options.no_javascript = true;
    options.text_truncate_direction = TextTruncateDirection::Right;
    let (lines, mut svg) = (
        lines.iter().map(|line| printable(line)).collect_vec(),
        Vec::new(),
    );
    flamegraph::from_lines(&mut options, lines.iter().map(String::as_str), &mut svg).ok()?;
    let svg = String::from_utf8(svg).ok()?;
    let (size, _) = svg.split_once("viewBox=\"0 0 ")?.1.split_once('"')?;
    let height: usize = size.split_once(' ')?.1.parse().ok()?;
    let (_, frames) = svg.split_once("<svg id=\"frames\"")?;
    // The margins held the title and the controls.
    let inner = height.saturating_sub(64);
    Some(format!(
        "<svg viewBox=\"0 32 {WIDTH} {inner}\" role=\"img\"><svg height=\"{height}\"{frames}"
    ))
}
