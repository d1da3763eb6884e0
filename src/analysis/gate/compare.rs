//! BASE against NEW: the verdict, and what it rests on.

use super::capacity::CapacityPair;
use super::device::{DeviceLoss, device_loss};
use super::judged::{CellRatio, Judged};
use super::pairing::{self, Matching, Pair, Pairing, Unpaired};
use super::verdict::{Change, Criteria, Verdict};
use crate::analysis::runs::PooledRuns;
use crate::analysis::runs::{Difference, changes_the_work, differences, option_differences};
use crate::model::{Cell, Clock, Environment, Error, Result, Run, group_by, stats, units};
use crate::workload::{self, Role};
use itertools::Itertools;
use serde::Serialize;

/// The geometric mean of the ratios of one workload, mode and op.
#[derive(Serialize)]
pub struct Mean {
    pub of: String,
    pub ratio: f64,
    pub cells: usize,
}

/// A band or a ceiling, with its ratio. Higher is worse.
pub struct PartRatio {
    pub part: String,
    pub ratio: f64,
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
    /// Whether the runs gave the calls different work, as with and without `--cold`.
    pub is_unlike: bool,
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

    /// Of the parts with the worst verdict, the one with the highest ratio.
    pub fn worst_part(&self) -> Option<PartRatio> {
        let judged = &self.judged;
        let bands = judged.bands.iter().map(|band| {
            (
                judged.summary_of(band).change.verdict(),
                band.judgement.main.ratio,
                judged.name_of(band),
            )
        });
        let ceilings = self.capacities.iter().map(|it| {
            (
                it.change(self.criteria.margin()).verdict(),
                it.ratio().recip(),
                it.line.clone(),
            )
        });
        let parts = bands.chain(ceilings);
        let (_, ratio, part) = parts.min_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)))?;
        Some(PartRatio { part, ratio })
    }

    /// The geometric mean of all ratios that are judged. Higher is worse.
    pub fn overall(&self) -> Option<f64> {
        let cells = self
            .judged
            .bands
            .iter()
            .flat_map(|band| self.judged.cells_of(band));
        let ceilings = self.capacities.iter().map(|it| it.ratio().recip());
        let ratios = cells
            .map(|it| it.judgement.main.ratio)
            .chain(ceilings)
            .collect_vec();
        (!ratios.is_empty()).then(|| stats::geometric_mean(&ratios))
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
    pub fn is_broken(&self) -> bool {
        self.unpaired.iter().any(Unpaired::now_fails)
            || self.device_loss == Some(DeviceLoss::Gone)
            || (self.criteria.strict && self.lacks_something())
    }

    /// Fails if nothing was judged, or nothing of a mode, op, size or offset that the user named. That would pass unseen.
    fn check_coverage(&self) -> Result<()> {
        let Matching {
            modes,
            offsets,
            sizes,
            ops,
        } = &self.criteria.matching;
        let bands = self.judged.bands.iter();
        let timed = bands
            .flat_map(|band| self.judged.cells_of(band))
            .map(|it| &it.pair.cell);
        // A cell that NEW lacks is judged by `--strict`. After a colon, though, NEW's name may just be misspelt.
        let is_like_for_like =
            modes.iter().all(|it| it.base == it.new) && offsets.iter().all(|it| it.base == it.new);
        let broken = self.unpaired.iter().filter(|it| {
            it.now_fails() || (it.is_lost() && self.criteria.strict && is_like_for_like)
        });
        let cells = timed
            .chain(broken.map(|it| &it.cell))
            .chain(self.capacities.iter().map(|it| &it.new.cell))
            .filter(|cell| workload::is_judged(cell))
            .collect_vec();
        let lacks = |is_it: &dyn Fn(&Cell) -> bool| !cells.iter().any(|cell| is_it(cell));
        let mode = modes
            .iter()
            .find(|it| lacks(&|cell| cell.mode == it.label() || cell.mode == it.new));
        let op = ops.iter().find(|&op| lacks(&|cell| cell.op == *op));
        let size = sizes
            .iter()
            .find(|range| lacks(&|cell| range.contains(&cell.size)));
        let offset = offsets
            .iter()
            .find(|it| lacks(&|cell| cell.offset == it.new));
        let named = [
            mode.map(|it| format!("--modes {}", it.label())),
            op.map(|op| format!("--ops {op}")),
            size.map(|it| format!("--sizes {}", units::size_range(*it.start(), *it.end()))),
            offset.map(|it| format!("--offset {it}")),
        ];
        let error = match named.into_iter().flatten().join(" with ") {
            flags if !flags.is_empty() => {
                Error::new(format!("BASE and NEW have nothing to judge for {flags}"))
            }
            _ if cells.is_empty() && !self.is_broken() => {
                Error::new("BASE and NEW have measured nothing in common")
            }
            _ => return Ok(()),
        };
        Err(error
            .hint(format!("BASE, {}, has {}", self.base.name, contents(&self.base.run)))
            .hint(format!("NEW, {}, has {}", self.new.name, contents(&self.new.run)))
            .hint("measure the same sizes, and name calls as above; in mrbench compare, --modes plain:contiguous compares two modes, and --offset 0:8K two offsets"))
    }

    fn decide(&self) -> Verdict {
        let of_bands = self
            .judged
            .bands
            .iter()
            .map(|band| self.judged.verdict_of(band));
        let of_capacities = self
            .capacities
            .iter()
            .map(|it| it.change(self.criteria.margin()).verdict());
        let cannot_pass =
            self.may_be_cut_short() || self.is_unlike || !self.base.has_a_complete_run;
        of_bands
            .chain(of_capacities)
            .chain(self.is_broken().then_some(Verdict::Regression))
            .chain(cannot_pass.then_some(Verdict::TooNoisy))
            .fold(Verdict::NoRegression, Verdict::max)
    }
}

pub fn compare<'a>(
    base: &'a PooledRuns,
    new: &'a PooledRuns,
    criteria: &Criteria,
) -> Result<Comparison<'a>> {
    let mut warnings = Vec::from_iter(
        check_clock(base, new.clock()).map_err(|it| it.hint(format!("NEW is {}", new.title())))?,
    );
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
    if pairs.iter().any(Pair::may_count_a_sleep) {
        warnings.push("some calls sleep, and the side without wait_ns has counted that time as instructions; measure that side again".into());
    }
    let states = pairs
        .iter()
        .filter_map(|pair| pair.state_differs.clone())
        .unique();
    warnings.extend(states);
    let differences = differences(&[&base.run.environment, &new.run.environment]);
    warnings.extend(warnings_of_sides(base, new));
    // The sides of `ab` differ in their options on purpose, and each cell is matched by its own offset.
    let mut options = option_differences(&base.run, &new.run);
    options.retain(|it| it.key != "offset" && !base.run.took_turns_with(&new.run));
    warnings.extend(options.iter().map(option_warning));
    let mut options = options
        .iter()
        .chain(&base.mixed_options)
        .chain(&new.mixed_options);
    if let count @ 1.. = unpaired.iter().filter(|it| it.failed_in_base()).count() {
        warnings.push(format!(
            "BASE failed in {}, which cannot be judged",
            units::several(count as u64, "measurement")
        ));
    }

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
        is_unlike: options.any(changes_the_work),
        warnings,
    };
    comparison.verdict = comparison.decide();
    if comparison.device_loss != Some(DeviceLoss::Gone) {
        comparison.check_coverage()?;
    }
    Ok(comparison)
}

fn warnings_of_sides(base: &PooledRuns, new: &PooledRuns) -> Vec<String> {
    let mut warnings = Vec::new();
    let privileges = [base, new].map(|side| side.run.facts.has_ipc_lock);
    for (role, side) in [("BASE", base), ("NEW", new)] {
        warnings.extend(side.warning().into_iter().chain(side.change_warning()));
        if side.run.is_incomplete() {
            warnings.push(format!("{role} is incomplete"));
        }
        if side.run.facts.has_ipc_lock == Some(false) && privileges.contains(&Some(true)) {
            warnings.push(format!(
                "only {role} was measured without CAP_IPC_LOCK, which root has; the kernel's accounting then adds to some calls"
            ));
        }
        warnings.extend(
            side.in_only_some_runs
                .iter()
                .map(|cell| format!("only some of {role}'s runs measured {}", cell.line())),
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
pub fn check_clock(base: &PooledRuns, new: Clock) -> Result<Option<String>> {
    let clocks = [base.clock(), new];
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
        .hint("measure both on hardware, both in the lab, or both with lab --counted")
        .hint(format!("BASE is {}", base.title())))
    }
}

fn contents(run: &Run) -> String {
    let cells = run
        .rows
        .iter()
        .filter(|row| row.is_ok() && workload::is_judged(&row.cell))
        .map(|row| &row.cell);
    let lines = cells.clone().map(Cell::line).unique().take(20).join("; ");
    match cells.map(|cell| cell.size).minmax().into_option() {
        Some((low, high)) => format!("{}: {lines}", units::size_range(low, high)),
        None => "nothing".into(),
    }
}

fn option_warning(Difference { key: name, values }: &Difference) -> String {
    let [base, new] = [0, 1].map(|side| Environment::or_unset(&values[side]));
    format!("the runs measured different things: {name} is {base} in BASE and {new} in NEW")
}
