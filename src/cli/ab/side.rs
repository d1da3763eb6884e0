//! One side of `ab`: variables, then flags that add to or replace those that both sides share.

use crate::cli::measure::{self, MeasuringCommand, as_words, is_given};
use crate::model::{Error, Result};
use crate::workload::Plan;
use clap::ArgMatches;
use itertools::Itertools;
use std::ffi::OsString;
use std::path::Path;

/// Flags that must be the same on both sides.
const SHARED_ONLY: [&str; 6] = ["sizes", "rounds", "seed", "out", "force", "quiet"];

/// `name` is `a` or `b`, and `shared` has the flags given outside the sides.
pub fn plan(name: &str, text: &str, shared: &ArgMatches) -> Result<Plan> {
    parse(name, text, shared).map_err(|error| error.after(format_args!("in --{name} '{text}'")))
}

fn parse(name: &str, text: &str, shared: &ArgMatches) -> Result<Plan> {
    let words = shlex::split(text).ok_or_else(|| Error::new("a quote is not closed"))?;
    let variables: Vec<_> = words.iter().map_while(|word| assignment(word)).collect();
    variables.iter().try_for_each(check)?;
    let flags = words[variables.len()..].iter().map(OsString::from);
    let mut flags = flags.collect_vec();

    let sweep = MeasuringCommand::default();
    let command = sweep
        .define_flags(clap::Command::new("SIDE"))
        .no_binary_name(true)
        .disable_help_flag(true)
        .args_override_self(true);
    let own = command
        .clone()
        .try_get_matches_from(&flags)
        .map_err(refusal)?;
    if let Some(flag) = SHARED_ONLY.iter().find(|flag| is_given(&own, flag)) {
        return Err(
            Error::new(format!("--{flag} is for both sides")).hint("give it outside --a and --b")
        );
    }
    for arg in command.get_arguments() {
        let id = arg.get_id().as_str();
        if is_given(shared, id) && !is_given(&own, id) {
            flags.extend(as_words(arg, shared));
        }
    }
    flags.extend(["--no-copy", "--no-natural", "--no-wait"].map(Into::into));

    let mut plan = sweep.plan(&command.try_get_matches_from(flags).map_err(refusal)?)?;
    if !is_given(shared, "modes") && !is_given(&own, "modes") {
        // A library's default modes include `cached`, which the other side may lack.
        plan.cases
            .retain(|case| !case.mode.registration.is_cached());
    }
    if plan.devices.len() > 1 {
        return Err(
            Error::new("a side has one device").hint("as in: --a '-d mlx5_0' --b '-d mlx5_1'")
        );
    }
    if !is_given(&own, "label") {
        let about = plan
            .storage
            .label
            .iter()
            .map(String::as_str)
            .chain([text.trim()]);
        let about = about.filter(|part| !part.is_empty()).join(", ");
        let label = if about.is_empty() {
            name.into()
        } else {
            format!("{name} ({about})")
        };
        plan.facts.set("label", label);
    }
    for (name, value) in &variables {
        plan.facts
            .set_variable(&format!("variable.{name}"), Some(value));
    }
    plan.variables = variables;
    Ok(plan)
}

fn assignment(word: &str) -> Option<(String, String)> {
    let (name, value) = word.split_once('=')?;
    let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_name.then(|| (name.into(), value.into()))
}

/// Refuses a variable that would do nothing, since the sides would then agree for the wrong reason.
fn check((name, value): &(String, String)) -> Result<()> {
    if name.starts_with("MRBENCH_") {
        return Err(
            Error::new(format!("{name} cannot differ between the sides"))
                .hint("set it before mrbench, or use the flag of the same meaning"),
        );
    }
    let mut paths = value
        .split([':', ' '])
        .filter(|path| match name.as_str() {
            "LD_PRELOAD" => path.contains('/'),
            _ => false,
        })
        .chain(
            value
                .split(':')
                .filter(|path| name == "LD_LIBRARY_PATH" && !path.is_empty()),
        );
    match paths.find(|path| !Path::new(path).exists()) {
        Some(path) => Err(
            Error::new(format!("{name} names {path}, which does not exist"))
                .hint("~ and $NAME are not expanded in a side; use double quotes and $HOME"),
        ),
        None => Ok(()),
    }
}

fn refusal(error: clap::Error) -> Error {
    Error::new(measure::refusal(&error))
        .hint("a side is NAME=value variables, then flags of mrbench sweep")
}
