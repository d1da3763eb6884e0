//! A mode is a kind of memory and a way to register it.

use crate::memory::Backing;
use crate::units::{GIB, MIB};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum, Serialize, Deserialize)]
pub enum Mode {
    /// Base pages, pinned
    Plain,
    /// Base pages, on-demand paging
    Odp,
    /// Transparent huge pages, else the hugetlb pool; pinned
    Contiguous,
    /// The 2 MiB hugetlb pool, pinned
    #[value(name = "hugetlb-2m")]
    Hugetlb2m,
    /// The 1 GiB hugetlb pool, pinned
    #[value(name = "hugetlb-1g")]
    Hugetlb1g,
    /// On-demand paging, then a synchronous ibv_advise_mr
    OdpPrefetch,
    /// On-demand paging of the whole address space
    OdpImplicit,
}

impl Mode {
    pub const DEFAULT: [Self; 3] = [Self::Plain, Self::Odp, Self::Contiguous];

    pub fn backing(self) -> Backing {
        match self {
            Self::Plain | Self::Odp | Self::OdpPrefetch | Self::OdpImplicit => Backing::Base,
            Self::Contiguous => Backing::Huge,
            Self::Hugetlb2m => Backing::Pool(2 * MIB),
            Self::Hugetlb1g => Backing::Pool(GIB),
        }
    }

    pub fn on_demand(self) -> bool {
        matches!(self, Self::Odp | Self::OdpPrefetch | Self::OdpImplicit)
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&name_of(self))
    }
}

/// A value as it is spelled on the command line.
pub fn name_of(value: &impl ValueEnum) -> String {
    value
        .to_possible_value()
        .map(|v| v.get_name().to_owned())
        .unwrap_or_default()
}
