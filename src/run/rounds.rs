//! The parent's loop: for each round and device, a fresh worker and every case in shuffled order.

use super::worker::{Order, Reply, Worker};
use super::{Destination, Progress, launcher};
use crate::console;
use crate::device::Info;
use crate::error::{Error, Result};
use crate::host::environment;
use crate::results::{Environment, Folder, Run};
use crate::signals;
use crate::workload::{Case, Settings};

pub struct Plan {
    pub devices: Vec<Info>,
    /// In the order of the rows; never empty. The first one's workload names the run.
    pub cases: Vec<Case>,
    pub settings: Settings,
    pub rounds: u64,
    pub seed: u64,
    /// Another process follows the same plan: keep the order, and stop at the first case that does not work.
    pub in_step_with_peer: bool,
    /// What the command adds to the environment record.
    pub facts: Environment,
    pub destination: Destination,
    pub quiet: bool,
}

/// One device's share of the plan.
struct Lane<'a> {
    device: &'a Info,
    folder: Folder,
    /// Cases that are not tried again, because they failed or are unsupported.
    dropped: Vec<bool>,
    crashed: bool,
}

impl Plan {
    /// Claims a folder for each device and records the environment in it.
    pub fn folders(&self) -> Result<Vec<Folder>> {
        let names: Vec<_> = self
            .devices
            .iter()
            .map(|device| device.name.as_str())
            .collect();
        let paths = self
            .destination
            .claim(self.cases[0].workload.name(), &names)?;
        let begin = |(device, path)| {
            let mut record = environment::record(device, self.settings.cpu);
            record.set(
                "rank",
                launcher::rank()
                    .map(|rank| rank.to_string())
                    .unwrap_or_default(),
            );
            record.set("seed", self.seed);
            record.set("rounds", self.rounds);
            self.settings.record(&mut record);
            self.facts
                .iter()
                .for_each(|(key, value)| record.set(key, value));
            Folder::begin(path, record, environment::clock())
        };
        self.devices.iter().zip(paths).map(begin).collect()
    }
}

/// Returns a run for each device. Once measuring has begun, trouble marks the runs incomplete.
pub fn execute(plan: &Plan) -> Result<Vec<Run>> {
    signals::catch()?;
    let lane = |(device, folder)| Lane {
        device,
        folder,
        dropped: vec![false; plan.cases.len()],
        crashed: false,
    };
    let mut lanes: Vec<_> = plan.devices.iter().zip(plan.folders()?).map(lane).collect();
    let finished = rounds(plan, &mut lanes)
        .inspect_err(|error| console::say(error))
        .is_ok();
    let runs: Vec<_> = lanes
        .into_iter()
        .map(|lane| finish(lane.folder, finished && !lane.crashed))
        .collect();
    runs.iter()
        .filter(|run| !plan.quiet || run.is_incomplete())
        .for_each(announce);
    Ok(runs)
}

pub fn finish(folder: Folder, complete: bool) -> Run {
    let (run, saved) = folder.finish(complete);
    saved.unwrap_or_else(console::say);
    run
}

pub fn announce(run: &Run) {
    let what = if run.is_incomplete() {
        "an incomplete run"
    } else {
        "the run"
    };
    console::say(format!("saved {what} in {}", run.path.display()));
}

fn rounds(plan: &Plan, lanes: &mut [Lane]) -> Result<()> {
    let steps = plan.rounds * (lanes.len() * plan.cases.len()) as u64;
    let mut progress = Progress::new(steps, plan.quiet);
    let mut random = fastrand::Rng::with_seed(plan.seed);
    let mut order: Vec<_> = (0..plan.cases.len()).collect();
    for round in 1..=plan.rounds {
        if !plan.in_step_with_peer {
            random.shuffle(&mut order);
        }
        for lane in &mut *lanes {
            progress.stage(format!(
                "{}: round {round} of {}",
                lane.device.name, plan.rounds
            ));
            lane.round(plan, round, &order, &mut progress)?;
        }
    }
    Ok(())
}

impl Lane<'_> {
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
                mut sheet,
                control,
                finished,
            } = worker.measure(&order);
            self.crashed |= !finished;
            idle = finished.then_some(worker);
            if signals::interrupted() {
                // Being cut short is not the case's failure.
                sheet.error = None;
            }
            if let Some(error) = &sheet.error {
                self.dropped[index] = true;
                progress.failure(error);
            }
            self.folder.add(index, round, &sheet)?;
            self.folder.add_control(round, &control)?;
            signals::check()?;
            if plan.in_step_with_peer
                && self.dropped[index]
                && (round, index + 1) != (plan.rounds, plan.cases.len())
            {
                return Err(Error::new(
                    "the two ends are out of step, so the remaining cases are left out",
                ));
            }
        }
        Ok(())
    }
}
