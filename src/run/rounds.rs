//! The parent's loop: for each round, a fresh worker for each run, and every case in shuffled order.

use super::active::ActiveRun;
use super::destination;
use super::order::{self, Rotation};
use super::progress::Progress;
use super::recording::{Recording, announce};
use super::worker::Worker;
use crate::model::{Environment, Result, Run};
use crate::sys::{console, cpus, signals};
use crate::workload::{Overtime, Plan, Remaining};
use itertools::Itertools;
use std::collections::HashMap;
use std::time::{Duration, Instant};

/// The most rounds that [`Overtime::ForAll`] can lead to.
const MOST_ROUNDS: u64 = 200;
/// The most rounds that [`Overtime::ForUnsettled`] can lead to. This ends a sweep of a few small sizes within seconds.
const MOST_SETTLING_ROUNDS: u64 = 50;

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

/// Like [`execute`], for the named sides of `ab`. Each plan has one device, and their cases correspond one to one. The
/// first plan sets the folder and the number of rounds.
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
    let runs = active_runs.into_iter().map(|it| it.finish(finished));
    let runs = runs.collect_vec();
    runs.iter()
        .filter(|run| !quiet || run.is_incomplete())
        .for_each(announce);
    runs
}

pub(super) fn rounds(active_runs: &mut [ActiveRun]) -> Result<()> {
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
    let (started, mut latest_round) = (Instant::now(), Duration::ZERO);
    for round in 1.. {
        let began = Instant::now();
        let mut order = order::of_cases(plan, round, &mut random);
        let done = round - 1;
        match plan.overtime {
            _ if done < plan.rounds => {}
            Overtime::ForAll(limit) if done < MOST_ROUNDS => {
                if done.is_multiple_of(Rotation::period(at_once)) && started.elapsed() >= limit {
                    break;
                }
            }
            Overtime::ForUnsettled(limit) if done < MOST_SETTLING_ROUNDS => {
                order.retain(|&index| active_runs.iter().any(|it| it.is_unsettled(index)));
                let limit = limit * active_runs.len() as u32;
                if order.is_empty() || started.elapsed() + latest_round > limit {
                    break;
                }
            }
            _ => break,
        }
        for together in active_runs.chunks_mut(at_once) {
            let mut devices = together.iter().map(|it| &it.device.name).unique();
            let devices = devices.join(", ");
            if round <= plan.rounds {
                progress.stage(format!("{devices}: round {round} of {}", plan.rounds));
            } else if done == plan.rounds {
                progress.stage(format!("{devices}: {}", plan.overtime));
            }
            one_round(together, round, &order, &mut progress)?;
        }
        latest_round = began.elapsed();
        if active_runs.iter().all(|it| !it.dropped.contains(&false)) {
            break;
        }
    }
    Ok(())
}

fn mark_as_paired(active_runs: &mut [ActiveRun]) -> Result<()> {
    let mut mark = Environment::default();
    // The leading letter stops a spreadsheet from reading the id as a number.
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
        signals::checkpoint()?;
        together[0].check_step_with_peer(index, round)?;
    }
    together.iter_mut().try_for_each(ActiveRun::end_round)
}

/// Chooses a CPU for each run. Runs that take turns share one, unless their NICs are on different NUMA nodes: a remote
/// CPU would make one NIC look slower.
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

/// Gives a turn to each worker that is waiting in the state `remaining`. Returns false if there was no such worker.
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
