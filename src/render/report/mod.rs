//! The report: one HTML file that needs nothing else, or its main chart alone.

pub mod cluster;
mod costs;
mod palette;
mod recipes;
pub mod rows;
mod sizes;
mod spread;
mod stages;

pub use sizes::SizeTables;

use super::chart::Chart;
use super::document::Document;
use super::explanation::Reader;
use super::pivot::Sizes;
use super::sources::sources;
use super::{Explanation, comparison, runs};
use crate::analysis::cost::advice::advise;
use crate::analysis::cost::startup::Ranking;
use crate::analysis::gate::compare::{self, Comparison};
use crate::analysis::{Criteria, PooledRuns, Verdict, differences};
use crate::model::{Error, Result, group_by};
use crate::workload::{self, Role};
use costs::Costs;
use itertools::Itertools;
use palette::Palette;

/// This many changes are shown under a verdict. The rest come later, so that the chart stays in view.
const LEADING_CHANGES: usize = 2;
const TOP_FUNCTIONS: usize = 12;

pub struct Options {
    pub criteria: Criteria,
    /// The buffer that the advice is for. None stands for the largest that was measured.
    pub projected: Option<u64>,
    /// The sizes whose single calls are drawn; empty for the usual ones.
    pub spread: Vec<u64>,
}

/// Runs that share a clock. Only those are drawn on one axis or compared.
struct Group<'a> {
    sides: Vec<&'a PooledRuns>,
    /// Each later side against the first.
    comparisons: Vec<Comparison<'a>>,
    refusals: Vec<Error>,
}

impl<'a> Group<'a> {
    fn all(sides: &'a [PooledRuns], criteria: Option<&Criteria>) -> Vec<Self> {
        let groups = group_by(sides, |side| side.clock())
            .into_values()
            .map(|sides| {
                let (comparisons, refusals) = sides[1..]
                    .iter()
                    .filter_map(|new| Some(compare::compare(sides[0], new, criteria?)))
                    .partition_result();
                Self {
                    sides,
                    comparisons,
                    refusals,
                }
            });
        groups.collect()
    }

    /// The workloads to draw. Copies go in the sweep's chart, if there is one, and recipes have a chart of their own.
    fn workloads(&self) -> Vec<&'a str> {
        let rows = self.sides.iter().flat_map(|side| &side.run.rows);
        let mut names = rows
            .map(|row| row.cell.workload.as_str())
            .unique()
            .collect_vec();
        if names
            .iter()
            .any(|name| workload::declared(name).role == Role::Core)
        {
            names.retain(|name| workload::declared(name).role != Role::Control);
        }
        if self.comparisons.is_empty() {
            names.retain(|name| workload::declared(name).recipe().is_none());
        }
        names
    }

    /// Workload by workload; the main chart first.
    fn charts(&self, palette: &Palette) -> Vec<Chart> {
        let costs = self.workloads().into_iter();
        let costs =
            costs.flat_map(|name| Costs::new(&self.sides, palette, name).draw(&self.comparisons));
        let mut charts = costs.collect_vec();
        let bars = self.sides.iter().filter_map(|side| recipes::chart(side));
        let bars = bars.chain(stages::chart(&self.sides, palette));
        // Beside a verdict, the chart that shows the ratios comes first.
        let place = if self.comparisons.is_empty() {
            0
        } else {
            charts.len()
        };
        charts.splice(place..place, bars);
        charts
    }

    /// Charts of single calls. Counts hardly vary, so those are drawn only on request.
    fn spreads(&self, palette: &Palette, sizes: &[u64]) -> Vec<Chart> {
        let main = self.workloads().into_iter().next();
        let main = main.filter(|_| self.sides[0].clock().is_time() || !sizes.is_empty());
        main.map_or(Vec::new(), |name| {
            spread::charts(&self.sides, palette, name, sizes)
        })
    }

    /// Each later side against the first or, if they cannot be compared, by itself.
    fn explanations(&self) -> Vec<Explanation<'a>> {
        let differences = self.sides[1..]
            .iter()
            .filter_map(|new| Explanation::between(self.sides[0], new).ok());
        let alone = self
            .sides
            .iter()
            .filter_map(|side| Explanation::of(side).ok());
        differences.chain(alone).collect()
    }
}

/// With `criteria`, later runs are also drawn relative to the first.
pub fn svg(sides: &[PooledRuns], criteria: Option<&Criteria>) -> Result<String> {
    let [group] = &Group::all(sides, criteria)[..] else {
        return Err(
            Error::new("these runs have different clocks, which cannot share an axis").hint(
                "draw them apart, or write an .html report, which has a chart for each clock",
            ),
        );
    };
    let main = group.charts(&Palette::new(sides)).into_iter().next();
    let main = main.ok_or_else(|| {
        Error::new("there is nothing to draw: the device supports none of these modes")
    })?;
    Ok(main.svg())
}

pub fn html(sides: &[PooledRuns], options: &Options) -> String {
    let (groups, palette) = (
        Group::all(sides, Some(&options.criteria)),
        Palette::new(sides),
    );
    let comparisons = groups
        .iter()
        .flat_map(|group| &group.comparisons)
        .collect_vec();
    let explanations = groups.iter().flat_map(Group::explanations).collect_vec();
    let mut charts = groups.iter().flat_map(|group| group.charts(&palette));

    let mut document = Document::default();
    document.section("lead", |lead| {
        lead.section("answer", |answer| match &comparisons[..] {
            [] => {
                findings(sides, &explanations, answer);
                let lines = sources(&sides.iter().collect_vec(), ["", ""], |side| {
                    side.run.flags()
                });
                answer.section("small", |inner| inner.list(lines));
            }
            all => all.iter().for_each(|found| verdict(found, answer)),
        });
        lead.section("main", |main| {
            charts
                .next()
                .into_iter()
                .for_each(|chart| main.chart(chart))
        });
        lead.section("more", |more| {
            refusals(&groups, more);
            comparisons.iter().for_each(|found| grounds(found, more));
            if !comparisons.is_empty() {
                findings(&sides[sides.len() - 1..], &explanations, more);
            }
        });
    });
    advice(sides, options.projected, &mut document);
    charts.for_each(|chart| document.chart(chart));
    if let [first, rest @ ..] = &explanations[..] {
        document.heading("By stage and kernel function");
        profile(first, &mut document);
        rest.iter().for_each(|other| {
            document.fold(format!("Profile of {}", other.name()), |inner| {
                profile(other, inner)
            })
        });
    }
    for group in &groups {
        group
            .spreads(&palette, &options.spread)
            .into_iter()
            .for_each(|chart| document.chart(chart));
    }
    tables(sides, &comparisons, &mut document);
    document.page(&format!(
        "mrbench: {}",
        sides.iter().map(|side| &side.name).join(", ")
    ))
}

fn verdict_class(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::NoRegression => "verdict good",
        Verdict::TooNoisy => "verdict unclear",
        Verdict::Regression => "verdict bad",
    }
}

fn verdict(found: &Comparison, document: &mut Document) {
    document.section(verdict_class(found.verdict), |inner| {
        inner.heading(format!("Verdict: {}", comparison::verdict(found)));
        inner.paragraph(format!(
            "{} (NEW) against {} (BASE)",
            found.new.name, found.base.name
        ));
        inner.list(comparison::changes(found).into_iter().take(LEADING_CHANGES));
    });
}

fn grounds(found: &Comparison, document: &mut Document) {
    let rest = comparison::changes(found).into_iter().skip(LEADING_CHANGES);
    let rest = rest.chain(comparison::lacks(found)).collect_vec();
    if !rest.is_empty() {
        document.heading(format!("Also in {}", found.new.name));
        document.list(rest);
    }
    document.section("small", |inner| {
        inner.list(
            comparison::grounds(found)
                .into_iter()
                .chain(comparison::method(found)),
        )
    });
}

fn refusals(groups: &[Group], document: &mut Document) {
    if groups.len() > 1 {
        document.paragraph("Runs with different clocks are drawn apart, and are not compared.");
    }
    let errors = groups.iter().flat_map(|group| &group.refusals);
    document.list(errors.map(|error| format!("No verdict: {}", error.one_line())));
}

fn findings(sides: &[PooledRuns], explanations: &[Explanation], document: &mut Document) {
    if let Some(first) = explanations.first() {
        document.heading("Where the cost goes");
        document.paragraph(first.lead());
    }
    // What `startup` finds is in its chart and its advice.
    let has_findings =
        |side: &&PooledRuns| side.run.has_true_costs() && Ranking::of(&side.run).is_none();
    for side in sides.iter().filter(has_findings) {
        document.heading(format!("Findings of {}", side.name));
        runs::findings(&side.run, document);
    }
}

/// The newest run's advice is shown, and that of the others is folded.
fn advice(sides: &[PooledRuns], projected: Option<u64>, document: &mut Document) {
    for (index, side) in sides.iter().enumerate().rev() {
        let measured = side.run.rows.iter().filter(|row| row.is_ok());
        let largest = measured.map(|row| row.cell.size).max();
        let Some(projected) = projected.or(largest) else {
            continue;
        };
        document.list(
            side.warning()
                .map(|warning| format!("No advice: {warning}.")),
        );
        match advise(side, projected).ok() {
            Some(found) if index + 1 == sides.len() => super::advice(side, &found, document),
            Some(found) => document.fold(format!("Advice from {}", side.name), |inner| {
                super::advice(side, &found, inner)
            }),
            None => {}
        }
    }
}

fn profile(explanation: &Explanation, document: &mut Document) {
    document.paragraph(explanation.lead());
    document.list(explanation.warnings());
    explanation
        .flame_graph()
        .into_iter()
        .for_each(|html| document.picture(html));
    explanation.details(Reader::Page, TOP_FUNCTIONS, document);
}

fn tables(sides: &[PooledRuns], comparisons: &[&Comparison], document: &mut Document) {
    document.heading("Tables");
    for found in comparisons {
        let title = format!(
            "Ratios of {} (NEW) to {} (BASE)",
            found.new.name, found.base.name
        );
        document.fold(title, |inner| comparison::details(found, inner));
    }
    if sides.len() > 1 {
        let environments = sides.iter().map(|side| &side.run.environment).collect_vec();
        let names = sides.iter().map(|side| side.name.as_str()).collect_vec();
        document.fold(
            "Differences between the machines and options".into(),
            |inner| comparison::environment(differences(&environments).as_deref(), &names, inner),
        );
    }
    for side in sides {
        document.fold(format!("Figures of {}", side.name), |inner| {
            runs::describe(&side.run, Sizes::All, inner)
        });
        document.fold(format!("Environment of {}", side.name), |inner| {
            inner.table(runs::environment(&side.run))
        });
    }
}
