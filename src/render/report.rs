//! The report: one HTML file that needs nothing else, or its main chart alone.

use super::charts::Subject;
use super::{Document, comparison, tables};
use crate::analysis::advice::advise;
use crate::analysis::compare::{self, Comparison, Request};
use crate::analysis::{Side, differences};
use crate::error::{Error, Result};
use crate::results::distinct;

/// Runs that share a clock. Only those are drawn on one axis or compared.
struct Group<'a> {
    sides: Vec<&'a Side>,
    /// Each later side against the first.
    comparisons: Vec<Comparison<'a>>,
    refusals: Vec<Error>,
}

impl<'a> Group<'a> {
    fn all(sides: &'a [Side], request: &Request) -> Vec<Self> {
        let group = |clock| {
            let sides: Vec<_> = sides.iter().filter(|side| side.clock() == clock).collect();
            let (mut comparisons, mut refusals) = (Vec::new(), Vec::new());
            for new in &sides[1..] {
                compare::compare(sides[0], new, request).map_or_else(
                    |error| refusals.push(error),
                    |found| comparisons.push(found),
                );
            }
            Self {
                sides,
                comparisons,
                refusals,
            }
        };
        distinct(sides.iter().map(Side::clock))
            .into_iter()
            .map(group)
            .collect()
    }

    fn subjects(&self) -> Vec<Subject<'_>> {
        let workloads = distinct(
            self.sides
                .iter()
                .flat_map(|side| &side.run.rows)
                .map(|row| &row.cell.workload),
        );
        workloads
            .into_iter()
            .map(|workload| Subject::new(&self.sides, workload))
            .collect()
    }
}

pub fn svg(sides: &[Side], request: &Request) -> Result<String> {
    let [group] = &Group::all(sides, request)[..] else {
        return Err(
            Error::new("these runs have different clocks, which cannot share an axis").hint(
                "draw them apart, or write an .html report, which has a chart for each clock",
            ),
        );
    };
    let chart = group
        .subjects()
        .iter()
        .find_map(|subject| subject.charts(&group.comparisons).into_iter().next());
    chart
        .map(|chart| chart.svg())
        .ok_or_else(|| Error::new("there is nothing to draw: every cell is unsupported"))
}

pub fn html(sides: &[Side], request: &Request, projected: u64) -> String {
    let groups = Group::all(sides, request);
    let comparisons = || groups.iter().flat_map(|group| &group.comparisons);
    let mut document = Document::default();
    comparisons().for_each(|found| comparison::findings(found, &mut document));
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
        for subject in group.subjects() {
            subject
                .charts(&group.comparisons)
                .into_iter()
                .for_each(|chart| document.chart(chart));
        }
    }
    let environments: Vec<_> = sides.iter().map(|side| &side.run.environment).collect();
    if sides.len() > 1 {
        let names: Vec<_> = sides.iter().map(|side| side.name.as_str()).collect();
        comparison::environment(differences(&environments).as_deref(), &names, &mut document);
    }
    for side in sides {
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
            tables::describe(&side.run, inner)
        });
        document.fold(format!("Environment of {}", side.name), |inner| {
            inner.table(tables::environment(&side.run))
        });
    }
    let names: Vec<_> = sides.iter().map(|side| side.name.as_str()).collect();
    document.page(&format!("mrbench: {}", names.join(", ")))
}
