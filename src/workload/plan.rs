//! A request that has been checked against the host, and turned into cases.

use super::bench::Settings;
use super::case::Case;
use crate::device::Info;
use crate::model::{Environment, Registration, Result};
use std::path::PathBuf;

pub struct Plan {
    pub devices: Vec<Info>,
    /// In the order of the rows; never empty. The first one's workload names the run.
    pub cases: Vec<Case>,
    pub settings: Settings,
    pub rounds: u64,
    pub seed: u64,
    /// Another process follows the same plan: keep the order, and stop at the first case that does not work.
    pub in_step_with_peer: bool,
    /// What the command adds to the environment record.
    pub facts: Environment,
    pub storage: Storage,
}

impl Plan {
    /// Refuses a plan that needs queue pairs on a device that has none.
    pub fn require_traffic(&self) -> Result<()> {
        self.devices
            .iter()
            .try_for_each(|device| device.check_traffic(Registration::Pinned))
    }
}

#[derive(clap::Args, Clone, Default)]
pub struct Storage {
    /// A name for the run, shown in tables and charts
    #[arg(long, value_name = "TEXT")]
    pub label: Option<String>,
    /// The run folder [default: a new one under results/]
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace a run that is already in the folder
    #[arg(long)]
    pub force: bool,
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
}
