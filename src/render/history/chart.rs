//! A history against time: a panel for each mode and op, and a colour for each band of sizes.

use super::{sizes, title};
use crate::analysis::caveat;
use crate::analysis::history::{Series, Trend};
use crate::model::group_by;
use crate::render::chart::{Chart, Line, Panel, Point, Quantity, Style, Unit};

pub fn chart(series: &Series) -> Chart {
    let lines = group_by(&series.trends, |trend| &trend.line).into_iter();
    let panels = lines.map(|(line, trends)| Panel {
        title: line.clone(),
        x: Quantity::new("time of the run (UTC)", Unit::Date),
        y: Quantity::new("ratio (higher is worse)", Unit::Ratio),
        lines: trends
            .into_iter()
            .flat_map(|trend| dots_and_levels(series, trend))
            .collect(),
    });
    let key = "A dot is a run, relative to the first runs. A line is the cost between two changes.";
    Chart {
        bars: Vec::new(),
        title: "cost against time".into(),
        subtitles: [
            Some(title(series)),
            caveat(series.newest()),
            Some(key.into()),
        ]
        .into_iter()
        .flatten()
        .collect(),
        panels: panels.collect(),
    }
}

fn dots_and_levels(series: &Series, trend: &Trend) -> [Line; 2] {
    let point = |place: usize, value: f64| Point {
        x: series.times[trend.runs[place]].as_second() as f64,
        y: Some(value.exp()),
        band: None,
    };
    let line = |style, points| Line {
        name: sizes(trend),
        colour: trend.band(),
        dash: 0,
        style,
        points,
    };
    let dots = trend
        .values
        .iter()
        .enumerate()
        .map(|(place, &value)| point(place, value));
    let levels = trend.levels.iter().flat_map(|level| {
        [level.places.start, level.places.end - 1].map(|place| point(place, level.value))
    });
    [
        line(Style::Dots, dots.collect()),
        line(Style::Stroke, levels.collect()),
    ]
}
