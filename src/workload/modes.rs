//! The modes that can be asked for: any kind of memory with any registration.

use crate::memory::{self, Reach, Source};
use crate::model::{Mode, Registration, Result, State};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use itertools::Itertools;
use std::ffi::OsStr;

/// Measured when `--modes` is not given: each default kind of memory, and ODP after the first.
fn defaults() -> Vec<Mode> {
    let others = memory::ALL
        .iter()
        .filter(|source| source.is_default())
        .map(|source| Mode::pinned(source.name()));
    [Mode::REFERENCE, Mode::implied(Registration::Odp)]
        .into_iter()
        .chain(others)
        .unique()
        .collect()
}

/// None of those can be attached, so the shared kinds then take their place.
pub fn defaults_in(state: State) -> Vec<Mode> {
    if state != State::Attached {
        return defaults();
    }
    let shared = memory::ALL.iter().filter(|source| {
        source.reach() == Reach::Shared && source.is_alternative(&Default::default())
    });
    shared.map(|source| Mode::pinned(source.name())).collect()
}

/// The registration on the first kind of memory that can have it.
fn example(registration: Registration) -> Mode {
    let source = memory::ALL
        .iter()
        .find(|source| !registration.exports() || source.reach() == Reach::Gpu);
    Mode {
        registration,
        ..source.map_or(Mode::REFERENCE, |source| Mode::pinned(source.name()))
    }
}

/// Each kind of memory and each registration once. `--help` and `doctor` show these.
pub fn listed() -> Vec<Mode> {
    let memories = memory::ALL.iter().filter(|source| source.is_listed());
    let memories = memories.map(|source| Mode::pinned(source.name()));
    defaults()
        .into_iter()
        .chain(memories)
        .chain(Registration::NAMED.map(example))
        .unique()
        .collect()
}

pub fn parse(text: &str) -> Result<Mode> {
    let mode = Mode::from(text.trim().to_lowercase());
    match memory::source_of(&mode) {
        Ok(_) => Ok(mode),
        Err(error) => Err(error.hint(format!("choose from: {}", listed().iter().join(", ")))),
    }
}

pub fn help(mode: &Mode) -> &'static str {
    match mode.registration {
        Registration::Pinned => memory::source_of(mode).map_or("", Source::help),
        Registration::Odp => "Base pages, on-demand paging",
        Registration::OdpPrefetch => "On-demand paging, then a synchronous ibv_advise_mr",
        Registration::OdpImplicit => "On-demand paging of the whole address space",
        Registration::Dmabuf => "CUDA device memory, exported as a dma-buf",
        Registration::Cached => "Base pages, through the registration cache of ucx or libfabric",
    }
}

/// Takes every mode, and offers the listed ones.
#[derive(Clone)]
pub struct Parser;

impl Parser {
    fn offered() -> impl Iterator<Item = PossibleValue> {
        listed()
            .into_iter()
            .map(|mode| PossibleValue::new(mode.to_string()).help(help(&mode)))
    }
}

impl TypedValueParser for Parser {
    type Value = Mode;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<Mode, clap::Error> {
        // The second parser is there to word the error, with its suggestion.
        parse(&value.to_string_lossy()).or_else(|_| {
            PossibleValuesParser::new(Self::offered())
                .map(Mode::from)
                .parse_ref(command, arg, value)
        })
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Self::offered()))
    }
}
