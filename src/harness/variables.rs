//! The sweep's flags under `cargo bench`, whose command line is criterion's: `--cpu 4` is `MRBENCH_CPU=4`.

use crate::model::{Error, Result};
use crate::workload::kinds::sweep::Flags;
use clap::builder::FalseyValueParser;
use clap::{Arg, Args, Command, FromArgMatches};

/// Flags of the sweep that criterion's own replace.
const CRITERIONS: [&str; 2] = ["iters", "rounds"];

fn variable(flag: &str) -> String {
    format!("MRBENCH_{}", flag.to_uppercase().replace('-', "_"))
}

/// An empty variable is not set.
fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

fn from_its_variable(arg: Arg) -> Arg {
    match arg.get_long().map(variable).filter(|name| is_set(name)) {
        Some(name) if arg.get_action().takes_values() => arg.env(name),
        Some(name) => arg.env(name).value_parser(FalseyValueParser::new()),
        None => arg,
    }
}

pub fn flags() -> Result<Flags> {
    if let Some(name) = CRITERIONS.map(variable).iter().find(|name| is_set(name)) {
        return Err(Error::new(format!(
            "{name} does not apply, because criterion chooses the calls"
        ))
        .hint("use cargo bench -- --sample-size N --measurement-time SECONDS"));
    }
    let command = Flags::augment_args(Command::new("")).mut_args(from_its_variable);
    let matches = command.try_get_matches_from(["", "--no-copy"]);
    let flags = matches.and_then(|matches| Flags::from_arg_matches(&matches));
    flags.map_err(|error| {
        // Clap's message names the flag, as in '--sizes <SIZES>'.
        let text = error.to_string();
        let message = text.split("\n\n").next().unwrap_or_default();
        let parts = message.trim_start_matches("error: ").split('\'');
        let parts = parts.map(|part| match part.strip_prefix("--") {
            Some(usage) => variable(usage.split(' ').next().unwrap_or_default()),
            None => part.into(),
        });
        Error::new(parts.collect::<Vec<_>>().join("'"))
    })
}
