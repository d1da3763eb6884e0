//! `sweep --baseline`: measure, judge, and measure again until there is an answer.

use super::compare::{self, Judging, Ops};
use super::measure::{MeasuringCommand, as_words, is_given, refusal};
use crate::analysis::gate::compare::{check_clock, compare};
use crate::analysis::{Hosts, Matching, PooledRuns, UPDATED_KEYS, differences};
use crate::model::{DeviceChoice, Environment, Error, Result, Run};
use crate::recheck::{self, Deadline};
use crate::render::{self, ComparisonFormat};
use crate::run;
use crate::store::read::{self, Detail};
use crate::sys::{console, host, launcher, signals};
use crate::workload::{self, Plan, Role};
use clap::{ArgMatches, Args as _, FromArgMatches, ValueEnum};
use itertools::Itertools;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Instant;

const HEADING: &str = "Against a baseline";

#[derive(clap::Args)]
struct Args {
    /// Judge the sweep against these earlier runs, measure again whatever is in doubt, and exit as compare does. Sizes,
    /// modes and other options that are not given are BASE's. If BASE has several hosts, only this host's runs count
    #[arg(long, value_name = "BASE", conflicts_with = "runs")]
    baseline: Option<PathBuf>,
    #[command(flatten)]
    deadline: Deadline,
    #[command(flatten)]
    ops: Ops,
    #[command(flatten)]
    judging: Judging,
}

pub fn define(mut command: clap::Command) -> clap::Command {
    for arg in Args::augment_args(clap::Command::new("")).get_arguments() {
        let arg = arg.clone().help_heading(HEADING);
        command = command.arg(match arg.get_id().as_str() {
            "baseline" => arg,
            _ => arg.requires("baseline"),
        });
    }
    command
}

pub fn run(sweep: &MeasuringCommand, matches: &ArgMatches) -> Result<u8> {
    let args = Args::from_arg_matches(matches).map_err(|error| Error::new(error.to_string()))?;
    let format = matches
        .get_one::<String>("format")
        .map_or("", String::as_str);
    let format = ComparisonFormat::from_str(format, false).map_err(|_| {
        Error::new(format!(
            "--baseline prints a verdict, which has no format {format}"
        ))
        .hint("choose table, csv, json, markdown or mail")
    })?;
    let path = args.baseline.as_deref().expect("--baseline was given");
    let (hosts, own) = (Hosts::find(path)?, host::name());
    // A host that BASE lacks is measured as another host was, so that it has a baseline next time.
    let known = hosts.names().find(|&name| *name == own);
    let base = known
        .or(hosts.names().next())
        .and_then(|name| hosts.read(name));
    let base = base.expect("a side has a host")?;
    let is_new = hosts.is_cluster() && known.is_none();
    check_clock(&base, host::clock())?;
    let mut plan = plan_like(&base, sweep, matches)?;
    check_apart(path, plan.storage.out.as_deref())?;
    let criteria = args.judging.criteria(Matching {
        ops: args.ops.chosen(),
        ..Matching::default()
    });
    let earlier = match hosts.is_cluster() {
        true => runs_to_add_to(&mut plan)?,
        false => Vec::new(),
    };

    let _locks = run::begin_series(&mut plan, 1)?;
    let (started, quiet) = (Instant::now(), plan.storage.quiet);
    plan.set_run_number(1);
    let mut runs = run::execute(&plan)?;
    if !is_new {
        let sides = (&base, &earlier[..]);
        recheck::until_sure(sides, &mut runs, plan, &criteria, (started, args.deadline))?;
    }
    if let Some(code) = signals::exit_code() {
        return Ok(code);
    }
    let Some(out) = runs[0]
        .path
        .parent()
        .filter(|_| runs.iter().all(Run::is_stored))
    else {
        return Err(Error::new(
            "the run was not saved, so there is nothing to compare",
        ));
    };
    if !quiet && runs.len() > 1 {
        console::say(format!(
            "saved the run and its repeats in {}",
            out.display()
        ));
    }
    if is_new {
        return Err(Error::new(format!(
            "{} has no run of this host, {own}, so its run is saved and not judged",
            path.display()
        )));
    }
    let new = PooledRuns::single(out, [earlier, read::load(out, Detail::Rounds)?].concat())?;
    let found = compare(&base, &new, &criteria)?;
    if hosts.is_cluster() && format == ComparisonFormat::Table && launcher::rank().is_some() {
        console::print(console::lines(render::line_of_rank(&own, &found)))?;
    } else {
        compare::print(std::slice::from_ref(&found), format)?;
    }
    Ok(args.judging.exit_code(found.verdict))
}

/// The runs that earlier jobs on this host left in `--out`. If the host has been updated since, they would hide what that did.
fn runs_to_add_to(plan: &mut Plan) -> Result<Vec<Run>> {
    let folders = run::destination::add_to_earlier_jobs(&mut plan.storage);
    let Some(first) = folders.first() else {
        return Ok(Vec::new());
    };
    let replace = "replace this host's runs with --force, or choose another --out";
    let runs = read::all(first, &folders, Detail::Rounds).map_err(|error| error.hint(replace))?;
    let mut now = Environment::default();
    run::environment::record(plan, &plan.devices[0], &mut now);
    let changes = runs
        .iter()
        .filter_map(|run| differences(&[&run.environment, &now]));
    match changes
        .flatten()
        .find(|it| UPDATED_KEYS.contains(&&*it.key))
    {
        Some(change) => Err(Error::new(format!(
            "{} is from before an update of this host: {}",
            first.display(),
            render::change_of_key(&change)
        ))
        .hint(replace)),
        None => Ok(runs),
    }
}

/// The sweep that was asked for, with BASE's choices in place of the defaults.
fn plan_like(base: &PooledRuns, sweep: &MeasuringCommand, given: &ArgMatches) -> Result<Plan> {
    let command = sweep
        .define_flags(clap::Command::new(sweep.name))
        .no_binary_name(true);
    let mut words = Vec::new();
    for arg in command
        .get_arguments()
        .filter(|arg| is_given(given, arg.get_id().as_str()))
    {
        words.extend(as_words(arg, given));
    }
    for (flag, value) in choices(base)? {
        // Each of these replaces the other.
        let rivals = match flag {
            "cold" | "state" => vec!["cold", "state"],
            "path" => vec!["path", "modes"],
            "cpu" | "numa_node" => vec!["cpu", "numa_node"],
            _ => vec![flag],
        };
        if !rivals.iter().any(|id| is_given(given, id)) {
            let flag = flag.replace('_', "-");
            words.push(OsString::from(match value.as_str() {
                "true" => format!("--{flag}"),
                _ => format!("--{flag}={value}"),
            }));
        }
    }
    let matches = command.try_get_matches_from(words).map_err(|error| {
        Error::new(format!("cannot measure as {} did", base.name))
            .hint(refusal(&error))
            .hint("give that flag yourself")
    })?;
    let plan = sweep.plan(&matches)?;
    if plan.devices.len() > 1 {
        return Err(Error::new("--baseline judges one device").hint("name one with -d"));
    }
    Ok(plan)
}

/// The flags that BASE's sweep was made with, by their ids.
fn choices(base: &PooledRuns) -> Result<Vec<(&'static str, String)>> {
    let Run { rows, facts, .. } = &base.run;
    let cells = rows.iter().map(|row| &row.cell).filter(|cell| {
        workload::declared(&cell.workload).role == Role::Core && workload::is_judged(cell)
    });
    let cells = cells.collect_vec();
    if cells.is_empty() {
        return Err(Error::new(format!("{} has no sweep to judge against", base.name))
            .hint("make one with mrbench sweep; to judge another command, run it and then mrbench compare"));
    }
    let mut found = vec![
        ("sizes", cells.iter().map(|it| it.size).unique().join(",")),
        ("modes", cells.iter().map(|it| &it.mode).unique().join(",")),
        (
            "offset",
            cells.iter().map(|it| it.offset).unique().join(","),
        ),
    ];
    // A device that BASE did not name is left to the default, so that its loss is seen.
    let is_named = facts.device_choice == Some(DeviceChoice::Named);
    found.extend(is_named.then(|| ("device", base.run.device().to_owned())));
    for flag in [
        "cold",
        "state",
        "unaligned",
        "access",
        "path",
        "cpu",
        "numa_node",
    ] {
        let value = facts
            .options
            .get(flag)
            .filter(|it| !["", "false"].contains(&it.as_str()));
        found.extend(value.map(|value| (flag, value.clone())));
    }
    Ok(found)
}

/// Refuses an `--out` that would replace BASE, or mix the two sides.
fn check_apart(base: &Path, out: Option<&Path>) -> Result<()> {
    // The folder need not exist yet.
    let real = |path: &Path| {
        let path = std::path::absolute(path).ok()?;
        let mut known = path.ancestors();
        known.find_map(|it| Some(it.canonicalize().ok()?.join(path.strip_prefix(it).ok()?)))
    };
    match real(base).zip(real(out.unwrap_or("results/new".as_ref()))) {
        Some((base, out)) if base.starts_with(&out) || out.starts_with(&base) => Err(Error::new(
            "one of --baseline and --out lies inside the other, which would mix the two sides",
        )
        .hint("give --out a folder beside the baseline")),
        _ => Ok(()),
    }
}
