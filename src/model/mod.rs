//! The types that every layer uses. Nothing here does I/O.

mod cause;
mod cell;
mod clock;
mod environment;
mod error;
mod facts;
mod figures;
mod layout;
mod measurement;
mod mode;
mod note;
mod profile;
mod row;
mod run;
mod sleeps;
mod state;
pub mod stats;
mod tally;
mod timeline;
pub mod units;

pub use cause::Cause;
pub use cell::{Cell, Op};
pub use clock::Clock;
pub use environment::Environment;
pub use error::{Context, Error, ErrorKind, Result, errno_text};
pub use facts::{DeviceChoice, Facts, LabBoot, Series};
pub use figures::{Figures, Statistic};
pub use layout::Layout;
pub use measurement::Measurement;
pub use mode::{Mode, Registration};
pub use note::Note;
pub use profile::{Profile, Profiler, StackCost, stage};
pub use row::{Row, Status};
pub use run::{NaturalFactor, Run, provenance};
pub use sleeps::Sleeps;
pub use state::State;
pub use stats::Stats;
pub use tally::{Tally, Weighted};
pub use timeline::Window;

/// Replaces control characters, so that text from a file cannot drive a terminal, start a line of a log or break XML.
pub fn printable(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'),
        " ",
    )
}

/// Groups items by a key, in the order in which the keys first appear.
pub fn group_by<K: Eq + std::hash::Hash, T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> indexmap::IndexMap<K, Vec<T>> {
    let mut groups = indexmap::IndexMap::<K, Vec<T>>::new();
    for item in items {
        groups.entry(key(&item)).or_default().push(item);
    }
    groups
}
