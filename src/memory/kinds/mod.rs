//! One file for each kind of memory, and the table that lists them.

mod contiguous;
mod file;
mod gpu;
mod hugetlb;
mod mid_size;
mod plain;
mod scattered;
mod shm;

pub(super) use contiguous::Transparent;

use super::source::Source;
use crate::model::{Error, Mode, Result};

/// In the order in which `--help` and `doctor` show them.
pub const ALL: &[&dyn Source] = &[
    &plain::PLAIN,
    &contiguous::Contiguous,
    &plain::NATURAL,
    &scattered::Scattered,
    &mid_size::ALL[0],
    &mid_size::ALL[1],
    &mid_size::ALL[2],
    &mid_size::ALL[3],
    &mid_size::ALL[4],
    &mid_size::ALL[5],
    &mid_size::ALL[6],
    &hugetlb::TWO_MIB,
    &hugetlb::ONE_GIB,
    &shm::BASE_PAGES,
    &shm::HUGE_PAGES,
    &file::Files,
    &gpu::GpuMemory,
];

pub fn source_of(mode: &Mode) -> Result<&'static dyn Source> {
    let found = ALL
        .iter()
        .copied()
        .find(|source| source.name() == mode.memory);
    found.ok_or_else(|| Error::new(format!("there is no mode named '{mode}'")))
}

/// The huge pages that are used when no kind is named.
pub fn default_huge() -> Option<&'static dyn Source> {
    ALL.iter()
        .copied()
        .find(|source| source.is_default() && source.is_huge())
}

/// The options that the kinds record, which say where their memory is.
pub const PLACE_OPTIONS: [&str; 2] = ["path", "gpu"];
