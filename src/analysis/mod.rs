//! Pure functions on results.

pub mod advice;
mod alike;
mod bands;
mod boots;
mod capacity;
mod caveat;
pub mod compare;
mod device;
mod differences;
mod drift;
mod estimate;
pub mod explain;
pub mod fit;
pub mod fleet;
pub mod gist;
pub mod history;
mod judge;
mod origin;
mod pairing;
mod pooled;
mod rank;
mod ratios;
#[cfg(test)]
mod rules;
pub mod startup;
mod verdict;

pub use alike::alike;
pub use capacity::CapacityPair;
pub use caveat::caveat;
pub use device::DeviceLoss;
pub use differences::{Difference, differences};
pub use estimate::Estimate;
pub use origin::command_of;
pub use pairing::{ModePair, Unpaired};
pub use pooled::PooledRuns;
pub use rank::Interval;
pub use ratios::{BandRatio, CellRatio, Judged, Method};
pub use verdict::{Change, Criteria, Verdict};
