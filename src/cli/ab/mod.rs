//! Two configurations on one host, taking turns.

mod side;

use super::compare::{self, Judging};
use super::measure::{MeasuringCommand, is_given};
use crate::analysis::PooledRuns;
use crate::device;
use crate::model::{Error, Result, Run};
use crate::render::ComparisonFormat as Format;
use crate::run;
use crate::sys::signals;
use crate::workload::{Overtime, Plan, counted};
use clap::{ArgMatches, Args as _, FromArgMatches};
use itertools::Itertools;
use std::time::Duration;

pub const NAME: &str = "ab";
/// Enough rounds for the sign test to report a change at one size of a full sweep.
const LEAST_ROUNDS: u64 = 16;
const OVERTIME: Duration = Duration::from_secs(8);

/// Compare two configurations on this host, by measuring them in turns
#[derive(clap::Args)]
struct Args {
    /// The side to compare with: NAME=value variables, then flags of its own; may be ''
    #[arg(long, value_name = "SIDE", allow_hyphen_values = true)]
    a: String,
    /// The same, for the side that may be slower
    #[arg(long, value_name = "SIDE", allow_hyphen_values = true)]
    b: String,
    #[command(flatten)]
    judging: Judging,
    #[arg(long, default_value = "table")]
    format: Format,
}

pub fn command() -> clap::Command {
    let own = Args::augment_args(clap::Command::new(NAME));
    let about = own.get_about().cloned().unwrap_or_default();
    MeasuringCommand::default()
        .define_flags(own)
        .about(about)
        .mut_arg("threshold", |arg| arg.default_value("1"))
        .mut_arg("no_copy", |arg| arg.hide(true))
        .mut_arg("no_natural", |arg| arg.hide(true))
        .mut_arg("no_wait", |arg| arg.hide(true))
        .mut_arg("device", |arg| {
            arg.help("The device of both sides, as for the sweep [default: the NIC with the fastest active port, else io_uring]")
        })
        .mut_arg("out", |arg| {
            arg.help("The folder for the two runs, a and b [default: a new one under results/]")
        })
        .mut_arg("rounds", |arg| {
            arg.help(format!(
                "Fresh pairs of processes [default: {LEAST_ROUNDS}, or as many as fit in {OVERTIME:?}]"
            ))
        })
        .after_help(compare::EXIT_CODES)
}

pub fn run(matches: &ArgMatches) -> Result<u8> {
    let args = Args::from_arg_matches(matches).map_err(|error| Error::new(error.to_string()))?;
    let mut sides = Vec::new();
    for (name, text) in [("a", &args.a), ("b", &args.b)] {
        let mut plan = side::plan(name, text, matches)?;
        plan.settings.takes_turns = counted::allows_turns();
        if plan.settings.takes_turns && !is_given(matches, "rounds") {
            (plan.rounds, plan.overtime) = (LEAST_ROUNDS, Overtime::ForAll(OVERTIME));
        }
        sides.push((name, plan));
    }
    check_correspondence(&sides[0].1, &sides[1].1)?;
    let runs = run::execute_sides(&sides)?;
    if let Some(code) = signals::exit_code() {
        return Ok(code);
    }
    let mut devices = sides.iter().map(|(_, plan)| &plan.devices[0].name);
    if let Some(name) = devices.find(|name| device::incarnation(name).is_none()) {
        return Err(Error::new(format!(
            "{name} was removed during the run, so the sides cannot be compared"
        ))
        .hint("see dmesg, and rdma link"));
    }
    if !runs.iter().all(Run::is_stored) {
        return Err(Error::new(
            "a side was not saved, so there is nothing to compare",
        ));
    }
    let (a, b) = (
        PooledRuns::load(&runs[0].path)?,
        PooledRuns::load(&runs[1].path)?,
    );
    let comparison = args.judging.compare(&a, &b, Default::default())?;
    compare::print(std::slice::from_ref(&comparison), args.format)?;
    Ok(args.judging.exit_code(comparison.verdict))
}

/// The sides take turns case by case, so each case needs one of the same size on the other side.
fn check_correspondence(a: &Plan, b: &Plan) -> Result<()> {
    let [a_sizes, b_sizes] =
        [a, b].map(|plan| plan.cases.iter().map(|case| case.size).collect_vec());
    let offsets = [a, b].map(|plan| plan.cases.iter().unique_by(|case| case.offset).count());
    if offsets[0] != offsets[1] {
        return Err(Error::new("the sides' offsets cannot be paired")
            .hint("give both the same number, as in: --a '--offset 0' --b '--offset 8K'"));
    }
    let [a, b] = [a, b].map(|plan| {
        plan.cases
            .iter()
            .map(|case| &case.mode)
            .unique()
            .collect_vec()
    });
    let fix = if a.len() != b.len() {
        "give both the same number, as in: --a '--modes plain' --b '--modes contiguous'"
    } else if a_sizes != b_sizes {
        "an implicit region has no size, so it is measured at one size only: give one size with -s"
    } else {
        return Ok(());
    };
    Err(Error::new(format!(
        "the sides' modes cannot be paired: {} and {}",
        a.iter().join(","),
        b.iter().join(",")
    ))
    .hint(fix))
}
