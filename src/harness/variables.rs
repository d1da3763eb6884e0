//! The sweep's flags under `cargo bench`, whose command line is criterion's: `--cpu 4` is `MRBENCH_CPU=4`.

use crate::model::{Error, Result};
use crate::recheck::Deadline;
use crate::sys::console;
use crate::workload::kinds::sweep::Flags;
use clap::builder::BoolishValueParser;
use clap::{Arg, Args, Command, FromArgMatches};
use itertools::Itertools;

/// Flags of the sweep that have no variable, because criterion's own flags replace them.
const CRITERIONS: [&str; 2] = ["iters", "rounds"];

/// How the names of mrbench's other variables begin, after `MRBENCH_`.
const OTHERS: [&str; 6] = [
    "CRITERION_LOG",
    "LAB_",
    "MIRROR",
    "PROBES",
    "TEST_",
    "TRACE",
];

fn warn_of_typos(command: &Command) {
    let known = command
        .get_arguments()
        .filter_map(Arg::get_long)
        .map(variable)
        .collect_vec();
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        let rest = name
            .strip_prefix("MRBENCH_")
            .filter(|_| !known.contains(&name));
        if rest.is_some_and(|rest| !OTHERS.iter().any(|other| rest.starts_with(other))) {
            console::warn(format!(
                "{name} is ignored, because mrbench sweep has no such flag"
            ));
        }
    }
}

fn variable(flag: &str) -> String {
    format!("MRBENCH_{}", flag.to_uppercase().replace('-', "_"))
}

/// An empty variable counts as not set.
fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn from_its_variable(arg: Arg) -> Arg {
    match arg.get_long().map(variable).filter(|name| is_set(name)) {
        Some(name) if arg.get_action().takes_values() => arg.env(name),
        Some(name) => arg.env(name).value_parser(BoolishValueParser::new()),
        None => arg,
    }
}

pub fn flags() -> Result<(Flags, Deadline)> {
    if let Some(name) = CRITERIONS.map(variable).iter().find(|name| is_set(name)) {
        return Err(Error::new(format!(
            "{name} does not apply, because criterion chooses the calls"
        ))
        .hint("use cargo bench -- --sample-size N --measurement-time SECONDS"));
    }
    let command =
        Deadline::augment_args(Flags::augment_args(Command::new(""))).mut_args(from_its_variable);
    warn_of_typos(&command);
    let matches = command.try_get_matches_from(["", "--no-copy"]);
    let flags = matches.and_then(|it| {
        Ok((
            Flags::from_arg_matches(&it)?,
            Deadline::from_arg_matches(&it)?,
        ))
    });
    flags.map_err(|error| {
        // Clap's message names the flag, as in '--sizes <SIZES>'.
        let text = error.to_string();
        let message = text.split("\n\n").next().unwrap_or_default();
        let parts = message.trim_start_matches("error: ").split('\'');
        let parts = parts.map(|part| match part.strip_prefix("--") {
            Some(usage) => variable(usage.split(' ').next().unwrap_or_default()),
            None => part.into(),
        });
        Error::new(parts.collect_vec().join("'"))
    })
}
