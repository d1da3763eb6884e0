//! Recipes for getting a buffer registered, scaled from their samples to its full size and ranked.

use crate::memory::{self, Reach};
use crate::model::{Mode, Op, Row, Run, State};
use crate::workload::kinds::startup::{FAULT, Question, REG_WARM};
use crate::workload::{self, Faults};
use serde::Serialize;

/// Beyond what the tries themselves show: a large buffer meets a different heap than its sample.
const EXTRAPOLATION_ERROR: f64 = 0.25;

#[derive(Serialize)]
pub struct Ranking {
    pub size_bytes: u64,
    pub extrapolated: bool,
    /// Whether the memory was already filled by another process.
    pub attached: bool,
    /// The quickest first; those that leave their faults for later come last. Never empty.
    pub recipes: Vec<Recipe>,
}

#[derive(Serialize)]
pub struct Recipe {
    pub mode: Mode,
    pub faults: Faults,
    pub threads: u64,
    pub chunk_bytes: u64,
    pub sample_bytes: u64,
    /// At the full size.
    pub ns: f64,
    pub low_ns: f64,
    pub high_ns: f64,
    /// From each round's first try, which may have met memory that was not ready to hand.
    pub first_try_ns: Option<f64>,
    pub fault_share: f64,
    pub registration_share: f64,
    /// Whether the page faults are not in its time, and come with each page's first use.
    pub pays_later: bool,
    /// Whether it is the one that the user has.
    pub present: bool,
    /// What would stop it at the full size.
    pub limit: Option<String>,
}

impl Ranking {
    /// None without recipes. A summary that has lost its record is ranked at its largest sample.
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
        (!recipes.is_empty()).then(|| Self {
            size_bytes,
            extrapolated: recipes
                .iter()
                .any(|recipe| recipe.sample_bytes < size_bytes),
            attached: State::of_flags(totals.flat_map(Row::flags)) == State::Attached,
            recipes,
        })
    }

    pub fn best(&self) -> Option<&Recipe> {
        self.recipes.first().filter(|recipe| !recipe.pays_later)
    }

    /// For a user whose memory must stay shared, if the best of all is not.
    pub fn best_shared(&self) -> Option<&Recipe> {
        let shares_now = self.present().any(Recipe::is_shared);
        let shared = self
            .recipes
            .iter()
            .find(|recipe| recipe.is_shared() && !recipe.pays_later);
        shared.filter(|_| shares_now && self.best().is_some_and(|best| !best.is_shared()))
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
