//! Pure functions on results.

pub mod advice;
mod caveat;
pub mod compare;
mod differences;
pub mod fit;
pub mod fleet;
mod pairing;
mod pooled;
mod rank;
mod verdict;

pub use caveat::caveat;
pub use differences::{Difference, differences};
pub use pairing::{Change, ModePair, Pair, Unpaired};
pub use pooled::PooledRuns;
pub use rank::Interval;
pub use verdict::Verdict;
