//! A comparison in tables.

use super::sentences;
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{BandRatio, CapacityPair, CellRatio, Change, Difference, Interval, Judged};
use crate::model::{Clock, group_by, units};
use crate::render::document::Document;
use crate::render::phrases::{percent, ratio, span};
use crate::render::pivot::{Sizes, pivot_sizes};
use crate::render::table::Table;

pub fn details(comparison: &Comparison, sizes: Sizes, document: &mut Document) {
    let Comparison {
        judged,
        capacities,
        criteria,
        ..
    } = comparison;
    if !capacities.is_empty() {
        document.heading("The most that could be registered");
        let lines = capacities
            .iter()
            .map(|pair| capacity_line(pair, criteria.margin()));
        document.table(Table::new(
            &["search", "finding", "BASE", "NEW", "ratio"],
            2,
            lines,
        ));
    }
    if !judged.bands.is_empty() {
        document.heading(format!(
            "NEW / BASE by range of sizes, with the {} at the range's largest size",
            comparison.clock().quantity()
        ));
        document.table(bands(judged, comparison.clock()));
    }
    for (workload, cells) in group_by(&judged.cells, |&it| &it.pair.cell.workload) {
        let key = match cells[0].change {
            Change::Control if sizes != Sizes::All => continue,
            Change::Control => "for reference; it does not affect the verdict",
            _ => "▲ slower, ▽ cheaper, = no change, ? looks slower, no mark: unclear",
        };
        document.heading(format!("NEW / BASE of {workload}, size by size ({key})"));
        let entries = cells.into_iter().map(|it| (&it.pair.cell, it)).collect();
        document.table(pivot_sizes(
            entries,
            sizes,
            |a, b| is_alike(a, b),
            |it| marked(it),
        ));
    }
    let others = comparison
        .unpaired
        .iter()
        .filter(|cell| !cell.now_fails() && !cell.is_lost());
    let others = sentences::unpaired(others);
    if !others.is_empty() {
        document.heading("What could not be compared");
        document.list(others);
    }
}

fn capacity_line(pair: &CapacityPair, margin: f64) -> Vec<String> {
    vec![
        pair.line.clone(),
        pair.change(margin).words().into(),
        units::rough_size(pair.base.cell.size),
        units::rough_size(pair.new.cell.size),
        ratio(pair.ratio()),
    ]
}

/// A small size is news only if it has a change that a whole page lacks.
fn is_alike(small: &CellRatio, page: &CellRatio) -> bool {
    small.change == page.change || small.change.max(page.change) <= Change::Unsettled
}

fn bands(judged: &Judged, clock: Clock) -> Table {
    let header = [
        "what",
        "sizes",
        "finding",
        "ratio",
        "95% interval",
        "BASE",
        "NEW",
        "would catch",
    ];
    let lines = judged
        .bands
        .iter()
        .map(|band| band_line(judged, band, clock));
    let mut table = Table {
        spare: vec![1, 2],
        ..Table::new(&header, 3, lines)
    };
    if judged
        .bands
        .iter()
        .all(|band| band.estimate.interval.is_none())
    {
        table.remove_column(4);
    }
    table
}

fn band_line(judged: &Judged, band: &BandRatio, clock: Clock) -> Vec<String> {
    let cells = judged.cells_of(band);
    let largest = &cells[cells.len() - 1].pair;
    let change = judged.summary_of(band);
    let mut call = change.words().to_owned();
    let sharing = cells.iter().filter(|cell| cell.change == change).count();
    if change != band.change && sharing < cells.len() {
        call += &format!(" at {sharing} of {}", cells.len());
    }
    let interval = |interval: Interval| span(interval, ratio);
    vec![
        largest.line.clone(),
        sentences::sizes(cells),
        call,
        ratio(band.estimate.ratio),
        band.estimate.interval.map_or("-".into(), interval),
        clock.figure(largest.base),
        clock.figure(largest.new),
        band.caught
            .map_or("-".into(), |factor| percent(factor - 1.0) + "%"),
    ]
}

fn marked(cell: &CellRatio) -> String {
    let mark = match cell.change {
        Change::Slower | Change::Smaller => "▲ ",
        Change::Cheaper | Change::Larger => "▽ ",
        Change::Unsure => "? ",
        Change::None => "= ",
        Change::Unsettled | Change::Control => "",
    };
    format!("{mark}{}", ratio(cell.estimate.ratio))
}

pub fn environment(differences: Option<&[Difference]>, names: &[&str], document: &mut Document) {
    document.heading("What else differed");
    match differences {
        None => document.list(["Unknown: one of them has no environment.csv.".into()]),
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
