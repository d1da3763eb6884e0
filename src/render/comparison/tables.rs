//! A comparison in tables.

use super::sentences::{self, span};
use crate::analysis::compare::Comparison;
use crate::analysis::{Change, Difference, Interval, Pair};
use crate::model::units::three_digits;
use crate::model::{Clock, group_by};
use crate::render::document::Document;
use crate::render::pivot::pivot;
use crate::render::table::Table;

pub fn details(comparison: &Comparison, document: &mut Document) {
    document.heading("Ratios, NEW / BASE (the last two columns are for the range's largest size)");
    let header = [
        "cell",
        "sizes",
        "call",
        "ratio",
        "95% intervals",
        "BASE",
        "NEW",
    ];
    let ranges = sentences::ranges(comparison).map(|range| range_line(range, comparison.clock()));
    document.table(Table::new(&header, 3, ranges));
    let means = comparison.means.iter().map(|mean| {
        vec![
            mean.of.clone(),
            three_digits(mean.ratio),
            mean.cells.to_string(),
        ]
    });
    document.table(Table::new(
        &["mode and op", "geometric mean", "cells"],
        1,
        means,
    ));

    for (workload, pairs) in group_by(&comparison.pairs, |&pair| &pair.cell.workload) {
        document.heading(format!(
            "Every ratio of {workload} (▲ slower, ▽ cheaper, ? unsure)"
        ));
        document.table(pivot(
            pairs.into_iter().map(|pair| (&pair.cell, marked(pair))),
        ));
    }
    let one_sided =
        sentences::unpaired(comparison.unpaired.iter().filter(|cell| !cell.now_fails()));
    if !one_sided.is_empty() {
        document.heading("Cells that could not be compared");
        document.list(one_sided);
    }
}

fn range_line(range: &[Pair], clock: Clock) -> Vec<String> {
    let intervals: Option<Vec<_>> = range.iter().map(|pair| pair.interval).collect();
    let ends = intervals
        .into_iter()
        .flatten()
        .flat_map(|interval| [interval.low, interval.high]);
    let largest = &range[range.len() - 1];
    vec![
        largest.line.clone(),
        sentences::sizes(range),
        largest.change.name().into(),
        ratios(sentences::ratios(range)),
        Interval::around(ends).map_or("-".into(), ratios),
        clock.show(largest.base),
        clock.show(largest.new),
    ]
}

fn ratios(Interval { low, high }: Interval) -> String {
    span(low, high, three_digits)
}

fn marked(pair: &Pair) -> String {
    let mark = match pair.change {
        Change::Slower => "▲ ",
        Change::Cheaper => "▽ ",
        Change::Unsure => "? ",
        Change::None => "",
    };
    format!("{mark}{}", three_digits(pair.ratio()))
}

pub fn environment(differences: Option<&[Difference]>, names: &[&str], document: &mut Document) {
    document.heading("What else differed");
    match differences {
        None => document.list(["Unknown: a side has no environment.csv.".into()]),
        Some([]) => document.list(["Nothing that is recorded.".into()]),
        Some(differences) => {
            let header = [&["key"], names].concat();
            document.table(Table::new(
                &header,
                header.len(),
                differences.iter().map(difference_line),
            ));
        }
    }
}

fn difference_line(Difference { key, values }: &Difference) -> Vec<String> {
    let values = values.iter().map(|value| {
        if value.is_empty() {
            "-".into()
        } else {
            value.clone()
        }
    });
    [key.clone()].into_iter().chain(values).collect()
}
