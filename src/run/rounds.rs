//! The parent's loop: for each round and device, a fresh worker and every case in shuffled order.

use super::progress::Progress;
use super::recording::{Recording, announce};
use super::worker::{Order, Reply, Worker};
use crate::device::Info;
use crate::model::{Error, Result, Run};
use crate::sys::{console, signals};
use crate::workload::Plan;

/// One device's share of the plan.
struct DeviceRun<'a> {
    device: &'a Info,
    recording: Recording,
    /// Cases that are not tried again, because they failed or are unsupported.
    dropped: Vec<bool>,
    crashed: bool,
}

/// Returns a run for each device. Once measuring has begun, trouble marks the runs incomplete.
pub fn execute(plan: &Plan) -> Result<Vec<Run>> {
    signals::catch()?;
    let mut under_way = Vec::new();
    for (device, recording) in plan.devices.iter().zip(Recording::begin_all(plan)?) {
        under_way.push(DeviceRun {
            device,
            recording,
            dropped: vec![false; plan.cases.len()],
            crashed: false,
        });
    }
    let finished = rounds(plan, &mut under_way)
        .inspect_err(|error| console::say(error))
        .is_ok();
    let runs: Vec<_> = under_way
        .into_iter()
        .map(|run| run.recording.finish(finished && !run.crashed))
        .collect();
    runs.iter()
        .filter(|run| !plan.storage.quiet || run.is_incomplete())
        .for_each(announce);
    Ok(runs)
}

fn rounds(plan: &Plan, runs: &mut [DeviceRun]) -> Result<()> {
    let steps = plan.rounds * (runs.len() * plan.cases.len()) as u64;
    let mut progress = Progress::new(steps, plan.storage.quiet);
    let mut random = fastrand::Rng::with_seed(plan.seed);
    let mut order: Vec<_> = (0..plan.cases.len()).collect();
    for round in 1..=plan.rounds {
        if !plan.in_step_with_peer {
            random.shuffle(&mut order);
        }
        for run in &mut *runs {
            progress.stage(format!(
                "{}: round {round} of {}",
                run.device.name, plan.rounds
            ));
            run.round(plan, round, &order, &mut progress)?;
        }
    }
    Ok(())
}

impl DeviceRun<'_> {
    fn round(
        &mut self,
        plan: &Plan,
        round: u64,
        order: &[usize],
        progress: &mut Progress,
    ) -> Result<()> {
        let mut idle = None;
        for &index in order {
            progress.step();
            if self.dropped[index] {
                continue;
            }
            let case = &plan.cases[index];
            let order = Order {
                device: self.device.name.clone(),
                settings: plan.settings.clone(),
                case: case.clone(),
                cells: case.cells(self.device, &plan.settings),
            };
            let mut worker = idle.take().map_or_else(Worker::start, Ok)?;
            let Reply {
                mut measurement,
                control,
                finished,
            } = worker.measure(&order);
            self.crashed |= !finished;
            idle = finished.then_some(worker);
            if signals::interrupted() {
                // Being cut short is not the case's failure.
                measurement.error = None;
            }
            if let Some(error) = &measurement.error {
                self.dropped[index] = true;
                progress.failure(error);
            }
            self.recording.add(index, round, &measurement)?;
            self.recording.add_control(round, &control)?;
            signals::check()?;
            let is_last = (round, index + 1) == (plan.rounds, plan.cases.len());
            if plan.in_step_with_peer && self.dropped[index] && !is_last {
                return Err(Error::new(
                    "the two ends are out of step, so the remaining cases are left out",
                ));
            }
        }
        Ok(())
    }
}
