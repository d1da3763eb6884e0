//! What else differed between runs.

use crate::model::{DeviceChoice, Environment, NaturalFactor};
use itertools::Itertools;

#[derive(Clone)]
pub struct Difference {
    pub key: String,
    /// One for each environment; empty where the key is absent.
    pub values: Vec<String>,
}

/// The keys that an update of the kernel, the driver, the firmware or a library changes.
pub const UPDATED_KEYS: [&str; 6] = [
    "kernel",
    "kernel_build",
    "driver_version",
    "firmware",
    "libibverbs",
    "library_version",
];

/// Keys that differ between any two runs, and so explain nothing.
const INCIDENTAL: &[&str] = &[
    Environment::SERIES,
    Environment::SERIES_RUNS,
    Environment::SERIES_RUN,
    Environment::REPEAT,
    Environment::SUMMARY_ROWS,
    Environment::PAIRING,
    Environment::CONTROL_NS,
    Environment::CONTROL_SPREAD,
    Environment::WAITED_MS,
    Environment::OTHER_REGIONS,
    NaturalFactor::KEY,
    "rounds",
    "time",
    "seed",
    "boot_id",
    "command_line",
    "lab_command_line",
    "lab_append",
    "lab_side",
    "label",
    "rank",
    "job",
    "job_ranks",
    "complete",
    "clock_overhead_ns",
];

/// Whether a run can lack this key because the run is older than the key, or was killed. Its absence is then no difference.
fn is_not_in_every_run(key: &str) -> bool {
    let starts = [
        Environment::SYSCTL,
        DeviceChoice::KEY,
        Environment::COMPILER,
        Environment::CONFIG,
        Environment::QEMU,
        Environment::IPC_LOCK,
        Environment::THP_SIZES,
        "idle_states",
        "replay_complete",
        "memlock_inherited",
        "virtual_function",
        "link_",
        "pcie_",
    ];
    starts.iter().any(|start| key.starts_with(start)) || key.ends_with("_nodes_used")
}

/// Returns `None` unless every run has an environment.csv.
pub fn differences(environments: &[&Environment]) -> Option<Vec<Difference>> {
    environments
        .iter()
        .all(|environment| !environment.is_empty())
        .then(|| differing_keys(environments))
}

pub fn differing_keys(environments: &[&Environment]) -> Vec<Difference> {
    let mut found = Vec::new();
    for key in environments
        .iter()
        .flat_map(|environment| environment.keys())
        .unique()
    {
        let values = environments
            .iter()
            .map(|environment| environment.get(key).unwrap_or_default());
        let is_unknown = is_not_in_every_run(key)
            && !environments.iter().all(|environment| environment.has(key));
        if !INCIDENTAL.contains(&key) && !is_unknown && !values.clone().all_equal() {
            found.push(Difference {
                key: key.into(),
                values: values.map(String::from).collect(),
            });
        }
    }
    found
}
