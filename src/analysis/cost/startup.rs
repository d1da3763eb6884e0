//! Recipes for getting a buffer registered, scaled from their samples to its full size and ranked.

use crate::memory::{self, Reach};
use crate::model::{Mode, Op, Row, Run, State};
use crate::workload::kinds::startup::{FAULT, Question, REG_WARM};
use crate::workload::{self, BYSTANDER, Faults};
use serde::Serialize;

/// The error that is added to the spread of the tries, because a large buffer meets other free memory than its sample did.
const EXTRAPOLATION_ERROR: f64 = 0.25;

#[derive(Serialize)]
pub struct Ranking {
    pub size_bytes: u64,
    pub extrapolated: bool,
    /// Whether the memory was already filled by another process.
    pub attached: bool,
    /// The fastest first. Recipes that leave their page faults for later come last. Never empty.
    pub recipes: Vec<Recipe>,
}

#[derive(Serialize)]
pub struct Recipe {
    pub mode: Mode,
    pub faults: Faults,
    pub threads: u64,
    /// The size of each region in the sample.
    pub chunk_bytes: u64,
    /// Whether each thread registers its whole part as one region, however large that is.
    pub one_region_each: bool,
    pub sample_bytes: u64,
    /// The predicted time at the full size.
    pub ns: f64,
    pub low_ns: f64,
    pub high_ns: f64,
    /// The least and the most of the repeated tries, at the full size.
    #[serde(skip)]
    tries: [f64; 2],
    /// Whether the tries cannot tell it from the best recipe.
    pub tied_with_best: bool,
    /// The longest that another thread would wait for `mmap`, at the full size.
    pub bystander_ns: Option<f64>,
    /// The prediction from each round's first try, for which the host may have had to reclaim memory.
    pub first_try_ns: Option<f64>,
    pub fault_share: f64,
    pub registration_share: f64,
    /// Whether the page faults are not in its time, and come with each page's first use.
    pub pays_later: bool,
    /// Whether this is the recipe that the user's program follows now.
    pub present: bool,
    /// The limit that would stop this recipe at the full size.
    pub limit: Option<String>,
}

impl Ranking {
    /// Returns `None` if the run has no recipes. Without its environment.csv, the largest sample is taken for the full
    /// size.
    pub fn of(run: &Run) -> Option<Self> {
        let totals = run
            .rows
            .iter()
            .filter(|row| row.cell.op == Op::TOTAL && row.is_ok() && is_recipe(row));
        let question = Question::of(&run.facts);
        let largest = totals.clone().map(|row| row.cell.size).max()?;
        let size_bytes = question
            .as_ref()
            .map_or(largest, |question| question.full_size);
        let mut recipes: Vec<_> = totals
            .clone()
            .filter_map(|total| Recipe::of(run, total, size_bytes, question.as_ref()))
            .collect();
        recipes.sort_by(|a, b| a.pays_later.cmp(&b.pays_later).then(a.ns.total_cmp(&b.ns)));
        let mut ranking = (!recipes.is_empty()).then(|| Self {
            size_bytes,
            extrapolated: recipes
                .iter()
                .any(|recipe| recipe.sample_bytes < size_bytes),
            attached: State::of_flags(totals.flat_map(Row::flags)) == State::Attached,
            recipes,
        })?;
        if let Some((ns, [_, most])) = ranking.best().map(|best| (best.ns, best.tries)) {
            for recipe in ranking
                .recipes
                .iter_mut()
                .filter(|it| !it.pays_later && it.ns >= ns)
            {
                recipe.tied_with_best =
                    recipe.ns <= ns * (1.0 + EXTRAPOLATION_ERROR) || recipe.tries[0] <= most;
            }
        }
        Some(ranking)
    }

    /// The fastest that exceeds no limit or, if all meet one, the fastest.
    pub fn best(&self) -> Option<&Recipe> {
        self.best_of(|_| true)
    }

    fn best_of(&self, is_wanted: fn(&Recipe) -> bool) -> Option<&Recipe> {
        let wanted = self
            .recipes
            .iter()
            .filter(|recipe| !recipe.pays_later && is_wanted(recipe));
        wanted.min_by_key(|recipe| recipe.limit.is_some())
    }

    /// The best recipe on shared memory, if the best of all uses private memory.
    pub fn best_shared(&self) -> Option<&Recipe> {
        let shares_now = self.present().any(Recipe::is_shared);
        self.best_of(Recipe::is_shared)
            .filter(|_| shares_now && self.best().is_some_and(|best| !best.is_shared()))
    }

    pub fn present(&self) -> impl Iterator<Item = &Recipe> {
        self.recipes.iter().filter(|recipe| recipe.present)
    }
}

pub fn is_recipe(row: &Row) -> bool {
    workload::declared(&row.cell.workload).recipe().is_some()
}

impl Recipe {
    fn of(run: &Run, total: &Row, full_size: u64, question: Option<&Question>) -> Option<Self> {
        let (cell, ns) = (&total.cell, total.typical()?);
        let faults = workload::declared(&cell.workload).recipe()?;
        let time_of = |op: Op| {
            let cell = cell.with_op(op);
            run.rows.iter().find(|row| row.cell == cell)?.typical()
        };
        let first_reg = time_of(Op::REG)?;
        let reg = time_of(REG_WARM).map_or(first_reg, |warm| warm.min(first_reg));
        let fault = time_of(FAULT).unwrap_or(first_reg - reg);
        // The medians of the parts need not add up to that of the whole.
        let whole = ns.max(fault + reg);
        let scale = (full_size as f64 / cell.size.max(1) as f64).max(1.0);
        let error = if scale > 1.0 {
            EXTRAPOLATION_ERROR
        } else {
            0.0
        };
        Some(Self {
            mode: cell.mode.clone(),
            faults,
            threads: cell.threads,
            chunk_bytes: cell.size / cell.held.max(1),
            one_region_each: cell.held == cell.threads,
            tries: [total.stats.min, total.stats.max].map(|it| it.unwrap_or(ns) * scale),
            tied_with_best: false,
            // The other thread waits for one call. That call grows with the buffer, unless the recipe writes to each page
            // and uses a fixed chunk.
            bystander_ns: time_of(BYSTANDER).map(|wait| {
                let grows = cell.held == cell.threads || faults == Faults::Populate;
                // The wait was measured in the first try, so it can exceed the time of a typical try.
                wait.min(ns) * if grows { scale } else { 1.0 }
            }),
            sample_bytes: cell.size,
            ns: ns * scale,
            low_ns: total.stats.min.unwrap_or(ns).min(ns / (1.0 + error)) * scale,
            high_ns: [total.stats.max, total.first]
                .into_iter()
                .flatten()
                .fold(ns * (1.0 + error), f64::max)
                * scale,
            first_try_ns: total.first.map(|ns| ns * scale),
            fault_share: fault / whole,
            registration_share: reg / whole,
            pays_later: faults == Faults::Registration && cell.mode.registration.defers_faults(),
            present: question.is_some_and(|question| {
                question.modes.contains(&cell.mode)
                    && question.faults == faults
                    && (cell.threads, cell.held) == (1, 1)
            }),
            limit: total.limit().map(String::from),
        })
    }

    fn is_shared(&self) -> bool {
        memory::source_of(&self.mode).is_ok_and(|source| source.reach() == Reach::Shared)
    }
}
