//! The flags that every measuring command spells alike.

use crate::console;
use crate::device::Access;
use crate::error::{Error, Result};
use crate::host::{cpus, diagnose, environment};
use crate::memory::page_size;
use crate::mode::Mode;
use crate::render::{self, Format};
use crate::results::{Clock, Environment, distinct};
use crate::run::{self, Destination, Plan};
use crate::units::{self, Sizes};
use crate::workload::{Case, Pace, Settings, Workload};
use clap::value_parser;
use std::path::PathBuf;
use std::time::Duration;

/// What to measure, and where.
#[derive(clap::Args, Default)]
pub struct Selection {
    /// A verbs device, or io_uring; several alternate round by round [default: the first verbs device, else io_uring]
    #[arg(
        short,
        long,
        alias = "ib-dev",
        value_name = "NAME",
        value_delimiter = ','
    )]
    pub device: Vec<String>,
    /// Kinds of memory and registration [default: plain,odp,contiguous]
    #[arg(long, value_name = "A,B", value_delimiter = ',', ignore_case = true)]
    pub modes: Vec<Mode>,
    /// A list (4K,3000,1.5GiB) or a doubling range (1..1G); K, KB and KiB all mean 1024
    #[arg(short, long, alias = "size", value_parser = units::parse_sizes, allow_negative_numbers = true)]
    pub sizes: Option<Sizes>,
    /// Start the data this many bytes into a page; the region starts at the page's boundary
    #[arg(long, value_name = "N", default_value = "0", value_parser = parse_offset, allow_negative_numbers = true)]
    pub offset: u64,
    /// Start the region at the data, not at the page's boundary
    #[arg(long)]
    pub unaligned: bool,
    /// Rights to ask for besides local-write
    #[arg(long, value_name = "A,B", value_delimiter = ',', ignore_case = true)]
    pub access: Vec<Access>,
}

#[derive(clap::Args, Default)]
pub struct Repetition {
    /// Timed calls per cell and round [default: what fits in a time budget]
    #[arg(short = 'n', long, value_name = "N", value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    pub iters: Option<u64>,
    /// Fresh processes to repeat the plan in [default: up to 10; fewer in the lab]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=10_000))]
    pub rounds: Option<u64>,
    /// Seed for the order of cases [default: random, and recorded]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Run on this CPU
    #[arg(long, value_name = "N")]
    pub cpu: Option<usize>,
    /// Take memory from this NUMA node and, without --cpu, run on its CPUs
    #[arg(long, value_name = "N")]
    pub numa_node: Option<u32>,
}

#[derive(clap::Args, Default)]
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

#[derive(clap::Args, Default)]
pub struct Common {
    #[command(flatten)]
    pub selection: Selection,
    #[command(flatten)]
    pub repetition: Repetition,
    #[command(flatten)]
    pub storage: Storage,
}

pub fn parse_offset(text: &str) -> Result<u64> {
    let offset = units::parse_bytes(text)?;
    if offset >= page_size() {
        return Err(Error::new(format!(
            "an offset lies within a page: 0 to {}",
            page_size() - 1
        )));
    }
    Ok(offset)
}

impl Common {
    /// Every size in every mode. `sizes` is the command's default.
    pub fn cases(&self, workload: &Workload, sizes: &str) -> Result<Vec<Case>> {
        self.cases_in(&Mode::DEFAULT, workload, sizes)
    }

    /// As `cases`, for a command with default modes of its own.
    pub fn cases_in(&self, usual: &[Mode], workload: &Workload, sizes: &str) -> Result<Vec<Case>> {
        let Selection { modes, offset, .. } = &self.selection;
        let modes = if modes.is_empty() {
            usual.to_vec()
        } else {
            distinct(modes.iter().copied())
        };
        let Sizes(sizes) = self
            .selection
            .sizes
            .clone()
            .map_or_else(|| units::parse_sizes(sizes), Ok)?;
        Ok(Case::grid(workload, &modes, &sizes, *offset))
    }

    /// Checks the request against the host. `rounds` is the command's default on real hardware.
    pub fn plan(self, cases: Vec<Case>, rounds: u64) -> Result<Plan> {
        let Self {
            selection,
            repetition,
            storage,
        } = self;
        cpus::choose(repetition.cpu, repetition.numa_node)?;
        let devices = run::devices(&distinct(selection.device))?;
        let mut access = distinct(
            selection
                .access
                .into_iter()
                .filter(|&right| right != Access::LocalWrite),
        );
        access.sort();
        if !access.is_empty() && !devices.iter().all(|device| device.is_verbs()) {
            return Err(
                Error::new("io_uring has no access rights to set with --access")
                    .hint(diagnose::GET_VERBS),
            );
        }
        let budgeted = Pace {
            least: 3,
            most: 1000,
            budget: Duration::from_millis(8),
        };
        let (most_rounds, pace) = match environment::clock() {
            // Counts repeat, and a long burst would only measure the kernel's backlog of freeing.
            Clock::Counted => (
                1,
                Pace {
                    least: 3,
                    most: 31,
                    budget: Duration::from_millis(30),
                },
            ),
            Clock::Emulated => (3, budgeted),
            _ => (rounds, budgeted),
        };
        let mut facts = Environment::default();
        facts.set("label", storage.label.unwrap_or_default());
        facts.set("front", "cli");
        facts.set(
            "iters",
            repetition
                .iters
                .map(|iters| iters.to_string())
                .unwrap_or_default(),
        );
        facts.set_option("offset", selection.offset);
        Ok(Plan {
            devices,
            cases,
            settings: Settings {
                pace: repetition.iters.map_or(pace, Pace::exactly),
                unaligned: selection.unaligned,
                cold: false,
                access,
                cpu: repetition.cpu,
                numa_node: repetition.numa_node,
            },
            rounds: repetition.rounds.unwrap_or(rounds.min(most_rounds)),
            // Small enough to pass through a spreadsheet unchanged.
            seed: repetition
                .seed
                .unwrap_or_else(|| fastrand::u64(..1_000_000_000)),
            in_step_with_peer: false,
            facts,
            destination: Destination {
                out: storage.out,
                force: storage.force,
            },
            quiet: storage.quiet,
        })
    }
}

/// Carries out the plan, prints the results and gives the exit code.
pub fn measure(plan: &Plan, format: Format) -> Result<u8> {
    let runs = run::execute(plan)?;
    console::print(render::runs(&runs, format))?;
    Ok(run::exit_code(&runs))
}

/// A list of counts, rising and without repeats.
pub fn rising(mut counts: Vec<u64>) -> Vec<u64> {
    counts.sort_unstable();
    counts.dedup();
    counts
}
