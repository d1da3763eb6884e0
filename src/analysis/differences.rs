//! What else differed between runs.

use crate::model::Environment;
use itertools::Itertools;

pub struct Difference {
    pub key: String,
    /// One for each environment; empty where the key is absent.
    pub values: Vec<String>,
}

/// Keys that differ between any two runs, and so explain nothing.
const INCIDENTAL: [&str; 8] = [
    "time",
    "seed",
    "boot_id",
    "command_line",
    "label",
    "rank",
    "complete",
    "clock_overhead_ns",
];

/// None unless every run has a record: a bare summary says nothing of its machine.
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
        if !INCIDENTAL.contains(&key) && !values.clone().all_equal() {
            found.push(Difference {
                key: key.into(),
                values: values.map(String::from).collect(),
            });
        }
    }
    found
}
