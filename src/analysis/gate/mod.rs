//! Whether NEW is slower than BASE. docs/compare.md describes the method.

pub mod bands;
pub mod capacity;
pub mod compare;
pub mod device;
pub mod estimate;
mod evidence;
mod exact;
pub mod judged;
pub mod pairing;
#[cfg(test)]
mod promise;
pub mod rule;
pub mod verdict;
