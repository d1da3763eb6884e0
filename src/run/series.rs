//! Several whole runs, spread over minutes, so that one slow period of the host cannot hold them all.

use super::{destination, execute, exit_code};
use crate::model::{Environment, Error, Result, Run, units};
use crate::sys::{console, host, signals};
use crate::workload::Plan;
use std::fs::File;
use std::time::{Duration, Instant};

/// Prepares the plan for at least `count` runs in one folder. The returned files are locks on that folder.
pub fn begin_series(plan: &mut Plan, count: u64) -> Result<Vec<File>> {
    // The leading letter stops a spreadsheet from reading the id as a number.
    plan.facts
        .set(Environment::SERIES, format!("s{:016x}", fastrand::u64(..)));
    plan.facts.set(Environment::SERIES_RUNS, count);
    destination::prepare_series(plan, count)
}

/// `interval` is the least time from the start of one run to the start of the next.
pub fn execute_series(mut plan: Plan, count: u64, interval: Duration) -> Result<Vec<Run>> {
    if !host::clock().is_time() {
        return Err(Error::new(
            "--runs does not help under the counted clock, because counts repeat within a boot",
        )
        .hint("leave it out; mrbench lab boots again when a result needs confirming"));
    }
    if plan.in_step_with_peer {
        return Err(Error::new("--runs cannot keep two processes in step")
            .hint("repeat the command with -o OUT/1, -o OUT/2 and so on"));
    }
    let _locks = begin_series(&mut plan, count)?;
    let mut runs = Vec::new();
    for number in 1..=count {
        plan.set_run_number(number);
        let started = Instant::now();
        match execute(&plan) {
            Ok(made) => runs.extend(made),
            Err(error) => return Err(error.after(format_args!("in run {number} of {count}"))),
        }
        // An exit code above 1 means that nothing could be measured, or that a signal came.
        if number == count || exit_code(&runs) > 1 {
            break;
        }
        let pause = interval.saturating_sub(started.elapsed());
        if !plan.storage.quiet && !pause.is_zero() {
            let pause = units::duration(pause.as_nanos() as f64);
            console::say(format!("run {} of {count} starts in {pause}", number + 1));
        }
        signals::sleep(pause);
        if signals::interrupted() {
            break;
        }
        plan.seed = plan.seed.wrapping_add(1);
    }
    Ok(runs)
}
