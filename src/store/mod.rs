//! The run folder: its writer, and a reader that also takes other tools' files.

mod folder;
pub mod read;
mod summary;
pub mod table;

pub use folder::Folder;
pub use summary::SummaryLine;

/// The version of the run folder's layout.
pub const FORMAT: u32 = 1;

pub const SUMMARY: &str = "summary.csv";
const SAMPLES: &str = "samples.csv";
const ENVIRONMENT: &str = "environment.csv";
const CONTROL: &str = "control.csv";
const TIMELINE: &str = "timeline.csv";
