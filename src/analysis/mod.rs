//! Every conclusion that is drawn from results, as data. Each module answers one question.

/// Did any host get slower?
pub mod cluster;
/// What does registration cost, and what would lower that?
pub mod cost;
/// Where does the cost go?
pub mod explain;
/// What does one run show?
pub mod findings;
/// Which host is odd?
pub mod fleet;
/// Did it get slower?
pub mod gate;
/// When did it change?
pub mod history;
/// What are these runs, and do they belong together?
mod runs;

pub use gate::capacity::CapacityPair;
pub use gate::device::DeviceLoss;
pub use gate::estimate::{Estimate, Interval, Method};
pub use gate::judged::{BandRatio, CellRatio, Doubt, Judged, Judgement};
pub use gate::pairing::{Matching, ModePair, OffsetPair, Unpaired};
pub use gate::rule::Fault;

pub use gate::verdict::{Change, Criteria, Verdict};
pub use runs::{
    Difference, Hosts, PooledRuns, UPDATED_KEYS, caveat, caveat_of, differences, group_by_options,
    nights,
};
