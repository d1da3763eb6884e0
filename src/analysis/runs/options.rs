//! The one place that decides whether two runs were measured with the same options.

use super::differences::Difference;
use crate::memory;
use crate::model::{Row, Run};
use crate::workload::Settings;
use itertools::Itertools;
use std::collections::HashMap;

/// Each workload has options of its own, so an option that only one run knows is no difference.
pub fn option_differences(a: &Run, b: &Run) -> Vec<Difference> {
    let recorded = a.facts.options.iter().filter_map(|(name, value)| {
        let other = b.facts.options.get(name).filter(|&other| other != value)?;
        Some(Difference {
            key: name.clone(),
            values: vec![value.clone(), other.clone()],
        })
    });
    let mut found = recorded.collect_vec();
    // A summary that has lost its record still has the flags in its notes.
    if found.is_empty() && (common_flags(a) != common_flags(b) || !cells_agree(a, b)) {
        found.push(Difference {
            key: "the list of options".into(),
            values: vec![a.flags().join(" "), b.flags().join(" ")],
        });
    }
    found
}

/// Whether the option changes what a call has to do. The others only choose where, or from which program, it is made.
pub fn changes_the_work(option: &Difference) -> bool {
    let places = [
        "offset",
        "cpu",
        "numa_node",
        "what ran it",
        "fork protection",
        "the list of variables",
    ];
    !places
        .iter()
        .chain(&memory::PLACE_OPTIONS)
        .any(|name| *name == option.key)
}

/// Groups the items. Each joins the first group in which every run has the same options as its own.
pub fn group_by_options<T>(items: Vec<T>, run: impl Fn(&T) -> &Run) -> Vec<Vec<T>> {
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let agrees = |other: &T| option_differences(run(other), run(&item)).is_empty();
        match groups.iter_mut().find(|group| group.iter().all(agrees)) {
            Some(group) => group.push(item),
            None => groups.push(vec![item]),
        }
    }
    groups
}

fn common_flags(run: &Run) -> Vec<&str> {
    let is_common = |flag: &&str| Settings::FLAGS.iter().any(|start| flag.starts_with(start));
    run.flags().into_iter().filter(is_common).sorted().collect()
}

fn cells_agree(a: &Run, b: &Run) -> bool {
    let measured = a.rows.iter().filter(|row| row.is_ok());
    let measured: HashMap<_, &Row> = measured.map(|row| (&row.cell, row)).collect();
    b.rows.iter().filter(|row| row.is_ok()).all(|row| {
        measured
            .get(&row.cell)
            .is_none_or(|other| other.flags().eq(row.flags()))
    })
}
