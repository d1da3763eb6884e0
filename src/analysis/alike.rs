//! Which runs may be taken together: those that were measured with the same options.

use crate::model::{Environment, Run};
use crate::workload::Settings;
use itertools::Itertools;
use std::collections::HashMap;

/// Each item goes to the first group with all of whose runs it agrees.
pub fn alike<T>(items: Vec<T>, run: impl Fn(&T) -> &Run) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let fits = |group: &&mut Vec<T>| group.iter().all(|other| agree(run(other), run(&item)));
        match groups.iter_mut().find(fits) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

fn agree(a: &Run, b: &Run) -> bool {
    records_agree(&a.environment, &b.environment)
        && common_flags(a) == common_flags(b)
        && cells_agree(a, b)
}

/// Each workload has options of its own, so one that only one run has is no difference.
fn records_agree(a: &Environment, b: &Environment) -> bool {
    let is_setting = |key: &str| key.starts_with(Environment::OPTION) || key == "fork_safety";
    let variables = [a, b].map(|record| {
        record
            .iter()
            .filter(|(key, _)| key.starts_with("variable."))
            .sorted()
            .collect_vec()
    });
    variables[0] == variables[1]
        && a.keys()
            .filter(|key| is_setting(key) && b.has(key))
            .all(|key| a.get(key) == b.get(key))
}

/// A bare summary has only these to go by.
fn common_flags(run: &Run) -> Vec<&str> {
    let is_common = |flag: &&str| Settings::FLAGS.iter().any(|start| flag.starts_with(start));
    run.flags().into_iter().filter(is_common).sorted().collect()
}

fn cells_agree(a: &Run, b: &Run) -> bool {
    let measured: HashMap<_, _> = a
        .rows
        .iter()
        .filter(|row| row.is_ok())
        .map(|row| (&row.cell, row))
        .collect();
    b.rows.iter().filter(|row| row.is_ok()).all(|row| {
        measured
            .get(&row.cell)
            .is_none_or(|other| other.flags().eq(row.flags()))
    })
}
