//! The lines that name the device, kernel and clock of each side.

use crate::analysis::{PooledRuns, caveat};
use itertools::Itertools;

/// What tells apart two devices of one name.
const TELLING_KEYS: [&str; 4] = ["host", "board", "firmware", "driver_version"];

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
    let differs = |key: &&str| {
        !sides
            .iter()
            .filter_map(|side| side.run.environment.get(key))
            .all_equal()
    };
    let unlike = TELLING_KEYS.into_iter().filter(differs).collect_vec();
    let lines = sides.iter().zip(roles).map(|(side, role)| {
        let incomplete = side.run.is_incomplete().then_some("incomplete");
        let own = unlike
            .iter()
            .filter_map(|key| Some(format!("{key} {}", side.run.environment.get(key)?)));
        let remarks = flags(side).into_iter().chain(incomplete).map(String::from);
        let remarks = own.chain(remarks).map(|remark| format!(", {remark}"));
        format!("{role}{}{}", side.title(), remarks.collect::<String>())
    });
    lines
        .chain(sides.iter().filter_map(|side| caveat(&side.run)).unique())
        .collect()
}
