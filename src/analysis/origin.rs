//! The command that would make a run again.

use super::pooled::lab_command_line;
use crate::model::{Clock, Run};
use itertools::Itertools;

/// None where the run does not record it.
pub fn command_of(run: &Run) -> Option<String> {
    // Runs that were pooled list each value.
    let first = |key| run.environment.get(key)?.split(" / ").next();
    let own = match first("front") {
        Some("criterion") => "cargo bench",
        _ => first("command_line")?,
    };
    let command = match first("lab_command_line") {
        Some(line) if !own.starts_with("cargo") => line.into(),
        None if lab_command_line(run).is_some() => {
            let counted = if run.clock() == Clock::Counted {
                " --counted"
            } else {
                ""
            };
            format!(
                "mrbench lab{counted} --kernel {} -- {own}",
                shlex::try_quote(run.kernel()).ok()?
            )
        }
        _ => own.into(),
    };
    Some(variables(run).chain([command]).join(" "))
}

/// The library's, as `NAME=value`. Those of a side of `ab` are in its command line.
fn variables(run: &Run) -> impl Iterator<Item = String> {
    let is_name = |key: &str| {
        key.chars()
            .all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    run.environment.iter().filter_map(move |(key, value)| {
        let value = value.strip_prefix("set to '")?.strip_suffix('\'')?;
        let is_of_a_side = run.environment.has(&format!("variable.{key}"));
        (is_name(key) && !is_of_a_side)
            .then_some(format!("{key}={}", shlex::try_quote(value).ok()?))
    })
}
