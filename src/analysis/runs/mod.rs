//! What a set of runs is: whose figures they are, how they differ, and which belong together.

mod caveat;
mod differences;
mod hosts;
mod options;
mod pooled;
mod rows;

pub use caveat::{caveat, caveat_of};
pub use differences::{Difference, UPDATED_KEYS, differences, differing_keys};
pub use hosts::{Hosts, ONE_NIGHT, nights, nights_by_host};
pub use options::{changes_the_work, group_by_options, option_differences};
pub use pooled::PooledRuns;
