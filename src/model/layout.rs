//! How a run's base pages lay in physical memory.

use serde::{Deserialize, Serialize};

/// A run's layout is the greatest of its buffers' layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Layout {
    /// Descending within each 2 MiB, which repeats from boot to boot.
    Fixed,
    /// In whatever order the kernel gave them.
    Natural,
}

impl Layout {
    /// Its key in a run's record.
    pub const KEY: &str = "layout";

    pub const fn name(self) -> &'static str {
        match self {
            Self::Fixed => "fixed",
            Self::Natural => "natural",
        }
    }
}
