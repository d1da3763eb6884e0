//! Observers of timed calls. Each is a [`Probe`], and `MRBENCH_PROBES` names those to use.

mod faults;

use crate::model::{Error, Result};
use crate::sys::stopwatch::{Probe, Stopwatch};
use itertools::Itertools;

const VARIABLE: &str = "MRBENCH_PROBES";

struct Listing {
    name: &'static str,
    start: fn() -> Result<Box<dyn Probe>>,
}

const ALL: &[Listing] = &[faults::LISTING];

fn named(name: &str) -> Result<&'static Listing> {
    ALL.iter().find(|probe| probe.name == name).ok_or_else(|| {
        Error::new(format!("{VARIABLE}: there is no probe named '{name}'")).hint(format!(
            "choose from: {}",
            ALL.iter().map(|probe| probe.name).join(", ")
        ))
    })
}

/// The names of the probes that the user asked for.
pub fn requested() -> Result<Vec<String>> {
    let list = std::env::var(VARIABLE).unwrap_or_default();
    let names = list
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty())
        .unique();
    names.map(|name| Ok(named(name)?.name.into())).collect()
}

pub fn stopwatch(names: &[String]) -> Result<Stopwatch> {
    let probes = names
        .iter()
        .map(|name| (named(name)?.start)())
        .try_collect()?;
    Ok(Stopwatch { probes })
}
