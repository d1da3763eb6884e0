//! A run's environment.csv, parsed once into values.

use super::clock::Clock;
use super::layout::Layout;
use indexmap::IndexMap;
use jiff::Timestamp;

/// `None` means that environment.csv does not say. A summary without that file has no facts.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub complete: Option<bool>,
    pub summary_rows: Option<usize>,
    pub label: Option<String>,
    pub time: Option<Timestamp>,
    pub host: Option<String>,
    pub rank: Option<String>,
    /// The launch that the rank belongs to, and how many ranks that had.
    pub job: Option<String>,
    pub job_ranks: Option<usize>,
    pub boot_id: Option<String>,
    pub kernel_build: Option<String>,
    /// The options of the kernel's configuration that are set and bear on pinning.
    pub kernel_config: Option<Vec<String>>,
    pub has_ipc_lock: Option<bool>,
    pub page_size: Option<u64>,
    /// `None` also if the run had no base pages. A run whose record lacks the key had the natural layout.
    pub layout: Option<Layout>,
    pub device_kind: Option<String>,
    /// For a library: the device that it registers on.
    pub underlying_device: Option<String>,
    pub device_choice: Option<DeviceChoice>,
    /// Runs that took turns with each other have the same value.
    pub pairing: Option<String>,
    pub series: Option<Series>,
    /// Whether the run only measured again what a comparison had left in doubt.
    pub is_repeat: bool,
    pub cpu: Option<String>,
    /// The median time of the control loop.
    pub control_ns: Option<f64>,
    /// The control loop's median over its least time. It shows how busy the host was.
    pub control_spread: Option<f64>,
    /// The most regions that other processes were seen to have on the device.
    pub other_regions: Option<u64>,
    pub lab: Option<LabBoot>,
    pub made_by_cargo_bench: bool,
    /// Present if the folder holds a trace, and so has no cells.
    pub trace: Option<TraceFacts>,
    /// The shell command that would make the run again.
    pub command: Option<String>,
    /// Every choice that changes what is measured, by name. The value of an unset one is empty.
    pub options: IndexMap<String, String>,
}

#[derive(Clone, Debug, Default)]
pub struct TraceFacts {
    pub host: Option<String>,
    pub rank: Option<String>,
    pub job: Option<String>,
    pub kernel: String,
    pub clock: Clock,
    pub device_kind: Option<String>,
    pub page_size: u64,
    /// The name of the file that the recorder wrote, until it has been turned into CSV.
    pub raw_file: Option<String>,
    /// `all` or `pid N`, if the kernel's probes made the trace. Those do not count page faults.
    pub watched: Option<String>,
    pub began: Option<Timestamp>,
    /// None if mrbench was killed before the end.
    pub duration_ns: Option<u64>,
    /// The signal that ended the program.
    pub signal: Option<i32>,
    pub stopped: Option<Stop>,
    /// Whether `ulimit -f` allowed less than `--max-size`.
    pub is_under_ulimit: bool,
    pub gaps: Vec<Gap>,
    /// Calls that were made and could not be stored, before the recording stopped.
    pub lost_calls: u64,
    /// How many programs loaded the recorder.
    pub programs: Option<u64>,
    pub reached_other_hosts: bool,
    pub has_slingshot: bool,
    /// The host's memory in movable zones and CMA, and the rest, in which pages can be pinned.
    pub movable_bytes: u64,
    pub pinnable_bytes: u64,
    /// This field and the next count the whole host, during the run.
    pub migrated_bytes: u64,
    pub oom_kills: u64,
}

/// Something that kept the calls of one process from being recorded.
#[derive(Clone, Debug)]
pub struct Gap {
    /// `None` if only the calls of the process's children are missing.
    pub pid: Option<u32>,
    pub sentence: String,
}

impl Gap {
    /// The prefix of a gap's key in environment.csv. A number and the pid follow.
    pub const KEY: &str = "trace_gap.";

    pub fn key(&self, number: usize) -> String {
        let pid = self.pid.map(|pid| format!(".{pid}"));
        format!("{}{number}{}", Self::KEY, pid.unwrap_or_default())
    }
}

/// Why a recording ended before its program did.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stop {
    SizeLimit,
    CannotWrite,
}

impl Stop {
    pub const ALL: [Self; 2] = [Self::SizeLimit, Self::CannotWrite];

    pub fn name(self) -> &'static str {
        match self {
            Self::SizeLimit => "size limit",
            Self::CannotWrite => "cannot write",
        }
    }
}

impl TraceFacts {
    /// The value of `front` in a trace's record.
    pub const FRONT: &str = "trace";
    /// The value of [`Self::watched`] for every process.
    pub const ALL: &str = "all";

    pub fn was_cut_off(&self) -> bool {
        self.began.is_some() && self.duration_ns.is_none()
    }

    /// Whether the trace has every call of this process or, without a pid, of all processes.
    pub fn is_whole(&self, pid: Option<u32>) -> bool {
        let mut harmed = self.gaps.iter().filter_map(|gap| gap.pid).peekable();
        let is_loss_unplaced = self.lost_calls > 0 && harmed.peek().is_none();
        self.stopped.is_none()
            && !is_loss_unplaced
            && harmed.all(|own| pid.is_some_and(|pid| pid != own))
    }
}

/// The runs that one command made with `--runs`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Series {
    pub id: String,
    /// How many runs were asked for.
    pub runs: usize,
}

/// The boot of the lab in which a run was made.
#[derive(Clone, Debug)]
pub struct LabBoot {
    pub kernel_command_line: String,
    /// The part of the command line that came from `--append`, if the lab compared several boots.
    pub appended: Option<String>,
    /// The index of this boot among those that the lab compared.
    pub side: Option<u32>,
}

/// How a run got its device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceChoice {
    /// The user named it.
    Named,
    /// It was the first choice among the devices present.
    Default,
    /// It was taken because there was no verbs device.
    Fallback,
}

impl DeviceChoice {
    /// Its key in a run's record.
    pub const KEY: &str = "device_choice";

    pub fn name(self) -> &'static str {
        match self {
            Self::Named => "named",
            Self::Default => "default",
            Self::Fallback => "fallback",
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        [Self::Named, Self::Default, Self::Fallback]
            .into_iter()
            .find(|choice| choice.name() == name)
    }
}
