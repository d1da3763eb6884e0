//! A comparison in tables.

use super::sentences;
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{
    BandRatio, CapacityPair, CellRatio, Change, Difference, Interval, Judged, Judgement,
};
use crate::model::{Clock, group_by, units};
use crate::render::document::Document;
use crate::render::phrases::{ratio, span};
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
            "NEW / BASE by range of sizes, with the {} at the largest size",
            sentences::main_figure(comparison)
        ));
        document.table(bands(judged, comparison.clock()));
    }
    for (workload, cells) in group_by(&judged.cells, |&it| &it.pair.cell.workload) {
        let key = match cells[0].judgement.change {
            Change::Control if sizes != Sizes::All => continue,
            Change::Control => "for reference; it does not affect the verdict",
            _ => key(comparison.clock()),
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
        pair.change(margin).name().into(),
        units::rough_size(pair.base.cell.size),
        units::rough_size(pair.new.cell.size),
        ratio(pair.ratio()),
    ]
}

/// Whether a small size adds nothing to the row for a whole page.
fn is_alike(small: &CellRatio, page: &CellRatio) -> bool {
    let (small, page) = (small.judgement.change, page.judgement.change);
    small == page || small.max(page) <= Change::Unsettled
}

fn bands(judged: &Judged, clock: Clock) -> Table {
    let header = [
        "what", "sizes", "finding", "ratio", "trimmed", "range", "BASE", "NEW",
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
        .all(|band| !band.judgement.main.is_repeated)
    {
        table.remove_column(5);
    }
    if judged
        .bands
        .iter()
        .all(|band| band.judgement.trimmed.is_none())
    {
        table.remove_column(4);
    }
    table
}

fn band_line(judged: &Judged, band: &BandRatio, clock: Clock) -> Vec<String> {
    let cells = judged.cells_of(band);
    let (summary, main) = (judged.summary_of(band), &band.judgement.main);
    let mut call = summary.change.words(clock).to_owned() + &other_statistic(summary);
    let sharing = cells
        .iter()
        .filter(|cell| cell.judgement.change == summary.change)
        .count();
    if summary.change != band.judgement.change && sharing < cells.len() {
        call += &format!(" at {sharing} of {}", cells.len());
    }
    let interval = |interval: Interval| span(interval, ratio);
    vec![
        cells[0].pair.line.clone(),
        sentences::sizes(cells),
        call,
        ratio(main.ratio),
        band.judgement.trimmed.map_or("-".into(), ratio),
        main.measured_range().map_or("-".into(), interval),
        clock.figure(main.base),
        clock.figure(main.new),
    ]
}

/// Names the statistic that has changed, if it is not the one that the tables show.
fn other_statistic(Judgement { main, deciding, .. }: &Judgement) -> String {
    if deciding.statistic == main.statistic {
        String::new()
    } else {
        format!(" ({})", deciding.statistic.name())
    }
}

pub fn key(clock: Clock) -> &'static str {
    match clock.is_time() {
        true => "▲ slower, ▽ faster, = no change, ? looks slower, no mark: within noise",
        false => "▲ more instructions, ▽ fewer, = no change, ? may be more",
    }
}

pub fn mark(change: Change) -> &'static str {
    match change {
        Change::Slower | Change::Smaller => "▲ ",
        Change::Faster | Change::Larger => "▽ ",
        Change::Unsure => "? ",
        Change::None => "= ",
        Change::Unsettled | Change::Control => "",
    }
}

fn marked(CellRatio { judgement, .. }: &CellRatio) -> String {
    let mark = mark(judgement.change);
    format!(
        "{mark}{}{}",
        ratio(judgement.deciding.ratio),
        other_statistic(judgement)
    )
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
