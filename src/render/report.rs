//! The report: one HTML file that needs nothing else, or its main chart alone.

use super::charts::Charts;
use super::document::Document;
use super::svg::Chart;
use super::{comparison, runs};
use crate::analysis::advice::advise;
use crate::analysis::compare::{self, Comparison};
use crate::analysis::{Criteria, PooledRuns, differences};
use crate::model::{Error, Result, group_by};
use itertools::Itertools;

/// Runs that share a clock. Only those are drawn on one axis or compared.
struct Group<'a> {
    sides: Vec<&'a PooledRuns>,
    /// Each later side against the first.
    comparisons: Vec<Comparison<'a>>,
    refusals: Vec<Error>,
}

impl<'a> Group<'a> {
    fn all(sides: &'a [PooledRuns], criteria: &Criteria) -> Vec<Self> {
        let groups = group_by(sides, |side| side.clock())
            .into_values()
            .map(|sides| {
                let (comparisons, refusals) = sides[1..]
                    .iter()
                    .map(|new| compare::compare(sides[0], new, criteria))
                    .partition_result();
                Self {
                    sides,
                    comparisons,
                    refusals,
                }
            });
        groups.collect()
    }

    /// Workload by workload; the main chart first.
    fn charts(&self) -> impl Iterator<Item = Chart> {
        let rows = self.sides.iter().flat_map(|side| &side.run.rows);
        let workloads = rows.map(|row| &row.cell.workload).unique();
        workloads.flat_map(|workload| Charts::new(&self.sides, workload).draw(&self.comparisons))
    }
}

pub fn svg(sides: &[PooledRuns], criteria: &Criteria) -> Result<String> {
    let [group] = &Group::all(sides, criteria)[..] else {
        return Err(
            Error::new("these runs have different clocks, which cannot share an axis").hint(
                "draw them apart, or write an .html report, which has a chart for each clock",
            ),
        );
    };
    group
        .charts()
        .next()
        .map(|chart| chart.svg())
        .ok_or_else(|| Error::new("there is nothing to draw: every cell is unsupported"))
}

pub fn html(sides: &[PooledRuns], criteria: &Criteria, projected: u64) -> String {
    let groups = Group::all(sides, criteria);
    let comparisons = || groups.iter().flat_map(|group| &group.comparisons);
    let mut document = Document::default();
    comparisons().for_each(|found| comparison::headline(found, &mut document));
    if groups.len() > 1 {
        document.paragraph("Runs with different clocks are drawn apart, and are not compared.");
    }
    for group in &groups {
        document.list(
            group
                .refusals
                .iter()
                .map(|error| format!("No verdict: {}", error.one_line())),
        );
        group.charts().for_each(|chart| document.chart(chart));
    }
    let environments: Vec<_> = sides.iter().map(|side| &side.run.environment).collect();
    if sides.len() > 1 {
        let names: Vec<_> = sides.iter().map(|side| side.name.as_str()).collect();
        comparison::environment(differences(&environments).as_deref(), &names, &mut document);
    }
    for side in sides {
        document.list(
            side.warning()
                .map(|warning| format!("No advice: {warning}.")),
        );
        advise(side, projected)
            .iter()
            .for_each(|found| super::advice(side, found, &mut document));
    }
    for found in comparisons() {
        document.fold(
            format!(
                "Ratios of {} (NEW) to {} (BASE)",
                found.new.name, found.base.name
            ),
            |inner| comparison::details(found, inner),
        );
    }
    for side in sides {
        document.fold(format!("Figures of {}", side.name), |inner| {
            runs::describe(&side.run, inner)
        });
        document.fold(format!("Environment of {}", side.name), |inner| {
            inner.table(runs::environment(&side.run))
        });
    }
    let names: Vec<_> = sides.iter().map(|side| side.name.as_str()).collect();
    document.page(&format!("mrbench: {}", names.join(", ")))
}
