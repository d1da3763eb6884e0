//! Where the cost of a call goes, and where the difference between two runs comes from.

mod align;
mod renames;

use align::{AlignedStack, align};
use renames::Renames;

use crate::analysis::runs::PooledRuns;
use crate::model::units::KIB;
use crate::model::{Cell, Error, Profiler, Result, Row, Run, StackCost, group_by, stage};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::Serialize;

/// Where the cost of one cell goes, by stage and by function.
#[derive(Serialize)]
pub struct Breakdown<'a> {
    #[serde(skip)]
    pub row: &'a Row,
    /// What the stages and functions add up. For counts, that leaves out the waits.
    #[serde(skip)]
    pub stacks: &'a [StackCost],
    #[serde(flatten)]
    pub cell: &'a Cell,
    /// The stopwatch's figure for the call: the median if the profile is counted, and the mean if it is sampled.
    pub measured_ns: f64,
    pub total_ns: f64,
    /// The size in base pages, whatever pages the memory has.
    pub pages: u64,
    pub stages: Vec<StageCost<'a>>,
    /// The most costly first.
    pub functions: Vec<FunctionCost<'a>>,
    /// The longest first.
    pub waits: Vec<Wait<'a>>,
    /// `None` if the call pins nothing, or pins in a way of its driver's own.
    pub pinning_path: Option<PinningPath>,
}

/// A place in which the call sleeps.
#[derive(Serialize)]
pub struct Wait<'a> {
    /// The function that sleeps, and then its callers.
    pub functions: Vec<&'a str>,
    pub ns: f64,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum PinningPath {
    Fast,
    Slow,
}

impl PinningPath {
    pub const SLOW_FUNCTION: &str = "__get_user_pages";

    fn of(stacks: &[StackCost]) -> Option<Self> {
        let passes = |is_it: fn(&str) -> bool| stacks.iter().any(|it| it.frames().any(is_it));
        let is_fast =
            passes(|name| name.contains("user_pages_fast") || name.starts_with("gup_fast"));
        passes(|name| name == Self::SLOW_FUNCTION)
            .then_some(Self::Slow)
            .or(is_fast.then_some(Self::Fast))
    }
}

#[derive(Serialize)]
pub struct StageCost<'a> {
    pub stage: &'a str,
    pub ns: f64,
}

#[derive(Serialize)]
pub struct FunctionCost<'a> {
    pub function: &'a str,
    /// A helper has an entry for each stage that calls it.
    pub stage: &'a str,
    pub own_ns: f64,
    /// The cost of the function and all that it calls. For a helper, only the part within this stage.
    pub inclusive_ns: f64,
}

impl<'a> Breakdown<'a> {
    /// One for each row that has a profile.
    pub fn all(run: &'a Run) -> Vec<Self> {
        let is_sampled = run.profiler() == Some(Profiler::Sampled);
        let page_size = run.facts.page_size.unwrap_or(4 * KIB);
        run.rows
            .iter()
            .filter_map(|row| Self::of(row, is_sampled, page_size))
            .collect()
    }

    /// False for a profile that was cut short or has too few samples, and so is not the whole call.
    pub fn adds_up(&self) -> bool {
        let is_counted = self
            .row
            .flags()
            .any(|flag| Profiler::of_flag(flag) == Some(Profiler::Counted));
        // What other tasks do during a sleep is in the profile, and for the stopwatch it is part of the wait.
        let measured = self.measured_ns + self.row.wait.unwrap_or(0.0);
        (self.whole_ns() / measured - 1.0).abs() <= if is_counted { 0.03 } else { 0.25 }
    }

    fn of(row: &'a Row, is_sampled: bool, page_size: u64) -> Option<Self> {
        let stacks = if row.clock.is_time() {
            row.profile.stacks()
        } else {
            row.profile.on_cpu()
        };
        let total_ns = stacks.iter().map(|it| it.ns).sum();
        let typical = row.typical().filter(|_| total_ns > 0.0)?;
        let waits = row.profile.off_cpu().iter().map(|it| Wait {
            functions: it
                .frames()
                .rev()
                .filter(|name| !name.starts_with('['))
                .collect(),
            ns: it.ns,
        });
        // A thread that was only preempted has no function.
        let waits = waits.filter(|it| !it.functions.is_empty() || !row.clock.is_time());
        let stages = group_by(stacks, |&cost| cost.stage.as_str()).into_iter();
        let stages = stages.map(|(stage, costs)| StageCost {
            stage,
            ns: costs.iter().map(|it| it.ns).sum(),
        });
        Some(Self {
            row,
            cell: &row.cell,
            measured_ns: row.stats.mean.filter(|_| is_sampled).unwrap_or(typical),
            stacks,
            total_ns,
            waits: waits.sorted_by(|a, b| b.ns.total_cmp(&a.ns)).collect(),
            pinning_path: PinningPath::of(stacks),
            pages: row
                .cell
                .offset
                .saturating_add(row.cell.size)
                .div_ceil(page_size),
            stages: stages.sorted_by_key(|it| stage::place(it.stage)).collect(),
            functions: functions(stacks),
        })
    }

    /// The call's work and its waits together.
    pub fn whole_ns(&self) -> f64 {
        self.row.profile.stacks().iter().map(|it| it.ns).sum()
    }

    pub fn wait_ns(&self) -> f64 {
        self.waits.iter().fold(0.0, |sum, it| sum + it.ns)
    }
}

fn functions(stacks: &[StackCost]) -> Vec<FunctionCost<'_>> {
    let mut inclusive = IndexMap::<&str, IndexMap<&str, f64>>::new();
    for cost in stacks {
        for function in cost.frames().unique() {
            *inclusive
                .entry(function)
                .or_default()
                .entry(&cost.stage)
                .or_default() += cost.ns;
        }
    }
    let groups = group_by(stacks, |&cost| (cost.function(), cost.stage.as_str()));
    let stages_of = groups.keys().counts_by(|&(function, _)| function);
    let functions = groups
        .into_iter()
        .map(|((function, stage), costs)| FunctionCost {
            function,
            stage,
            own_ns: costs.iter().map(|cost| cost.ns).sum(),
            inclusive_ns: match stages_of[function] {
                1 => inclusive[function].values().sum(),
                _ => inclusive[function][stage],
            },
        });
    functions
        .sorted_by(|a, b| b.own_ns.total_cmp(&a.own_ns))
        .collect()
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct BeforeAndAfter {
    pub base_ns: f64,
    pub new_ns: f64,
}

impl BeforeAndAfter {
    pub fn change(self) -> f64 {
        self.new_ns - self.base_ns
    }

    pub fn sum(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::default(), |sum, part| Self {
            base_ns: sum.base_ns + part.base_ns,
            new_ns: sum.new_ns + part.new_ns,
        })
    }
}

/// How one cell's cost differs between two runs. The stages add up to the whole, and each stage's functions add up to the
/// stage.
#[derive(Serialize)]
pub struct Shift<'a> {
    #[serde(flatten)]
    pub cell: &'a Cell,
    #[serde(flatten)]
    pub whole: BeforeAndAfter,
    /// The time asleep. For counts, it is not part of `whole`.
    pub wait: BeforeAndAfter,
    pub pages: u64,
    /// The largest change first.
    pub stages: Vec<StageShift>,
    #[serde(skip)]
    pub stacks: Vec<AlignedStack<'a>>,
}

#[derive(Serialize)]
pub struct StageShift {
    pub stage: String,
    #[serde(flatten)]
    pub cost: BeforeAndAfter,
    /// The largest change first.
    pub functions: Vec<FunctionShift>,
}

#[derive(Serialize)]
pub struct FunctionShift {
    pub function: String,
    #[serde(flatten)]
    pub cost: BeforeAndAfter,
    /// The function of the earlier kernel that this one seems to replace.
    pub name_in_base: Option<String>,
    /// Callees that only one side has here, and whose cost is included. The most costly first.
    pub includes_in_base: Vec<Callee>,
    pub includes_in_new: Vec<Callee>,
}

#[derive(Serialize)]
pub struct Callee {
    pub function: String,
    pub ns: f64,
}

impl<'a> Shift<'a> {
    /// One for each cell that has a profile in both runs.
    pub fn all(
        [base, new]: [&PooledRuns; 2],
        earlier: &[Breakdown<'a>],
        later: &[Breakdown<'a>],
    ) -> Result<Vec<Self>> {
        if (base.clock(), base.run.profiler()) != (new.clock(), new.run.profiler()) {
            return Err(Error::new(
                "these runs were not profiled in the same way, on the same clock",
            )
            .hint(base.title())
            .hint(new.title())
            .hint("profile both with --kernel, or both without"));
        }
        let builds = [base, new].map(|side| (side.run.kernel(), &side.run.facts.kernel_build));
        let is_one_build = builds[0] == builds[1];
        let shifts = later.iter().filter_map(|new| {
            let base = earlier.iter().find(|base| base.cell == new.cell)?;
            Some(Self::of(base, new, is_one_build))
        });
        Ok(shifts.collect())
    }

    fn of(base: &Breakdown<'a>, new: &Breakdown<'a>, is_one_build: bool) -> Self {
        let (before, after) = (base.stacks, new.stacks);
        let renames = if is_one_build {
            Renames::default()
        } else {
            Renames::find(before, after)
        };
        let stacks = align(before, after, &renames, is_one_build);
        let stages = group_by(&stacks, |stack| stack.stage)
            .into_iter()
            .map(|(stage, stacks)| {
                let cost = BeforeAndAfter::sum(stacks.iter().map(|stack| stack.cost));
                let functions = group_by(stacks, |stack| stack.function()).into_values();
                let functions = functions.map(|stacks| FunctionShift::of(&stacks, &renames));
                StageShift {
                    stage: stage.into(),
                    cost,
                    functions: largest_first(functions, |it| it.cost),
                }
            });
        Self {
            cell: new.cell,
            whole: BeforeAndAfter {
                base_ns: base.total_ns,
                new_ns: new.total_ns,
            },
            wait: BeforeAndAfter {
                base_ns: base.wait_ns(),
                new_ns: new.wait_ns(),
            },
            pages: new.pages,
            stages: largest_first(stages, |it| it.cost),
            stacks,
        }
    }

    /// How much of the change is in functions that clear or copy memory with one `rep` instruction.
    pub fn change_in_rep(&self) -> f64 {
        let functions = self.stages.iter().flat_map(|stage| &stage.functions);
        let own = functions.filter(|it| {
            let name = it.function.trim_start_matches('_');
            REP_FUNCTIONS.iter().any(|start| name.starts_with(start))
        });
        own.map(|it| it.cost.change()).sum()
    }
}

/// How the names of those functions begin on x86-64.
const REP_FUNCTIONS: [&str; 6] = [
    "clear_page",
    "copy_page",
    "copy_user",
    "memcpy",
    "memset",
    "rep_",
];

impl FunctionShift {
    fn of(stacks: &[&AlignedStack], renames: &Renames) -> Self {
        let parts = group_by(
            stacks.iter().flat_map(|stack| &stack.folded),
            |(name, _)| *name,
        );
        let parts = parts.into_iter().map(|(name, costs)| {
            (
                name,
                BeforeAndAfter::sum(costs.iter().map(|(_, cost)| *cost)),
            )
        });
        let parts = largest_first(parts, |(_, cost)| *cost);
        let names = |sign: f64| {
            let own = parts.iter().filter(|(_, cost)| cost.change() * sign > 0.0);
            own.map(|&(name, cost)| Callee {
                function: name.into(),
                ns: cost.change().abs(),
            })
            .collect()
        };
        Self {
            function: stacks[0].function().into(),
            cost: BeforeAndAfter::sum(stacks.iter().map(|stack| stack.cost)),
            name_in_base: renames.old_name(stacks[0].function()).map(String::from),
            includes_in_base: names(-1.0),
            includes_in_new: names(1.0),
        }
    }
}

pub fn largest_first<T>(
    items: impl IntoIterator<Item = T>,
    cost: impl Fn(&T) -> BeforeAndAfter,
) -> Vec<T> {
    let size = |item: &T| cost(item).change().abs();
    items
        .into_iter()
        .sorted_by(|a, b| size(b).total_cmp(&size(a)))
        .collect()
}
