//! BASE against NEW: the verdict, and what it rests on.

use super::differences::{Difference, differences};
use super::pairing::{self, Change, ModePair, Pair, Pairing, Unpaired};
use super::pooled::PooledRuns;
use super::rank::Interval;
use super::verdict::{self, Judge, Verdict};
use crate::model::{Cell, Clock, Environment, Error, Result, Run, group_by, stats, units};
use itertools::Itertools;
use serde::Serialize;

/// Where the typical interval reaches this far above its ratio, silence proves nothing.
const BLIND: f64 = 1.5;

#[derive(Clone)]
pub struct Criteria {
    /// In percent.
    pub threshold: f64,
    /// Empty to compare each mode with itself.
    pub modes: Vec<ModePair>,
}

/// The geometric mean of the ratios of one workload, mode and op.
#[derive(Serialize)]
pub struct Mean {
    pub of: String,
    pub ratio: f64,
    pub cells: usize,
}

pub struct Comparison<'a> {
    pub base: &'a PooledRuns,
    pub new: &'a PooledRuns,
    pub threshold: f64,
    pub verdict: Verdict,
    /// Sorted by line, then size.
    pub pairs: Vec<Pair>,
    pub unpaired: Vec<Unpaired>,
    pub means: Vec<Mean>,
    pub drift: Option<Interval>,
    /// How far above its ratio the typical interval reaches, as a factor.
    pub reach: Option<f64>,
    pub differences: Option<Vec<Difference>>,
    pub warnings: Vec<String>,
}

impl Comparison<'_> {
    /// The clock of the figures. One side may not know its own.
    pub fn clock(&self) -> Clock {
        self.new.clock()
    }
}

pub fn compare<'a>(
    base: &'a PooledRuns,
    new: &'a PooledRuns,
    criteria: &Criteria,
) -> Result<Comparison<'a>> {
    let mut warnings = Vec::from_iter(check_clocks(base, new)?);
    let Pairing {
        mut pairs,
        unpaired,
        sets_mean_against_median,
    } = pairing::pair_up(&base.run, &new.run, &criteria.modes);
    let something_fails = unpaired.iter().any(Unpaired::now_fails);
    if pairs.is_empty() && !something_fails {
        return Err(nothing_shared(base, new));
    }
    if sets_mean_against_median {
        warnings.push(
            "one side has only means and the other only medians, and those are compared".into(),
        );
    }

    let drift = verdict::drift(&base.run, &new.run);
    let margin = 1.0 + criteria.threshold / 100.0;
    let resolution_ns = base.run.resolution_ns.max(new.run.resolution_ns);
    Judge {
        margin,
        drift: drift.unwrap_or(Interval::ONE),
        clock: new.clock(),
        resolution_ns,
    }
    .decide(&mut pairs);

    let means = means(&pairs);
    let reach = stats::median(
        pairs
            .iter()
            .filter_map(|pair| Some(pair.interval?.high / pair.ratio())),
    );
    let verdict = if something_fails || pairs.iter().any(|pair| pair.change == Change::Slower) {
        Verdict::Regression
    } else if pairs.iter().any(|pair| pair.change == Change::Unsure)
        || means.iter().any(|mean| mean.ratio > margin)
        || reach > Some(BLIND.max(margin))
    {
        Verdict::TooNoisy
    } else {
        Verdict::NoRegression
    };

    let differences = differences(&[&base.run.environment, &new.run.environment]);
    warnings.extend(base.warning().into_iter().chain(new.warning()));
    warnings.extend(option_warnings(&base.run, &new.run, differences.as_deref()));
    for (role, side) in [("BASE", base), ("NEW", new)] {
        if side.run.is_incomplete() {
            warnings.push(format!("{role} is incomplete"));
        }
    }
    Ok(Comparison {
        base,
        new,
        threshold: criteria.threshold,
        verdict,
        pairs,
        unpaired,
        means,
        drift,
        reach,
        differences,
        warnings,
    })
}

/// Returns a warning if the clocks can only be assumed to be the same.
fn check_clocks(base: &PooledRuns, new: &PooledRuns) -> Result<Option<String>> {
    let clocks = [base.clock(), new.clock()];
    if clocks[0] == clocks[1] {
        Ok(None)
    } else if clocks.contains(&Clock::Unknown) && clocks.iter().all(|clock| clock.is_time()) {
        Ok(Some(
            "one side does not name its clock; the two are taken to be the same".into(),
        ))
    } else {
        let [first, second] = clocks.map(Clock::name);
        Err(Error::new(format!(
            "cannot compare the {first} clock with the {second} clock"
        ))
        .hint(format!("BASE is {}", base.title()))
        .hint(format!("NEW is {}", new.title()))
        .hint("measure both sides on hardware, both in the lab, or both with lab --counted"))
    }
}

fn nothing_shared(base: &PooledRuns, new: &PooledRuns) -> Error {
    Error::new("the two sides have measured no cell in common")
        .hint(format!("BASE has {}", contents(&base.run)))
        .hint(format!("NEW has {}", contents(&new.run)))
        .hint("measure the same sizes and offset, and check --modes (plain:contiguous compares two modes)")
}

fn contents(run: &Run) -> String {
    let cells = run
        .rows
        .iter()
        .filter(|row| row.is_ok())
        .map(|row| &row.cell);
    let lines = cells.clone().map(Cell::line).unique().take(8).join("; ");
    match cells.map(|cell| cell.size).minmax().into_option() {
        Some((low, high)) => format!("{}: {lines}", units::size_range(low, high)),
        None => "nothing".into(),
    }
}

fn means(pairs: &[Pair]) -> Vec<Mean> {
    let groups = group_by(pairs, |pair| {
        Cell {
            offset: 0,
            threads: 1,
            held: 0,
            ..pair.cell.clone()
        }
        .line()
    });
    let means = groups.into_iter().map(|(of, pairs)| Mean {
        of,
        ratio: stats::geometric_mean(&pairs.iter().map(|pair| pair.ratio()).collect_vec()),
        cells: pairs.len(),
    });
    means.collect()
}

fn option_warnings(base: &Run, new: &Run, differences: Option<&[Difference]>) -> Vec<String> {
    let Some(differences) = differences else {
        // A bare summary still names its options in its notes.
        let [base, new] = [base, new].map(|run| run.flags().join(" "));
        return Vec::from_iter(
            (base != new).then(|| option_warning("the list of options", &base, &new)),
        );
    };
    let mut warnings = Vec::new();
    for Difference { key, values } in differences {
        if key.starts_with(Environment::OPTION) || ["build", "front"].contains(&key.as_str()) {
            warnings.push(option_warning(
                key.trim_start_matches(Environment::OPTION),
                &values[0],
                &values[1],
            ));
        }
    }
    warnings
}

fn option_warning(name: &str, base: &str, new: &str) -> String {
    let [base, new] = [base, new].map(Environment::or_unset);
    format!("the sides measured different things: {name} is {base} in BASE and {new} in NEW")
}
