//! Where a buffer's pages are when a call begins.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum, Serialize, Deserialize)]
pub enum State {
    /// Resident and mapped
    #[default]
    Touched,
    /// Not there yet, so that page faults are part of the call
    Cold,
    /// Shared memory that is already filled, and that this process has only just mapped
    Attached,
}

impl State {
    const COLD_FLAG: &str = "--cold";
    const ATTACHED_FLAG: &str = "--state attached";

    /// The flag that selects this state, for a row's note.
    pub fn flag(self) -> Option<&'static str> {
        match self {
            Self::Touched => None,
            Self::Cold => Some(Self::COLD_FLAG),
            Self::Attached => Some(Self::ATTACHED_FLAG),
        }
    }

    pub fn of_flags<'a>(mut flags: impl Iterator<Item = &'a str>) -> Self {
        let named = flags.find_map(|flag| match flag {
            Self::COLD_FLAG => Some(Self::Cold),
            Self::ATTACHED_FLAG => Some(Self::Attached),
            _ => None,
        });
        named.unwrap_or_default()
    }
}
