//! Whether NEW is slower than BASE.

pub mod bands;
mod boots;
pub mod capacity;
pub mod compare;
pub mod device;
mod drift;
pub mod estimate;
mod judge;
pub mod pairing;
pub mod rank;
pub mod ratios;
#[cfg(test)]
mod rules;
pub mod verdict;
