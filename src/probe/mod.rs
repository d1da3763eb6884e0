//! Observers of timed calls. Each is a [`Probe`], and `MRBENCH_PROBES` names those to use.
//! The two profilers are not among those: `mrbench explain` starts them.

mod counted;
mod faults;
mod sampled;
mod stages;
mod symbols;
mod weights;

pub use counted::CALLS_VARIABLE;
pub use sampled::{capability_for, check as check_sampling};

use crate::model::{Error, Profiler, Result};
use crate::sys::stopwatch::Probe;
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

pub fn start(names: &[String], profiler: Option<Profiler>) -> Result<Vec<Box<dyn Probe>>> {
    let started = names.iter().map(|name| (named(name)?.start)());
    let mut probes: Vec<_> = started.try_collect()?;
    probes.extend(match profiler {
        Some(Profiler::Counted) => Some(counted::start()?),
        Some(Profiler::Sampled) => Some(sampled::start()?),
        None => None,
    });
    Ok(probes)
}
