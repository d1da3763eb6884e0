//! The flags with which a command judges as a comparison did.

use crate::analysis::{Criteria, Matching};
use crate::model::units::compact_size;
use itertools::Itertools;

/// The flags that `sweep --baseline` shares with `compare`.
pub fn of_gate(criteria: &Criteria) -> Vec<String> {
    let usual = Criteria::new(criteria.threshold, None);
    let percent = |own: f64, usual| (own != usual).then_some(own).iter().join("");
    let flags = words([
        (
            "--threshold",
            percent(criteria.threshold, Criteria::DEFAULT_THRESHOLD),
        ),
        ("--rule-out", percent(criteria.rule_out, usual.rule_out)),
        ("--ops", criteria.matching.ops.iter().join(",")),
    ]);
    flags
        .chain(criteria.strict.then(|| "--strict".into()))
        .collect()
}

pub fn of_compare(criteria: &Criteria) -> impl Iterator<Item = String> {
    let Matching {
        modes,
        offsets,
        sizes,
        ..
    } = &criteria.matching;
    let mut sizes = sizes.iter().map(|it| {
        [*it.start(), *it.end()]
            .map(compact_size)
            .iter()
            .dedup()
            .join("..")
    });
    of_gate(criteria).into_iter().chain(words([
        ("--modes", modes.iter().map(|it| it.label()).join(",")),
        ("--sizes", sizes.join(",")),
        ("--offset", offsets.iter().join(",")),
    ]))
}

/// Leaves out the flags that have no value.
fn words(flags: [(&str, String); 3]) -> impl Iterator<Item = String> {
    let given = flags.into_iter().filter(|(_, value)| !value.is_empty());
    given.flat_map(|(flag, value)| [flag.into(), value])
}
