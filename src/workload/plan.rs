//! A request that has been checked against the host, and turned into cases.

use super::bench::Settings;
use super::case::Case;
use super::counted;
use crate::device::Info;
use crate::model::{Environment, Result, group_by};
use crate::sys::{cpus, nodes};
use std::path::PathBuf;
use std::time::Duration;

pub struct Plan {
    pub devices: Vec<Info>,
    /// In the order of the rows; never empty. The first one's workload names the run.
    pub cases: Vec<Case>,
    pub settings: Settings,
    pub rounds: u64,
    pub overtime: Overtime,
    /// Whether a case is left out of a round, to save time.
    pub skips_round: fn(&Case, u64) -> bool,
    pub seed: u64,
    /// Replaces each case's own [`Case::patience`].
    pub stuck_after: Option<Duration>,
    /// Whether a peer follows the same plan. The cases then keep their order, and the run stops at the first that does not work.
    pub in_step_with_peer: bool,
    /// Whether each device is measured from its own NUMA node.
    pub stays_near_device: bool,
    /// Set for the measuring processes, on top of this process's.
    pub variables: Vec<(String, String)>,
    /// What the command adds to the environment record.
    pub facts: Environment,
    pub storage: Storage,
}

/// More rounds, if a plan's own take less than this time.
#[derive(Clone, Copy)]
pub enum Overtime {
    None,
    ForAll(Duration),
    /// Only for the cases whose rounds disagree.
    ForUnsettled(Duration),
}

impl std::fmt::Display for Overtime {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::None => f.write_str("no more rounds"),
            Self::ForAll(limit) => write!(f, "more rounds, up to {limit:?} in all"),
            Self::ForUnsettled(limit) => {
                write!(f, "more rounds where they disagree, up to {limit:?} in all")
            }
        }
    }
}

impl Plan {
    /// Makes the next run the one of this number, in a subfolder of that name.
    pub fn set_run_number(&mut self, number: u64) {
        self.storage.run_number = Some(number);
        self.facts.set(Environment::SERIES_RUN, number);
    }

    pub fn settings_for(&self, device: &Info) -> Settings {
        Settings {
            home_node: self.home_node(device),
            memory: self.settings.memory.on_gpu(device.hardware.gpu),
            ..self.settings.clone()
        }
    }

    /// The NUMA node to prefer for this device. `None` if there is no choice of node, or if it has too few CPUs for the plan's threads.
    fn home_node(&self, device: &Info) -> Option<usize> {
        let node = device.hardware.numa_node.as_ref()?.parse().ok()?;
        let threads = self.cases.iter().map(|case| case.threads).max()?;
        let has_room = threads <= cpus::choose(None, Some(node)).ok()?.len() as u64;
        (self.stays_near_device && has_room && nodes::online().len() > 1).then_some(node)
    }

    /// The indexes of the cases that this round measures.
    pub fn cases_of(&self, round: u64) -> impl Iterator<Item = usize> {
        let is_left_out = move |case: &Case| {
            (self.skips_round)(case, round) || (round > 1 && case.workload.comes_first())
        };
        (0..self.cases.len()).filter(move |&index| !is_left_out(&self.cases[index]))
    }

    /// Whether the devices can take turns at each case. That needs memory for one buffer for each device.
    pub fn can_take_turns(&self) -> bool {
        // A case whose memory is not available at all needs no room.
        let fits = |case: &Case| {
            self.settings.memory(&case.mode).is_ok_and(|memory| {
                memory.real_page_size().map_or(true, |page| {
                    let bytes = case.span().next_multiple_of(page) * self.devices.len() as u64;
                    memory.check_room(bytes).is_ok()
                })
            })
        };
        let largest = group_by(&self.cases, |case| &case.mode.memory).into_values();
        let mut largest =
            largest.filter_map(|cases| cases.into_iter().max_by_key(|case| case.span()));
        counted::allows_turns() && largest.all(fits)
    }

    /// Refuses a plan that needs queue pairs on a device that has none.
    pub fn require_traffic(&self) -> Result<()> {
        self.devices.iter().try_for_each(Info::check_queue_pairs)
    }
}

#[derive(clap::Args, Clone, Default)]
pub struct Storage {
    /// A name for the run, shown in tables and charts
    #[arg(help_heading = "Output", long, value_name = "TEXT")]
    pub label: Option<String>,
    /// The run folder [default: a new one under results/]
    #[arg(help_heading = "Output", short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Replace a run that is already in the folder
    #[arg(help_heading = "Output", long)]
    pub force: bool,
    /// Keep every call in samples.csv, in place of 51 weighted ones from each round
    #[arg(help_heading = "Output", long)]
    pub raw: bool,
    /// Show no progress
    #[arg(help_heading = "Output", short, long)]
    pub quiet: bool,
    /// With `--runs`, this run's number, which names its folder.
    #[arg(skip)]
    pub run_number: Option<u64>,
    /// The number after the name of a rank's folder, if an earlier job has taken that name.
    #[arg(skip)]
    pub copy: Option<u64>,
}
