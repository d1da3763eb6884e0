//! The key-value record of a run's machine and options.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use std::ffi::OsStr;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Environment(IndexMap<String, String>);

impl Environment {
    /// The prefix of the keys of options that change what is measured.
    pub const OPTION: &str = "option.";

    /// Runs that took turns with each other share a value of this key.
    pub const PAIRING: &str = "pairing";
    /// The runs of one `--runs` share a value of this key. The next two have their count, and this run's number.
    pub const SERIES: &str = "series";
    pub const SERIES_RUNS: &str = "series_runs";
    pub const SERIES_RUN: &str = "series_run";
    /// True in a run that only measures again what a comparison has left in doubt.
    pub const REPEAT: &str = "repeat";
    pub const COMPILER: &str = "kernel_compiler";
    pub const CONFIG: &str = "kernel_config";
    pub const QEMU: &str = "qemu";
    pub const IPC_LOCK: &str = "ipc_lock";
    /// How many rows the finished run wrote to summary.csv.
    pub const SUMMARY_ROWS: &str = "summary_rows";
    /// The median time of the control loop.
    pub const CONTROL_NS: &str = "pacing_ns";
    /// That median over the loop's least time.
    pub const CONTROL_SPREAD: &str = "control_spread";
    /// How long the run waited for other work to end, by making calls again.
    pub const WAITED_MS: &str = "waited_ms";
    /// How many regions other processes had on the device: at the start and, after a space, at the end.
    pub const OTHER_REGIONS: &str = "other_regions";
    /// Each size of transparent huge page, with its setting.
    pub const THP_SIZES: &str = "thp_sizes";
    /// The prefix of the keys of kernel settings.
    pub const SYSCTL: &str = "sysctl.";

    /// The value of `front` in a trace's record.
    pub const TRACE_FRONT: &str = "trace";

    pub fn parsed<T: std::str::FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.0.insert(key.into(), value.to_string());
    }

    /// A value that is not known is recorded as empty, so that every run has the same keys.
    pub fn set_or_empty(&mut self, key: &str, value: Option<impl ToString>) {
        self.set(
            key,
            value.map(|value| value.to_string()).unwrap_or_default(),
        );
    }

    /// Records a variable so that an empty value differs from an unset one, because libraries treat them differently.
    pub fn set_variable(&mut self, key: &str, value: Option<impl AsRef<OsStr>>) {
        let value = value.map(|value| format!("set to '{}'", value.as_ref().display()));
        self.set_or_empty(key, value);
    }

    pub fn set_option(&mut self, name: &str, value: impl ToString) {
        self.set(&format!("{}{name}", Self::OPTION), value);
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    /// An empty value counts as absent.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0
            .get(key)
            .map(String::as_str)
            .filter(|value| !value.is_empty())
    }

    /// Whether the key is there at all, even if it is empty.
    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    /// The value, or "unset" if it is empty.
    pub fn or_unset(value: &str) -> &str {
        if value.is_empty() { "unset" } else { value }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .map(|(key, value)| (key.as_str(), value.as_str()))
    }
}
