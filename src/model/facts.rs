//! A run's environment.csv, parsed once into values.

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
    /// Whether the folder holds a trace, and so has no cells.
    pub is_trace: bool,
    /// The name of the file that a trace's recorder wrote, until it has been turned into CSV.
    pub raw_file: Option<String>,
    /// The shell command that would make the run again.
    pub command: Option<String>,
    /// Every choice that changes what is measured, by name. The value of an unset one is empty.
    pub options: IndexMap<String, String>,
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
