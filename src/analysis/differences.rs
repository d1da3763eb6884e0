//! What else differed between runs.

use crate::results::{Environment, distinct};

pub struct Difference {
    pub key: String,
    /// One for each environment; empty where the key is absent.
    pub values: Vec<String>,
}

/// Keys that differ between any two runs, and so explain nothing.
pub fn is_incidental(key: &str) -> bool {
    [
        "time",
        "seed",
        "boot_id",
        "command_line",
        "label",
        "rank",
        "complete",
        "clock_overhead_ns",
    ]
    .contains(&key)
}

/// None unless every side has a record: a bare summary says nothing of its machine.
pub fn differences(environments: &[&Environment]) -> Option<Vec<Difference>> {
    environments
        .iter()
        .all(|environment| environment.iter().next().is_some())
        .then(|| {
            let keys = distinct(
                environments
                    .iter()
                    .flat_map(|environment| environment.iter().map(|(key, _)| key)),
            );
            let difference = |key: &str| Difference {
                key: key.into(),
                values: environments
                    .iter()
                    .map(|environment| environment.get(key).unwrap_or_default().into())
                    .collect(),
            };
            let all = keys
                .into_iter()
                .filter(|key| !is_incidental(key))
                .map(difference);
            all.filter(|difference| {
                difference
                    .values
                    .iter()
                    .any(|value| *value != difference.values[0])
            })
            .collect()
        })
}
