//! BASE against NEW: the verdict, and what it rests on.

use super::capacity::CapacityPair;
use super::device::{DeviceLoss, device_loss};
use super::judged::{CellRatio, Judged};
use super::pairing::{self, Matching, Pairing, Unpaired, is_control};
use super::verdict::{Change, Criteria, Verdict};
use crate::analysis::runs::PooledRuns;
use crate::analysis::runs::{Difference, differences, option_differences};
use crate::model::{Cell, Clock, Environment, Error, Result, Run, group_by, stats, units};
use crate::workload::{self, Role};
use itertools::Itertools;
use serde::Serialize;
use std::fmt::Display;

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
    pub criteria: Criteria,
    pub verdict: Verdict,
    pub judged: Judged,
    pub capacities: Vec<CapacityPair>,
    pub unpaired: Vec<Unpaired>,
    pub device_loss: Option<DeviceLoss>,
    pub differences: Option<Vec<Difference>>,
    pub warnings: Vec<String>,
}

impl Comparison<'_> {
    /// The clock of the figures. One side may not know its own.
    pub fn clock(&self) -> Clock {
        self.new.clock()
    }

    pub fn lost_cells(&self) -> impl Iterator<Item = &Unpaired> {
        self.unpaired.iter().filter(|cell| cell.is_lost())
    }

    /// Whether NEW lacks something that BASE had. `--strict` does not allow that.
    pub fn lacks_something(&self) -> bool {
        self.lost_cells().next().is_some()
            || self.new.run.is_incomplete()
            || self.new.has_lost_a_record
            || self.device_loss.is_some()
    }

    /// Whether NEW may have been stopped before it had measured all that it was asked to.
    pub fn may_be_cut_short(&self) -> bool {
        self.new.run.is_incomplete()
            || (self.new.has_lost_a_record && self.lost_cells().next().is_some())
    }

    /// The sweep's cell that has slowed down the most.
    pub fn worst_of_the_sweep(&self) -> Option<&Cell> {
        let judged = &self.judged;
        let slower = judged
            .bands
            .iter()
            .filter(|band| judged.summary_of(band).change == Change::Slower);
        let cells = slower.flat_map(|band| judged.cells_of(band));
        let cells =
            cells.filter(|it| workload::declared(&it.pair.cell.workload).role == Role::Core);
        let worst =
            cells.max_by(|a, b| a.judgement.main.ratio.total_cmp(&b.judgement.main.ratio))?;
        Some(&worst.pair.cell)
    }

    /// The median rise among the sizes that rose, if it is about the count for clearing one page. Only a profile can show
    /// whether that is the cause.
    pub fn rise_like_a_cleared_page(&self) -> Option<f64> {
        let slower = self
            .judged
            .cells
            .iter()
            .filter(|it| it.judgement.change == Change::Slower);
        let rises = slower.map(|it| it.judgement.main.new - it.judgement.main.base);
        let rise = crate::model::stats::median(rises)?;
        let page = self.new.run.facts.page_size? as f64;
        (!self.clock().is_time() && (1.0..1.5).contains(&(rise / page))).then_some(rise)
    }

    pub fn means(&self) -> Vec<Mean> {
        let groups = group_by(&self.judged.cells, |CellRatio { pair, .. }| {
            Cell {
                threads: 1,
                held: 0,
                ..pair.cell.clone()
            }
            .line()
        });
        let means = groups.into_iter().map(|(of, cells)| Mean {
            of,
            ratio: stats::geometric_mean(
                &cells.iter().map(|it| it.judgement.main.ratio).collect_vec(),
            ),
            cells: cells.len(),
        });
        means.collect()
    }

    /// Whether there is a regression that needs no statistics, such as a new failure.
    fn is_broken(&self) -> bool {
        self.unpaired.iter().any(Unpaired::now_fails)
            || self.device_loss == Some(DeviceLoss::Gone)
            || (self.criteria.strict && self.lacks_something())
    }

    fn has_figures(&self) -> bool {
        let mut cells = self.judged.cells.iter();
        !self.capacities.is_empty() || cells.any(|it| !is_control(&it.pair.cell))
    }

    fn decide(&self) -> Verdict {
        let Self {
            judged, criteria, ..
        } = self;
        let changes = judged
            .bands
            .iter()
            .map(|band| judged.summary_of(band).change);
        let changes = changes.chain(
            self.capacities
                .iter()
                .map(|it| it.change(criteria.margin())),
        );
        let by_figures = changes.map(|change| change.verdict()).max();
        if self.is_broken() || by_figures == Some(Verdict::Regression) {
            Verdict::Regression
        } else if by_figures == Some(Verdict::TooNoisy)
            || judged.blind_spots().next().is_some()
            || self.may_be_cut_short()
        {
            Verdict::TooNoisy
        } else {
            Verdict::NoRegression
        }
    }
}

pub fn compare<'a>(
    base: &'a PooledRuns,
    new: &'a PooledRuns,
    criteria: &Criteria,
) -> Result<Comparison<'a>> {
    let mut warnings = Vec::from_iter(check_clocks(base, new)?);
    let Matching {
        modes,
        offsets,
        sizes,
        ops,
    } = &criteria.matching;
    check_named("--ops", &base.run, &new.run, ops.iter().zip(ops), |cell| {
        &cell.op
    })?;
    if let Some(range) = sizes
        .iter()
        .find(|it| !base.run.rows.iter().any(|row| it.contains(&row.cell.size)))
    {
        let range = units::size_range(*range.start(), *range.end());
        return Err(
            Error::new(format!("--sizes names {range}, which BASE does not have"))
                .hint(format!("BASE has {}", contents(&base.run))),
        );
    }
    let modes = modes.iter().map(|it| (&it.base, &it.new));
    check_named("--modes", &base.run, &new.run, modes, |cell| &cell.mode)?;
    let offsets = offsets.iter().map(|it| (&it.base, &it.new));
    check_named("--offset", &base.run, &new.run, offsets, |cell| {
        &cell.offset
    })?;
    let matching = criteria.matching.clone().completed(&base.run, &new.run);
    let moved = matching.offsets.iter().filter(|it| it.base != it.new);
    warnings.extend(moved.map(|it| {
        format!(
            "BASE at offset {} is set against NEW at offset {}",
            it.base, it.new
        )
    }));
    let Pairing {
        pairs,
        capacities,
        unpaired,
        sets_mean_against_median,
    } = pairing::pair_up(&base.run, &new.run, &matching);
    if sets_mean_against_median {
        warnings.push(
            "one run has only means and the other only medians, and those are compared".into(),
        );
    }
    let states = pairs
        .iter()
        .filter_map(|pair| pair.state_differs.clone())
        .unique();
    warnings.extend(
        states.map(|state| format!("{state}; give each run a boot of its own, and repeat it")),
    );
    let differences = differences(&[&base.run.environment, &new.run.environment]);
    warnings.extend(warnings_of_sides(base, new));

    let mut comparison = Comparison {
        base,
        new,
        criteria: criteria.clone(),
        verdict: Verdict::TooNoisy,
        judged: Judged::of(&base.run, &new.run, pairs, criteria),
        capacities,
        unpaired,
        device_loss: device_loss(&base.run, &new.run),
        differences,
        warnings,
    };
    if !comparison.has_figures() && !comparison.is_broken() {
        return Err(nothing_shared(base, new));
    }
    comparison.verdict = comparison.decide();
    Ok(comparison)
}

fn warnings_of_sides(base: &PooledRuns, new: &PooledRuns) -> Vec<String> {
    let mut warnings = Vec::new();
    for (role, side) in [("BASE", base), ("NEW", new)] {
        warnings.extend(side.warning().into_iter().chain(side.change_warning()));
        if side.run.is_incomplete() {
            warnings.push(format!("{role} is incomplete"));
        }
        warnings.extend(
            side.in_only_some_runs()
                .map(|cell| format!("only some of {role}'s runs measured {}", cell.line())),
        );
    }
    // The sides of `ab` differ in their options on purpose.
    if !base.run.took_turns_with(&new.run) {
        warnings.extend(
            option_differences(&base.run, &new.run)
                .iter()
                // Each cell has its own offset, by which it is matched.
                .filter(|difference| difference.key != "offset")
                .map(option_warning),
        );
    }
    if device_loss(&new.run, &base.run) == Some(DeviceLoss::Gone) {
        warnings.push(format!(
            "BASE found no better device than {}",
            base.run.device()
        ));
    }
    warnings
}

/// Returns a warning if the clocks can only be assumed to be the same.
fn check_clocks(base: &PooledRuns, new: &PooledRuns) -> Result<Option<String>> {
    let clocks = [base.clock(), new.clock()];
    if clocks[0] == clocks[1] {
        Ok(None)
    } else if clocks.contains(&Clock::Unknown) && clocks.iter().all(|clock| clock.is_time()) {
        Ok(Some(
            "one run does not name its clock; the two are taken to be the same".into(),
        ))
    } else {
        let [first, second] = clocks.map(Clock::name);
        Err(Error::new(format!(
            "cannot compare the {first} clock with the {second} clock"
        ))
        .hint(format!("BASE is {}", base.title()))
        .hint(format!("NEW is {}", new.title()))
        .hint("measure both on hardware, both in the lab, or both with lab --counted"))
    }
}

/// A misspelt mode, op or offset would otherwise be compared with nothing, and pass.
fn check_named<'a, T: PartialEq + Display + 'a>(
    flag: &str,
    base: &Run,
    new: &Run,
    pairs: impl Iterator<Item = (&'a T, &'a T)>,
    of: fn(&Cell) -> &T,
) -> Result<()> {
    let has = |run: &Run, value: &T| run.rows.iter().any(|row| of(&row.cell) == value);
    for (in_base, in_new) in pairs {
        // If BASE has a value and NEW does not, NEW has lost it. That is a finding.
        let unknown = if !has(base, in_base) {
            Some(("BASE", base, in_base))
        } else {
            (!has(new, in_new) && !has(base, in_new)).then_some(("NEW", new, in_new))
        };
        if let Some((role, run, value)) = unknown {
            let known = run.rows.iter().map(|row| of(&row.cell).to_string());
            return Err(
                Error::new(format!("{flag} names {value}, which {role} does not have"))
                    .hint(format!("{role} has: {}", known.unique().join(", "))),
            );
        }
    }
    Ok(())
}

fn nothing_shared(base: &PooledRuns, new: &PooledRuns) -> Error {
    Error::new("BASE and NEW have measured nothing in common")
        .hint(format!("BASE has {}", contents(&base.run)))
        .hint(format!("NEW has {}", contents(&new.run)))
        .hint("measure the same sizes; --modes plain:contiguous compares two modes, and --offset 0:8K two offsets")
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

fn option_warning(Difference { key: name, values }: &Difference) -> String {
    let [base, new] = [0, 1].map(|side| Environment::or_unset(&values[side]));
    format!("the runs measured different things: {name} is {base} in BASE and {new} in NEW")
}
