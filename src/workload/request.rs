//! The flags that every measuring command shares.

use super::bench::Settings;
use super::case::{Case, Workload};
use super::declaration::Role;
use super::plan::{Overtime, Plan, Storage};
use super::repetitions::Repetitions;
use super::{counted, modes};
use crate::device::{self, Access, GET_VERBS, Info};
use crate::model::units::{self, Sizes};
use crate::model::{Clock, DeviceChoice, Environment, Error, Mode, Result, State};
use crate::sys::ranges::Set;
use crate::sys::{console, cpus, host, nodes};
use crate::{memory, probe};
use clap::value_parser;
use itertools::{Itertools, iproduct};
use std::sync::Arc;
use std::time::Duration;

/// A workload's subcommand: a [`Request`] and flags of its own. Its doc comment is its help.
pub trait Command: clap::Args {
    /// The flags of the example in its help.
    const EXAMPLE: &str;
    /// Flags with which it tries one small case in each mode, for `doctor --self-test`.
    const SMALL_TRIAL: &str = "-s 64K -n 3";

    fn plan(self) -> Result<Plan>;
}

const USUAL_PACE: Repetitions = Repetitions {
    least: 3,
    most: 1000,
    budget: Duration::from_millis(8),
};

/// What to measure, and where.
#[derive(clap::Args, Default)]
pub struct Selection {
    /// A verbs device, io_uring, ucx, libfabric, cuda or cuda:N; several take turns [default: the NIC with the fastest active port, else io_uring]
    #[arg(
        help_heading = "What to measure",
        short,
        long,
        alias = "ib-dev",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub device: Vec<String>,
    /// Kinds of memory and registration [default: plain,odp,contiguous]
    #[arg(help_heading = "What to measure", long, value_name = "A,B", value_delimiter = ',', value_parser = modes::Parser)]
    pub modes: Vec<Mode>,
    /// A list (4K,3000,1.5GiB) or a doubling range (1..1G); K, KB and KiB all mean 1024
    #[arg(help_heading = "What to measure", short, long, alias = "size", value_parser = units::parse_sizes, allow_negative_numbers = true)]
    pub sizes: Option<Sizes>,
    /// Start the data this far into its buffer, and the region at the page boundary at or below it; the sweep takes a list (0,64,8K)
    #[arg(help_heading = "What to measure", long, value_name = "BYTES", default_value = "0", value_delimiter = ',', value_parser = units::parse_bytes, allow_negative_numbers = true)]
    pub offset: Vec<u64>,
    /// Start the region at the data, not at the page's boundary
    #[arg(help_heading = "What to measure", long)]
    pub unaligned: bool,
    /// Rights to ask for besides local-write
    #[arg(
        help_heading = "What to measure",
        long,
        value_name = "A,B",
        value_delimiter = ',',
        ignore_case = true
    )]
    pub access: Vec<Access>,
    /// Where the pages are when a registration begins
    #[arg(help_heading = "What to measure", long, default_value = "touched")]
    pub state: State,
    #[command(flatten)]
    pub memory: memory::Options,
}

#[derive(clap::Args, Default)]
pub struct Repetition {
    /// Timed calls of each size and mode in each round [default: what fits in a time budget]
    #[arg(help_heading = "How often, and on which CPU", short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    pub iters: Option<u64>,
    /// Rounds: fresh processes in which to repeat it all [default: up to 10, and in the sweep more where they disagree; fewer in the lab]
    #[arg(help_heading = "How often, and on which CPU", long, value_name = "N", value_parser = value_parser!(u64).range(1..=10_000))]
    pub rounds: Option<u64>,
    /// Seed for the order of the measurements [default: random, and recorded]
    #[arg(help_heading = "How often, and on which CPU", long, value_name = "N")]
    pub seed: Option<u64>,
    /// Fail a measurement that makes no progress for this long [default: 60, and more for a large size]
    #[arg(help_heading = "How often, and on which CPU", long, value_name = "SECONDS", value_parser = units::parse_seconds)]
    pub stuck_after: Option<Duration>,

    /// Run on this CPU
    #[arg(help_heading = "How often, and on which CPU", long, value_name = "N")]
    pub cpu: Option<usize>,
    /// Take memory from this NUMA node and, without --cpu, run on its CPUs [default: prefer the NIC's]
    #[arg(help_heading = "How often, and on which CPU", long, value_name = "N")]
    pub numa_node: Option<usize>,
    /// Do not move to the NIC's NUMA node
    #[arg(help_heading = "How often, and on which CPU", long)]
    pub no_numa: bool,
}

#[derive(clap::Args, Default)]
pub struct Request {
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub repetition: Repetition,
    #[command(flatten)]
    pub storage: Storage,
}

impl Repetition {
    pub fn cpus(&self) -> Result<Set> {
        self.numa_node.into_iter().try_for_each(nodes::check)?;
        cpus::choose(self.cpu, self.numa_node)
    }

    /// The number of rounds. `usual` is the command's default on real hardware.
    fn rounds(&self, usual: u64) -> u64 {
        let most = if host::clock() == Clock::Emulated {
            3
        } else {
            usual
        };
        self.rounds.unwrap_or(counted::rounds(usual.min(most)))
    }
}

impl Request {
    /// Every size in every mode, on one thread with nothing held. `sizes` is the command's default.
    pub fn cases(&self, workload: impl Workload + 'static, sizes: &str) -> Result<Vec<Case>> {
        self.cases_in(&modes::defaults_in(self.selection.state), workload, sizes)
    }

    /// Like [`Self::cases`], for a command with default modes of its own.
    pub fn cases_in(
        &self,
        usual: &[Mode],
        workload: impl Workload + 'static,
        sizes: &str,
    ) -> Result<Vec<Case>> {
        let Selection { modes, offset, .. } = &self.selection;
        let modes = if modes.is_empty() { usual } else { modes };
        let Sizes(sizes) = self
            .selection
            .sizes
            .clone()
            .map_or_else(|| units::parse_sizes(sizes), Ok)?;
        let workload: Arc<dyn Workload> = Arc::new(workload);
        let smallest = sizes.iter().min();
        let (declared, offsets) = (workload.declaration(), rising(offset.clone()));
        if offsets.len() > 1 && declared.role != Role::Core {
            return Err(Error::new(format!("{} takes one --offset", declared.name))
                .hint("make a run for each offset, and set them against each other with mrbench compare"));
        }
        let points = iproduct!(modes.iter().unique(), &offsets, &sizes)
            .filter(|&(mode, _, size)| declared.depends_on_size(mode) || Some(size) == smallest);
        let cases = points.map(|(mode, &offset, &size)| Case {
            workload: workload.clone(),
            mode: mode.clone(),
            size,
            offset,
            threads: 1,
            held: 0,
        });
        Ok(cases.collect())
    }

    /// Checks the request against the host. `rounds` is the command's default on real hardware.
    pub fn plan(&self, cases: Vec<Case>, rounds: u64) -> Result<Plan> {
        let Self {
            selection,
            repetition,
            storage,
        } = self;
        repetition.cpus()?;
        self.check_memory_flags(&cases)?;
        if cfg!(debug_assertions) {
            console::warn(
                "this is a debug build, which adds to every figure; build with --release",
            );
        }
        let (devices, choice) = device::choose(&selection.device)?;
        let mut facts = Environment::default();
        facts.set_or_empty("label", storage.label.as_ref());
        facts.set("front", "cli");
        facts.set(DeviceChoice::KEY, choice.name());
        facts.set_or_empty("iters", repetition.iters);
        facts.set_option("offset", rising(selection.offset.clone()).iter().join(" "));
        Ok(Plan {
            settings: Settings {
                repetitions: repetition
                    .iters
                    .map_or(counted::repetitions(USUAL_PACE), Repetitions::exactly),
                patience: None,
                unaligned: selection.unaligned,
                state: selection.state,
                memory: memory::Options {
                    is_attached: selection.state == State::Attached,
                    ..selection.memory.clone()
                },
                access: self.extra_rights(&devices)?,
                cpu: repetition.cpu,
                numa_node: repetition.numa_node,
                home_node: None,
                probes: probe::requested()?,
                profiler: None,
                raw: storage.raw,
                takes_turns: false,
                in_batches: false,
            },
            devices,
            cases,
            rounds: repetition.rounds(rounds),
            // The seed is kept small enough that a spreadsheet does not round it.
            seed: repetition
                .seed
                .unwrap_or_else(|| fastrand::u64(..1_000_000_000)),
            stuck_after: repetition.stuck_after,
            overtime: Overtime::None,
            skips_round: |_, _| false,
            in_step_with_peer: false,
            stays_near_device: !repetition.no_numa
                && repetition.cpu.or(repetition.numa_node).is_none(),
            variables: Vec::new(),
            facts,
            storage: storage.clone(),
        })
    }

    /// Refuses a flag that has no effect on these cases, because the user would believe that it had one.
    fn check_memory_flags(&self, cases: &[Case]) -> Result<()> {
        let Selection { state, memory, .. } = &self.selection;
        if let Some(case) = cases
            .iter()
            .find(|case| *state != State::Touched && !case.workload.takes_state())
        {
            return Err(Error::new(format!(
                "{} touches its buffer before it registers it, so it takes no --state",
                case.workload.declaration().name
            ))
            .hint(
                "--state works with sweep, threads, held, churn, reopen, first-access and startup",
            ));
        }
        let modes = cases.iter().map(|case| &case.mode).unique().collect_vec();
        memory.check_used(&modes)
    }

    fn extra_rights(&self, devices: &[Info]) -> Result<Vec<Access>> {
        let mut rights = rising(self.selection.access.clone());
        rights.retain(|&right| right != Access::LocalWrite);
        match devices.iter().find(|device| !device.can.access_rights) {
            Some(device) if !rights.is_empty() => Err(Error::new(format!(
                "{} has no access rights to set with --access",
                device.name
            ))
            .hint(GET_VERBS)),
            _ => Ok(rights),
        }
    }
}

/// Sorted, and without repeats.
pub fn rising<T: Ord>(items: Vec<T>) -> Vec<T> {
    items.into_iter().sorted().dedup().collect()
}
