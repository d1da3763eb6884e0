//! What a row says besides its figures.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Note {
    /// A flag that changes what is measured and has no column, as in `--chunk 4KiB`.
    Flag(String),
    /// What ended a search for a capacity.
    Limit(String),
    /// A state of the kernel that changes a count, and that mrbench could not reset.
    State(String),
    /// Anything else, such as a line of the reason for a failure.
    Remark(String),
}

impl Note {
    /// Stands between notes in the `note` column.
    pub const SEPARATOR: &str = "; ";
    pub const LIMIT_PREFIX: &str = "limit: ";
    pub const STATE_PREFIX: &str = "state: ";
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Flag(text) | Self::Remark(text) => f.write_str(text),
            Self::State(state) => write!(f, "{}{state}", Self::STATE_PREFIX),
            Self::Limit(limit) => write!(f, "{}{limit}", Self::LIMIT_PREFIX),
        }
    }
}
