//! The parent's loop: for each round, a fresh worker for each run, and every case in shuffled order.

use super::destination;
use super::order::{self, Rotation};
use super::progress::Progress;
use super::protocol::Order;
use super::recording::{Recording, announce};
use super::worker::Worker;
use crate::device::Info;
use crate::model::{Environment, Error, Result, Run};
use crate::sys::{console, cpus, signals};
use crate::workload::{Plan, Remaining, Settings};
use itertools::Itertools;
use std::collections::HashMap;
use std::time::Instant;

/// Overtime ends here at the latest.
const MOST_ROUNDS: u64 = 200;

/// A run that is under way: one device's share of a plan.
struct ActiveRun<'a> {
    plan: &'a Plan,
    device: &'a Info,
    settings: Settings,
    recording: Recording,
    /// The round's process, once it has been needed.
    worker: Option<Worker>,
    /// A library's cache is on or off for a whole process, so the other setting has a process of its own.
    other_worker: Option<Worker>,
    worker_has_cache: bool,
    /// Cases that are not tried again, because they failed or are unsupported.
    dropped: Vec<bool>,
    crashed: bool,
}

/// Returns a run for each device. Once measuring has begun, trouble marks the runs incomplete.
pub fn execute(plan: &Plan) -> Result<Vec<Run>> {
    signals::catch()?;
    let runs = plan.devices.iter().zip(Recording::begin_all(plan)?);
    let active_runs = runs.map(|(device, recording)| ActiveRun::new(plan, device, recording));
    let mut active_runs = active_runs.collect_vec();
    if plan.settings.takes_turns {
        mark_as_paired(&mut active_runs)?;
    }
    Ok(carry_out(active_runs))
}

/// As `execute`, for named plans of one device each, whose cases correspond one to one. The first
/// says where to store the runs, and how many rounds to make.
pub fn execute_sides(sides: &[(&str, Plan)]) -> Result<Vec<Run>> {
    signals::catch()?;
    let libraries: Vec<_> = sides
        .iter()
        .map(|(_, plan)| Worker::start(&plan.variables)?.describe_libraries())
        .try_collect()?;
    let names = sides.iter().map(|(name, _)| *name).collect_vec();
    let folders = destination::claim_sides(&sides[0].1, &names)?;
    let mut active_runs = Vec::new();
    for (((_, plan), folder), libraries) in sides.iter().zip(folders).zip(libraries) {
        let mut recording = Recording::begin(plan, &plan.devices[0], folder)?;
        recording.amend(&libraries)?;
        active_runs.push(ActiveRun::new(plan, &plan.devices[0], recording));
    }
    mark_as_paired(&mut active_runs)?;
    Ok(carry_out(active_runs))
}

fn carry_out(mut active_runs: Vec<ActiveRun>) -> Vec<Run> {
    let quiet = active_runs[0].plan.storage.quiet;
    let finished = rounds(&mut active_runs)
        .inspect_err(|error| console::say(error))
        .is_ok();
    let runs = active_runs.into_iter().map(|active| {
        let watch = active.recording.watch;
        let run = active.recording.finish(finished && !active.crashed);
        if let Some(note) = watch.note(run.facts.control_spread).filter(|_| !quiet) {
            console::say(note);
        }
        run
    });
    let runs = runs.collect_vec();
    runs.iter()
        .filter(|run| !quiet || run.is_incomplete())
        .for_each(announce);
    runs
}

fn rounds(active_runs: &mut [ActiveRun]) -> Result<()> {
    let plan = active_runs[0].plan;
    let at_once = if plan.settings.takes_turns {
        active_runs.len()
    } else {
        1
    };
    let cases = (1..=plan.rounds)
        .flat_map(|round| plan.cases_of(round))
        .count();
    let mut progress = Progress::new((active_runs.len() * cases) as u64, plan.storage.quiet);
    let mut random = fastrand::Rng::with_seed(plan.seed);
    let started = Instant::now();
    let mut round = 0;
    while round < plan.rounds || goes_into_overtime(plan, round, at_once, started) {
        round += 1;
        let order = order::of_cases(plan, round, &mut random);
        for together in active_runs.chunks_mut(at_once) {
            let mut devices = together.iter().map(|it| &it.device.name).unique();
            let devices = devices.join(", ");
            if round <= plan.rounds {
                progress.stage(format!("{devices}: round {round} of {}", plan.rounds));
            } else if round == plan.rounds + 1 {
                progress.stage(format!(
                    "{devices}: more rounds, up to {:?} in all",
                    plan.overtime
                ));
            }
            one_round(together, round, &order, &mut progress)?;
        }
        if active_runs.iter().all(|it| !it.dropped.contains(&false)) {
            break;
        }
    }
    Ok(())
}

fn goes_into_overtime(plan: &Plan, done: u64, at_once: usize, started: Instant) -> bool {
    let is_fair = done.is_multiple_of(Rotation::period(at_once));
    !plan.overtime.is_zero()
        && done < MOST_ROUNDS
        && (!is_fair || started.elapsed() < plan.overtime)
}

fn mark_as_paired(active_runs: &mut [ActiveRun]) -> Result<()> {
    let mut mark = Environment::default();
    // The letter keeps a spreadsheet from taking it for a number.
    mark.set(Environment::PAIRING, format!("p{:016x}", fastrand::u64(..)));
    active_runs
        .iter_mut()
        .try_for_each(|active| active.recording.amend(&mark))
}

fn one_round(
    together: &mut [ActiveRun],
    round: u64,
    order: &[usize],
    progress: &mut Progress,
) -> Result<()> {
    let cpus = shared_cpus(together)?;
    let rotation = Rotation::new(together.len(), round);
    for &index in order {
        for &at in &rotation.allocating {
            together[at].begin(index, cpus[at])?;
        }
        for remaining in [Remaining::Calls, Remaining::Teardown] {
            while give_turns(together, &rotation.calling, remaining) {}
        }
        for active in &mut *together {
            progress.step();
            active.store(index, round, progress)?;
        }
        signals::check()?;
        together[0].check_step_with_peer(index, round)?;
    }
    together.iter_mut().try_for_each(|active| {
        (active.worker, active.other_worker) = (None, None);
        active.recording.save()
    })
}

/// Those that take turns share a CPU. But NICs on different NUMA nodes get one each, since the
/// far one would otherwise lose for being far.
fn shared_cpus(together: &[ActiveRun]) -> Result<Vec<Option<usize>>> {
    let first = &together[0].settings;
    let mut by_node = HashMap::new();
    let mut chosen = Vec::new();
    for active in together {
        let node = first
            .numa_node
            .or(active.settings.home_node)
            .or(first.home_node);
        let cpu = first.takes_turns.then(|| cpus::one_of(node)).transpose()?;
        chosen.push(*by_node.entry(node).or_insert(cpu));
    }
    Ok(chosen)
}

/// Gives a turn to each worker that has this left to do. False if there was none.
fn give_turns(together: &mut [ActiveRun], order: &[usize], remaining: Remaining) -> bool {
    let mut given = false;
    for &at in order {
        if let Some(worker) = &mut together[at].worker
            && worker.remaining == Some(remaining)
        {
            worker.resume();
            given = true;
        }
    }
    given
}

impl<'a> ActiveRun<'a> {
    fn new(plan: &'a Plan, device: &'a Info, recording: Recording) -> Self {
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

    /// `cpu` is where to run, unless the plan says.
    fn begin(&mut self, index: usize, cpu: Option<usize>) -> Result<()> {
        if self.dropped[index] {
            return Ok(());
        }
        let case = &self.plan.cases[index];
        let mut settings = self.settings.clone();
        settings.cpu = settings.cpu.or(cpu);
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
            watch: self.recording.watch,
            // Those that take turns meet the same noise, and need not avoid it.
            waits_for_calm: self.plan.waits_for_calm && !self.settings.takes_turns,
        });
        Ok(())
    }

    fn store(&mut self, index: usize, round: u64, progress: &mut Progress) -> Result<()> {
        let Some(worker) = self.worker.as_mut().filter(|_| !self.dropped[index]) else {
            return Ok(());
        };
        let mut outcome = std::mem::take(&mut worker.outcome);
        self.crashed |= self.worker.take_if(|worker| worker.has_died).is_some();
        if signals::interrupted() {
            // Being cut short is not the case's failure.
            outcome.measurement.error = None;
        }
        if let Some(error) = &outcome.measurement.error {
            self.dropped[index] = true;
            progress.failure(error);
        }
        self.recording.add(index, round, &outcome.measurement)?;
        self.recording.add_control(round, &outcome)
    }

    fn check_step_with_peer(&self, index: usize, round: u64) -> Result<()> {
        let is_last = (round, index + 1) == (self.plan.rounds, self.plan.cases.len());
        if self.plan.in_step_with_peer && self.dropped[index] && !is_last {
            return Err(Error::new(
                "the two ends are out of step, so the remaining sizes and modes are left out",
            ));
        }
        Ok(())
    }
}
