//! The lines that name the device, kernel and clock of each side.

use crate::analysis::{PooledRuns, caveat};
use itertools::Itertools;

/// `roles` start the lines of two sides. `flags` gives those that a side was measured with.
pub fn sources<'a>(
    sides: &[&'a PooledRuns],
    roles: [&str; 2],
    flags: impl Fn(&'a PooledRuns) -> Vec<&'a str>,
) -> Vec<String> {
    let roles = roles
        .into_iter()
        .filter(|_| sides.len() == 2)
        .chain(std::iter::repeat(""));
    let lines = sides.iter().zip(roles).map(|(side, role)| {
        let incomplete = side.run.is_incomplete().then_some("incomplete");
        let remarks = flags(side)
            .into_iter()
            .chain(incomplete)
            .map(|remark| format!(", {remark}"));
        format!("{role}{}{}", side.title(), remarks.collect::<String>())
    });
    lines
        .chain(sides.iter().filter_map(|side| caveat(&side.run)).unique())
        .collect()
}
