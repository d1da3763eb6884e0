//! Measuring again whatever a comparison leaves in doubt, until there is an answer. `sweep --baseline` and `cargo bench`
//! share this. It only chooses what to measure: the verdict is that of `compare` on the stored runs.

use crate::analysis::gate::compare::{Comparison, compare};
use crate::analysis::{Change, Criteria, PooledRuns};
use crate::model::{Cell, Environment, Result, Run, units};
use crate::sys::{console, host, signals};
use crate::workload::{Overtime, Plan};
use crate::{render, run};
use std::time::{Duration, Instant};

/// A range that is slower is measured again until the first run began this long ago. Most slow periods of a host are shorter.
const STAYS_SLOWER: Duration = Duration::from_secs(60);
/// The least time from the start of one repeat to the next, so that a few small sizes do not fill the disk with runs.
const INTERVAL: Duration = Duration::from_secs(4);

#[derive(clap::Args, Clone, Copy)]
pub struct Deadline {
    /// With a baseline: start no more repeats after this long, even if it is still too noisy to tell
    #[arg(long, value_name = "SECONDS", default_value = "3m", value_parser = units::parse_seconds)]
    pub give_up_after: Duration,
}

/// Adds repeats to `runs`, which holds the whole run that `plan` made from `started` on. The repeats have the numbers from 2
/// on, in the plan's folder. `earlier` has NEW's runs from before this command. Trouble with a repeat ends the repeating, and leaves the verdict to the runs so far.
pub fn until_sure(
    (base, earlier): (&PooledRuns, &[Run]),
    runs: &mut Vec<Run>,
    mut plan: Plan,
    criteria: &Criteria,
    (started, deadline): (Instant, Deadline),
) -> Result<()> {
    let (all_cases, out) = (
        plan.cases.clone(),
        plan.storage.out.clone().unwrap_or_default(),
    );
    let quiet = std::mem::replace(&mut plan.storage.quiet, true);
    plan.overtime = Overtime::None;
    plan.facts.set(Environment::REPEAT, true);
    let mut next_start = Instant::now();
    // Counts repeat within a boot, so measuring them again tells nothing.
    while host::clock().is_time() && run::exit_code(runs) <= 1 {
        let new = PooledRuns::pool(&out, &[earlier, runs].concat());
        let found = compare(base, &new, criteria)?;
        let has_stayed = runs.len() > 1 && started.elapsed() >= STAYS_SLOWER;
        let open = open_cells(&found, has_stayed);
        plan.cases = all_cases.clone();
        plan.cases
            .retain(|case| open.iter().any(|cell| **cell == case.cell(&cell.op)));
        if plan.cases.is_empty()
            || next_start.max(Instant::now()) > started + deadline.give_up_after
        {
            break;
        }
        if !quiet {
            console::say(render::repeating(&found, started.elapsed()));
        }
        signals::sleep(next_start.saturating_duration_since(Instant::now()));
        if signals::interrupted() {
            break;
        }
        next_start = Instant::now() + INTERVAL;
        plan.seed = plan.seed.wrapping_add(1);
        plan.set_run_number(runs.len() as u64 + 1);
        match run::execute(&plan) {
            Ok(made) => runs.extend(made),
            Err(error) => {
                console::say(error);
                break;
            }
        }
    }
    Ok(())
}

/// The cells of each band whose figures are slower or in doubt. There are none once a regression is certain.
fn open_cells<'a>(found: &'a Comparison, has_stayed: bool) -> Vec<&'a Cell> {
    let judged = &found.judged;
    let change = |band| judged.summary_of(band).change;
    let is_slower = judged
        .bands
        .iter()
        .any(|band| change(band) == Change::Slower);
    if found.is_broken() || found.may_be_cut_short() || (is_slower && has_stayed) {
        return Vec::new();
    }
    let open = judged
        .bands
        .iter()
        .filter(|&band| change(band) >= Change::Unsure);
    open.flat_map(|band| judged.cells_of(band))
        .map(|it| &it.pair.cell)
        .collect()
}
