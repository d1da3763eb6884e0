//! Pure functions on results.

pub mod compare;
mod differences;
mod rank;
mod side;
mod verdict;

pub use differences::{Difference, differences};
pub use side::Side;
pub use verdict::{Call, Verdict};
