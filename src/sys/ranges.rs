//! Sets of CPUs or NUMA nodes, which the kernel writes as `0-3,8`.

use super::files;
use itertools::Itertools;
use std::collections::BTreeSet;
use std::path::Path;

pub type Set = BTreeSet<usize>;

/// Empty if the file is not there.
pub fn read(path: impl AsRef<Path>) -> Set {
    parse(&files::text(path).unwrap_or_default())
}

fn parse(list: &str) -> Set {
    of(list.split(',').filter_map(|item| {
        let (low, high) = item.split_once('-').unwrap_or((item, item));
        Some((low.parse().ok()?, high.parse().ok()?))
    }))
}

pub fn of(ranges: impl IntoIterator<Item = (u32, u32)>) -> Set {
    ranges
        .into_iter()
        .flat_map(|(low, high)| low as usize..=high as usize)
        .collect()
}

pub fn show(set: &Set) -> String {
    let members = set.iter().collect_vec();
    let mut runs = members
        .chunk_by(|&&a, &&b| a + 1 == b)
        .map(|run| match run {
            [low, .., high] => format!("{low}-{high}"),
            _ => run[0].to_string(),
        });
    runs.join(",")
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_set_survives_being_written(set in proptest::collection::btree_set(0..40usize, 0..30)) {
        assert_eq!(parse(&show(&set)), set);
    }
}

#[test]
fn the_kernels_spelling() {
    assert_eq!(show(&[0, 1, 2, 8, 1500, 1501].into()), "0-2,8,1500-1501");
}
