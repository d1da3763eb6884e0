//! Pure functions on results.

pub mod advice;
pub mod compare;
mod differences;
pub mod fit;
pub mod fleet;
mod rank;
mod side;
mod verdict;

pub use differences::{Difference, differences};
pub use side::Side;
pub use verdict::{Call, Verdict};
