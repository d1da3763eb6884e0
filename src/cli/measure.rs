//! The measuring commands. Each workload defines its own flags; this adds `--runs` and `--format`, and runs it.

use super::baseline;
use crate::analysis::PooledRuns;
use crate::model::{Error, Result, Run, units};
use crate::render::{self, Format};
use crate::run;
use crate::sys::console;
use crate::workload::kinds::{self, Subcommand};
use crate::workload::{Plan, Role};
use clap::parser::ValueSource;
use clap::{Arg, ArgMatches, ValueEnum, value_parser};
use std::ffi::OsString;
use std::time::Duration;

/// Only the sweep has the cells for this format.
const ALTS: &str = "alts";
/// Only a verdict has this format.
const MAIL: &str = "mail";
const BMF: &str = "bmf";

/// The default of `--interval`. Slow periods of a shared host have lasted for up to two minutes.
const INTERVAL: Duration = Duration::from_secs(60);

fn series_flags() -> [Arg; 2] {
    [
        Arg::new("runs")
            .long("runs")
            .help_heading("How often, and on which CPU")
            .value_name("N")
            .value_parser(value_parser!(u64).range(1..=1000))
            .help("Make N whole runs, in OUT/1 to OUT/N; a baseline of several runs is less likely to be spoilt by a busy host"),
        Arg::new("interval")
            .long("interval")
            .help_heading("How often, and on which CPU")
            .value_name("SECONDS")
            .value_parser(units::parse_seconds)
            .requires("runs")
            .help(format!(
                "The least time from the start of one run to the next [default: {}]",
                INTERVAL.as_secs()
            )),
    ]
}

pub struct MeasuringCommand {
    pub name: &'static str,
    /// Whether it is what `mrbench` runs when no command is named.
    pub is_default: bool,
    subcommand: &'static Subcommand,
}

impl MeasuringCommand {
    pub fn all() -> impl Iterator<Item = Self> {
        kinds::ALL.iter().filter_map(|listing| {
            Some(Self {
                name: listing.declaration.name,
                is_default: listing.declaration.role == Role::Core,
                subcommand: listing.command.as_ref()?,
            })
        })
    }

    pub fn default() -> Self {
        Self::all()
            .find(|command| command.is_default)
            .expect("one workload is the core")
    }

    /// Adds the workload's own flags and help.
    pub fn define_flags(&self, command: clap::Command) -> clap::Command {
        (self.subcommand.define)(command)
    }

    pub fn example(&self) -> &'static str {
        self.subcommand.example
    }

    pub fn plan(&self, matches: &ArgMatches) -> Result<Plan> {
        (self.subcommand.plan)(matches)
    }

    pub fn define(&self, command: clap::Command) -> clap::Command {
        let command = with_output_flags(self.define_flags(command), self.is_default);
        if self.is_default {
            baseline::define(command)
        } else {
            command
        }
    }

    pub fn run(&self, matches: &ArgMatches) -> Result<u8> {
        if self.is_default && matches.contains_id("baseline") {
            return baseline::run(self, matches);
        } else if matches
            .get_one::<String>("format")
            .is_some_and(|it| it == MAIL)
        {
            return Err(Error::new("--format mail is for a verdict").hint("add --baseline BASE"));
        }
        carry_out(self.plan(matches)?, matches).map(|(code, _)| code)
    }
}

/// Adds `--runs` and `--format`.
pub fn with_output_flags(command: clap::Command, offers_alts: bool) -> clap::Command {
    let format = Arg::new("format")
        .long("format")
        .value_name("FORMAT")
        .default_value("table");
    let mut formats: Vec<_> = Format::value_variants()
        .iter()
        .filter_map(Format::to_possible_value)
        .collect();
    formats.push(BMF.into());
    formats.extend(
        [ALTS, MAIL]
            .map(Into::into)
            .into_iter()
            .filter(|_| offers_alts),
    );
    let alts = if offers_alts {
        ", alts is the output of the Windows ALTS test register_var_mem, and mail needs --baseline"
    } else {
        ""
    };
    let format = format
        .help(format!(
            "What to print; bmf is the Bencher Metric Format{alts}"
        ))
        .help_heading("Output");
    command
        .args(series_flags())
        .arg(format.value_parser(formats))
}

/// Carries out the plan, prints the results and gives the exit code with the runs.
pub fn carry_out(plan: Plan, matches: &ArgMatches) -> Result<(u8, Vec<Run>)> {
    let mut runs = match matches.get_one("runs") {
        Some(&count) => {
            let interval = matches.get_one("interval").copied();
            run::execute_series(plan, count, interval.unwrap_or(INTERVAL))?
        }
        None => run::execute(&plan)?,
    };
    let code = run::exit_code(&runs);
    let format_name = matches
        .get_one::<String>("format")
        .map_or("", String::as_str);
    let format = Format::from_str(format_name, false).ok();
    let sides = PooledRuns::split("".as_ref(), runs.clone());
    let warnings: Vec<_> = sides.iter().flat_map(render::cautions).collect();
    if matches.contains_id("runs") && format != Some(Format::Json) {
        console::say(
            "the figures below combine the runs: each is the lowest of the runs, except max",
        );
        runs = sides.into_iter().map(|pooled| pooled.run).collect();
    }
    // The lab is about to compare this run with another, and its verdict should not be buried.
    let is_compared = std::env::var_os(run::LAB_SUBFOLDER_VARIABLE).is_some();
    match format {
        Some(_) if is_compared && code == 0 && !is_given(matches, "format") => {}
        Some(format) => console::print(render::runs(&runs, format))?,
        None if format_name == BMF => {
            runs.iter().for_each(|run| console::say(run.provenance()));
            console::print(render::bmf(&runs))?;
        }
        None => console::print(runs.iter().map(render::alts).collect::<String>())?,
    }
    warnings
        .iter()
        .filter(|_| code <= 1)
        .for_each(console::warn);
    Ok((code, runs))
}

/// What clap refused, without its usage and hints.
pub fn refusal(error: &clap::Error) -> String {
    let text = error.to_string();
    let first = text.lines().next().unwrap_or_default();
    first.trim_start_matches("error: ").into()
}

pub fn is_given(matches: &ArgMatches, id: &str) -> bool {
    matches.value_source(id) == Some(ValueSource::CommandLine)
}

/// The command-line words that would give `arg` the values that it has in `matches`.
pub fn as_words(arg: &Arg, matches: &ArgMatches) -> Vec<OsString> {
    let flag = OsString::from(format!("--{}", arg.get_long().unwrap_or_default()));
    if !arg.get_action().takes_values() {
        return vec![flag];
    }
    let values = matches.get_raw(arg.get_id().as_str()).into_iter().flatten();
    values
        .map(|value| OsString::from_iter([&*flag, "=".as_ref(), value]))
        .collect()
}
