//! What a set of runs is: whose figures they are, how they differ, and which belong together.

mod caveat;
mod differences;
mod options;
mod pooled;
mod rows;

pub use caveat::{caveat, caveat_of};
pub use differences::{Difference, differences, differing_keys};
pub use options::{group_by_options, option_differences};
pub use pooled::PooledRuns;
