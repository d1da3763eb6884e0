//! Why a call failed, or what is wrong with a region, for code to go by.

use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

/// docs/format.md lists the names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    Memlock,
    RdmaCgroup,
    MapCount,
    /// Fork protection has used up the mappings.
    ForkMapCount,
    MaxMrSize,
    MaxMr,
    Arguments,
    NotMapped,
    NoAccess,
    ReadOnly,
    /// Fork protection cannot cover a part of a hugetlb page.
    ForkHugetlb,
    NoHugetlb,
    Dax,
    DeviceMemory,
    PastEndOfFile,
    FileSystemFull,
    WriteBack,
    NoMemory,
    /// mrbench looked, and found no cause.
    Unknown,
    /// The peer's region does not allow a transfer.
    RemoteAccess,
    ForkPartOfAPage,
    ForkHeap,
    Unmapped,
}

impl Cause {
    pub fn named(name: &str) -> Option<Self> {
        Self::deserialize(StrDeserializer::<Error>::new(name)).ok()
    }

    pub fn needs_fork_protection(self) -> bool {
        matches!(
            self,
            Self::ForkMapCount | Self::ForkHugetlb | Self::ForkPartOfAPage | Self::ForkHeap
        )
    }
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}
