//! A run in which criterion says how many calls to make. It has a round for each op, and then ordinary rounds.

use super::active::ActiveRun;
use super::order;
use super::progress::Progress;
use super::recording::Recording;
use super::rounds;
use crate::model::{Cell, Mode, Op, Result, Run};
use crate::sys::signals;
use crate::workload::{Batch, Plan};

/// Makes a batch of calls, and returns the time spent in the cell's op and the time spent in all ops. Returns `None` if a
/// call failed or hung, or if a signal came.
pub type NextBatch<'a> = &'a mut dyn FnMut(Batch) -> Option<(u64, u64)>;

pub struct BatchedRun<'a> {
    active: ActiveRun<'a>,
    progress: Progress,
    random: fastrand::Rng,
    round: u64,
}

impl<'a> BatchedRun<'a> {
    /// `plan` has one device. `cells` is the number of wanted cells, which sets the length of the progress bar.
    pub fn begin(plan: &'a Plan, cells: usize, shows_progress: bool) -> Result<Self> {
        signals::catch()?;
        let recording = Recording::begin_all(plan)?.remove(0);
        Ok(Self {
            active: ActiveRun::new(plan, &plan.devices[0], recording),
            progress: Progress::new(cells as u64, !shows_progress),
            random: fastrand::Rng::with_seed(plan.seed),
            round: 0,
        })
    }

    /// Calls `drive` for each wanted cell of `op`, after its first call. If that call fails or is
    /// unsupported, the cell only gets a row with the reason.
    pub fn round(
        &mut self,
        op: &Op,
        is_wanted: impl Fn(&Cell) -> bool,
        mut drive: impl FnMut(&Cell, NextBatch),
    ) -> Result<()> {
        self.round += 1;
        let (plan, device) = (self.active.plan, self.active.device);
        for index in order::of_cases(plan, 1, &mut self.random) {
            let cells = plan.cases[index].cells(device, &self.active.settings);
            let Some(at) = cells.iter().position(|it| it.op == *op && is_wanted(it)) else {
                continue;
            };
            self.progress.counted_step(&cells[at].to_string());
            self.active.begin(index, None)?;
            if let Some(worker) = &mut self.active.worker {
                if worker.remaining.is_some() {
                    drive(&cells[at], &mut |batch| {
                        let totals = worker.batch(batch)?;
                        Some((totals[at], totals.iter().sum()))
                    });
                }
                if worker.remaining.is_some() {
                    worker.resume();
                }
                // Each batch calls every op, but criterion has seen only one of them.
                let series = worker.outcome.measurement.series.iter_mut();
                series
                    .filter(|it| it.cell.op != *op)
                    .for_each(|it| it.clear());
            }
            self.active.store(index, self.round, &mut self.progress)?;
            signals::checkpoint()?;
        }
        self.active.end_round()
    }

    /// Criterion measures each benchmark in one stretch, which can lie in a slow period of the host. This gives each the
    /// sweep's ordinary rounds too, for its best round. It also measures the sweep's one case of natural memory.
    pub fn find_best_rounds(&mut self) -> Result<()> {
        self.progress = Progress::new(0, true);
        let active = &mut self.active;
        let cases = &active.plan.cases;
        let has_rows = |&index: &usize| active.recording.record.has_rows(index);
        let benchmarked: Vec<_> = (0..cases.len()).filter(has_rows).collect();
        for (index, case) in cases.iter().enumerate() {
            let is_beside = |&other: &usize| {
                (&cases[other].mode, cases[other].size) == (&Mode::REFERENCE, case.size)
            };
            let gives_the_factor = case.mode == Mode::NATURAL && benchmarked.iter().any(is_beside);
            active.dropped[index] |= !benchmarked.contains(&index) && !gives_the_factor;
        }
        (active.recording.benchmarked, active.settings.in_batches) = (benchmarked, false);
        rounds::rounds(std::slice::from_mut(active))
    }

    pub fn finish(self, is_done: bool) -> Run {
        drop(self.progress);
        self.active.finish(is_done)
    }
}
