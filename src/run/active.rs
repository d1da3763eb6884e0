//! One run while it is measured: its measuring process, and where that process's results go.

use super::progress::Progress;
use super::protocol::Order;
use super::recording::Recording;
use super::worker::Worker;
use crate::device::Info;
use crate::model::{Error, Op, Result, Run};
use crate::sys::signals;
use crate::workload::{Plan, Settings};

/// A run that is under way: one device's share of a plan.
pub struct ActiveRun<'a> {
    pub plan: &'a Plan,
    pub device: &'a Info,
    pub settings: Settings,
    pub recording: Recording,
    /// The measuring process of this round. It is started for the first case that needs it.
    pub worker: Option<Worker>,
    /// A library's cache is on or off for a whole process, so the other setting has a process of its own.
    other_worker: Option<Worker>,
    worker_has_cache: bool,
    /// For each case, whether it is left out of later rounds, because it failed or is unsupported.
    pub dropped: Vec<bool>,
    crashed: bool,
}

impl<'a> ActiveRun<'a> {
    pub fn new(plan: &'a Plan, device: &'a Info, recording: Recording) -> Self {
        Self {
            plan,
            device,
            settings: plan.settings_for(device),
            recording,
            worker: None,
            other_worker: None,
            worker_has_cache: false,
            dropped: vec![false; plan.cases.len()],
            crashed: false,
        }
    }

    /// Starts the case at this index of the plan. It runs on `cpu`, unless the plan names a CPU.
    pub fn begin(&mut self, index: usize, cpu: Option<usize>) -> Result<()> {
        if self.dropped[index] {
            return Ok(());
        }
        let case = &self.plan.cases[index];
        let mut settings = self.settings.clone();
        settings.cpu = settings.cpu.or(cpu);
        let used = self.recording.retaken;
        settings.patience = settings.patience.map(|all| all.saturating_sub(used));
        if case.mode.registration.is_cached() != self.worker_has_cache {
            std::mem::swap(&mut self.worker, &mut self.other_worker);
            self.worker_has_cache ^= true;
        }
        let worker = match &mut self.worker {
            Some(worker) => worker,
            none => none.insert(Worker::start(&self.plan.variables)?),
        };
        worker.begin(Order {
            device: self.device.name.clone(),
            cells: case.cells(self.device, &settings),
            stuck_after: self.plan.stuck_after.unwrap_or_else(|| case.patience()),
            case: case.clone(),
            settings,
        });
        Ok(())
    }

    pub fn store(&mut self, index: usize, round: u64, progress: &mut Progress) -> Result<()> {
        let Some(worker) = self.worker.as_mut().filter(|_| !self.dropped[index]) else {
            return Ok(());
        };
        let mut outcome = std::mem::take(&mut worker.outcome);
        self.crashed |= self.worker.take_if(|worker| worker.has_died).is_some();
        if signals::interrupted() {
            // An interruption is not a failure of the case.
            outcome.measurement.error = None;
        }
        if let Some(error) = &outcome.measurement.error {
            self.dropped[index] = true;
            progress.failure(error);
        }
        let registers = outcome
            .measurement
            .series
            .iter()
            .any(|it| it.cell.op == Op::REG);
        if registers && self.device.can.only_populates {
            outcome
                .measurement
                .remark("nothing is pinned, because this GPU uses the host's page tables");
        }
        self.recording.add(index, round, &outcome.measurement)?;
        self.recording.add_control(round, &outcome)
    }

    /// Ends the measuring processes, so that the next round gets fresh ones.
    pub fn end_round(&mut self) -> Result<()> {
        (self.worker, self.other_worker) = (None, None);
        self.recording.save()
    }

    /// Stores and returns the run. `is_done` is false if some of the plan was not carried out.
    pub fn finish(self, is_done: bool) -> Run {
        self.recording.finish(is_done && !self.crashed)
    }

    /// Whether the case should have another round, because its rounds so far disagree.
    pub fn is_unsettled(&self, index: usize) -> bool {
        !self.dropped[index] && self.recording.record.is_unsettled(index)
    }

    pub fn check_step_with_peer(&self, index: usize, round: u64) -> Result<()> {
        let is_last = (round, index + 1) == (self.plan.rounds, self.plan.cases.len());
        if self.plan.in_step_with_peer && self.dropped[index] && !is_last {
            return Err(Error::new(
                "the two ends are out of step, so the remaining sizes and modes are left out",
            ));
        }
        Ok(())
    }
}
