//! The run folder: its writer, and a reader that also takes other tools' files.

mod claim;
mod folder;
mod lines;
pub mod read;
pub mod table;

pub use claim::{
    Contents, Vacancy, copy_run, is_part_of_a_run, lock, runs_of_earlier_jobs,
    start_of_rank_folders,
};
pub use folder::Folder;
pub use lines::{Placement, SummaryLine};

use std::path::{Path, PathBuf};

/// The version of the run folder's layout.
pub const FORMAT: u32 = 1;

/// Calls stored per cell and round. Odd, so that the round's median is among them.
pub const STORED_CALLS: u64 = 51;

pub const SUMMARY: &str = "summary.csv";
pub const CHART: &str = "chart.svg";
const SAMPLES: &str = "samples.csv";
pub const ENVIRONMENT: &str = "environment.csv";
const CONTROL: &str = "control.csv";
const PLACEMENT: &str = "placement.csv";
const PROFILE: &str = "profile.csv";
const TIMELINE: &str = "timeline.csv";
pub const CALLS: &str = "calls.csv";
pub const UNFINISHED: &str = "unfinished.csv";
pub const STACKS: &str = "stacks.csv";
pub const PROCESSES: &str = "processes.csv";
pub const DOMAINS: &str = "domains.csv";
pub const TRACE_FILES: [&str; 5] = [CALLS, UNFINISHED, DOMAINS, STACKS, PROCESSES];

/// The prefix of a run's subfolders that hold the same run after further boots of the lab.
pub const LATER_BOOT: &str = "boot-";

/// The subfolder in which `cargo bench` keeps the repeats of a run.
pub const REPEATS: &str = "repeats";

/// The runs inside a run's folder that belong to it: its later boots, and its repeats.
fn later_parts(run: &Path) -> impl Iterator<Item = PathBuf> {
    [LATER_BOOT.into(), format!("{REPEATS}/")]
        .into_iter()
        .flat_map(move |prefix| {
            let folders = (2..).map(move |number| run.join(format!("{prefix}{number}")));
            folders.take_while(|folder| folder.join(SUMMARY).is_file())
        })
}
