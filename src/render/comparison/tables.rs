//! A comparison in tables.

use super::sentences;
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{
    BandRatio, CapacityPair, CellRatio, Change, Difference, Interval, Judged, Judgement, Verdict,
};
use crate::model::{Clock, group_by, units};
use crate::render::document::Document;
use crate::render::phrases::{ratio, signed, span};
use crate::render::pivot::{Sizes, pivot_sizes};
use crate::render::table::Table;
use itertools::Itertools;

/// The one table of a screen. It has every band that does not pass, and for each other line the band with the highest ratio.
pub fn overview(comparison: &Comparison, document: &mut Document) {
    let judged = &comparison.judged;
    capacities(comparison, document);
    let shown = judged.lines().flat_map(|bands| {
        let ratio = |band: &BandRatio| band.judgement.main.ratio;
        let highest = bands.iter().max_by(|a, b| ratio(a).total_cmp(&ratio(b)));
        let open = bands
            .iter()
            .filter(|band| judged.verdict_of(band) != Verdict::NoRegression);
        let open = open.collect_vec();
        if open.is_empty() {
            Vec::from_iter(highest)
        } else {
            open
        }
    });
    if !judged.bands.is_empty() {
        document.heading(format!(
            "NEW / BASE at the worst sizes of each call ({})",
            sentences::main_figure(comparison)
        ));
        document.table(bands(judged, shown.collect(), comparison.clock()));
    }
}

fn capacities(comparison: &Comparison, document: &mut Document) {
    if !comparison.capacities.is_empty() {
        document.heading("The most that could be registered");
        let pairs = comparison.capacities.iter();
        let lines = pairs.map(|pair| capacity_line(pair, comparison.criteria.margin()));
        document.table(Table::new(
            &["search", "finding", "BASE", "NEW", "ratio"],
            2,
            lines,
        ));
    }
}

/// Every band and every size.
pub fn details(comparison: &Comparison, document: &mut Document) {
    let judged = &comparison.judged;
    capacities(comparison, document);
    if !judged.bands.is_empty() {
        document.heading(format!(
            "NEW / BASE by range of sizes, with the {} at the largest size",
            sentences::main_figure(comparison)
        ));
        document.table(bands(
            judged,
            judged.bands.iter().collect(),
            comparison.clock(),
        ));
    }
    for (workload, cells) in group_by(&judged.cells, |&it| &it.pair.cell.workload) {
        let key = match cells[0].judgement.change {
            Change::Control => "for reference; it does not affect the verdict",
            _ => key(comparison.clock()),
        };
        document.heading(format!("NEW / BASE of {workload}, size by size ({key})"));
        let entries = cells.into_iter().map(|it| (&it.pair.cell, it)).collect();
        document.table(pivot_sizes(
            entries,
            Sizes::All,
            |_, _| false,
            |it| marked(it),
        ));
    }
    document.list(sentences::uncompared(comparison));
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

fn bands(judged: &Judged, bands: Vec<&BandRatio>, clock: Clock) -> Table {
    let header = [
        "what", "sizes", "finding", "ratio", "range", "trimmed", "BASE", "NEW",
    ];
    let lines = bands.iter().map(|band| band_line(judged, band, clock));
    let mut table = Table {
        spare: vec![2],
        ..Table::new(&header, 3, lines)
    };
    if bands.iter().all(|band| band.judgement.trimmed.is_none()) {
        table.remove_column(5);
    } else {
        table.spare.push(1);
    }
    if bands
        .iter()
        .all(|band| band.judgement.main.measured_range().is_none())
    {
        table.remove_column(4);
    }
    table
}

fn band_line(judged: &Judged, band: &BandRatio, clock: Clock) -> Vec<String> {
    let cells = judged.cells_of(band);
    let (summary, main) = (judged.summary_of(band), &band.judgement.main);
    let mut call = summary.change.words(clock).to_owned() + &other_statistic(summary);
    let (statistic, largest) = (summary.deciding.statistic, &cells[cells.len() - 1].pair);
    if statistic.is_of_a_wait()
        && summary.change == Change::Slower
        && let Some([_, wait]) = largest.rise_in_work_and_wait(statistic)
    {
        call = format!("waits {}", signed(wait, units::duration));
    }
    let sharing = cells
        .iter()
        .filter(|cell| cell.judgement.change == summary.change)
        .count();
    if summary.change != band.judgement.change && sharing < cells.len() {
        call += &format!(" at {sharing} of {}", cells.len());
    }
    if is_under_the_threshold(summary, clock) {
        call = "under the threshold".into();
    }
    if summary.change < Change::Unsure && judged.verdict_of(band) != Verdict::NoRegression {
        call = "cannot pass".into();
    }
    let interval = |interval: Interval| span(interval, ratio);
    vec![
        cells[0].pair.line.clone(),
        sentences::sizes(cells),
        call,
        ratio(main.ratio),
        main.measured_range().map_or("-".into(), interval),
        band.judgement.trimmed.map_or("-".into(), ratio),
        clock.figure(main.base),
        clock.figure(main.new),
    ]
}

/// A count is exact, so one that has moved at all is not called unchanged.
pub fn is_under_the_threshold(judgement: &Judgement, clock: Clock) -> bool {
    judgement.change == Change::None && !clock.is_time() && judgement.main.ratio != 1.0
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
        false => "▲ more instructions, ▽ fewer, = under the threshold, ? may be more",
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
