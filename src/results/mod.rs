//! Cells, their statistics, and the run folder that stores them. Nothing here knows of verbs.

mod cell;
mod environment;
mod folder;
mod provenance;
pub mod read;
mod record;
pub mod stats;
pub mod summary;
mod tally;
mod timeline;

pub use cell::{Cell, Row, Stats, Status};
pub use environment::Environment;
pub use folder::Folder;
pub use provenance::{Clock, DeviceKind};
pub use record::{Record, Sheet};
pub use tally::Tally;
pub use timeline::Window;

/// The version of the run folder's layout.
pub const FORMAT: u32 = 1;

pub const SUMMARY: &str = "summary.csv";
pub const SAMPLES: &str = "samples.csv";
pub const ENVIRONMENT: &str = "environment.csv";
pub const CONTROL: &str = "control.csv";
pub const TIMELINE: &str = "timeline.csv";

/// One run folder, or one file of results.
#[derive(Clone, Debug, Default)]
pub struct Run {
    pub path: std::path::PathBuf,
    pub environment: Environment,
    pub rows: Vec<Row>,
    /// For each control loop, its median in each round.
    pub control: std::collections::BTreeMap<String, Vec<f64>>,
    pub timeline: Vec<Window>,
    /// The step between the times that the file can hold; 0 where it is negligible.
    pub resolution_ns: f64,
}

impl Run {
    pub fn clock(&self) -> Clock {
        self.rows.first().map_or(Clock::Unknown, |row| row.clock)
    }

    pub fn device(&self) -> &str {
        self.rows.first().map_or("", |row| &row.device)
    }

    pub fn kernel(&self) -> &str {
        self.rows.first().map_or("", |row| &row.kernel)
    }

    /// The device, kernel and clock: the words that go with every number shown.
    pub fn provenance(&self) -> String {
        provenance::describe(self.device(), self.kernel(), self.clock())
    }

    /// Why these figures are not a NIC's, if they are not.
    pub fn caveat(&self) -> Option<String> {
        let kind = DeviceKind::of(self.environment.get("device_kind"), self.device());
        provenance::caveat(kind, self.clock())
    }

    /// The options that the rows name in their notes, such as `--cold`.
    pub fn noted_options(&self) -> Vec<String> {
        distinct(self.rows.iter().flat_map(Row::noted_options))
            .into_iter()
            .map(String::from)
            .collect()
    }

    pub fn is_incomplete(&self) -> bool {
        self.environment
            .get("complete")
            .is_some_and(|value| value.eq_ignore_ascii_case("false"))
    }
}

/// The distinct items, in the order in which they first appear.
pub fn distinct<T: Eq + std::hash::Hash + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::HashSet::new();
    items
        .into_iter()
        .filter(|item| seen.insert(item.clone()))
        .collect()
}
