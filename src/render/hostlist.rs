//! Lists of hosts in Slurm's notation, as in `node[01-03,07],login`.

use crate::model::group_by;
use itertools::Itertools;

/// In prose, at most this many ranges share a pair of brackets, so that a long list can be wrapped.
const RANGES_IN_A_WORD: usize = 4;

/// For `srun -w`.
pub fn argument<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    words(names, usize::MAX)
        .into_iter()
        .map(|(word, _)| word)
        .join(",")
}

/// For a reader. After `most` words, it only counts the other hosts.
pub fn prose<'a>(names: impl IntoIterator<Item = &'a String>, most: usize) -> String {
    let words = words(names, RANGES_IN_A_WORD);
    let shown = words.iter().take(most).map(|(word, _)| word).join(", ");
    match words.iter().skip(most).map(|(_, hosts)| hosts).sum() {
        0usize => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// The name without its domain, split before the number at its end. Sorting by this puts `node9` before `node10`.
pub fn parts(name: &str) -> (&str, Option<u64>, &str) {
    let short = match name.split_once('.') {
        Some((short, domain)) if domain.starts_with(char::is_alphabetic) => short,
        _ => name,
    };
    let (stem, digits) = short.split_at(short.trim_end_matches(|c: char| c.is_ascii_digit()).len());
    match digits.parse::<u32>() {
        Ok(number) if !stem.is_empty() => (stem, Some(number.into()), digits),
        _ => (short, None, ""),
    }
}

/// Each word of the list, with the number of its hosts.
fn words<'a>(
    names: impl IntoIterator<Item = &'a String>,
    most_ranges: usize,
) -> Vec<(String, usize)> {
    let sorted = names.into_iter().map(|name| parts(name)).sorted().dedup();
    let mut words = Vec::new();
    for ((stem, _), hosts) in group_by(sorted, |&(stem, number, _)| (stem, number.is_some())) {
        // Slurm pads every number of a range to the width of the first.
        let ranges = hosts.chunk_by(|&(_, number, digits), &(_, _, next)| {
            number.is_some_and(|it| format!("{:01$}", it + 1, digits.len()) == next)
        });
        for ranges in ranges.collect_vec().chunks(most_ranges) {
            let ends = |range: &&[(&str, _, &str)]| {
                [range[0].2, range[range.len() - 1].2]
                    .iter()
                    .dedup()
                    .join("-")
            };
            let (numbers, count) = (ranges.iter().map(ends).join(","), ranges.concat().len());
            words.push(match count {
                1 => (format!("{stem}{numbers}"), count),
                _ => (format!("{stem}[{numbers}]"), count),
            });
        }
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::collections::BTreeSet;

    /// Expands a word as Slurm does.
    fn expand(word: &str) -> Vec<String> {
        let Some((stem, ranges)) = word.trim_end_matches(']').split_once('[') else {
            return vec![word.into()];
        };
        let each = ranges.split(',').flat_map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            let numbers = first.parse::<u32>().unwrap()..=last.parse().unwrap();
            numbers.map(move |number| format!("{stem}{number:00$}", first.len()))
        });
        each.collect()
    }

    #[test]
    fn numbers_fold_and_domains_go() {
        let names = [
            "n10.example.org",
            "n9",
            "login",
            "gpu03",
            "gpu01",
            "gpu02",
            "gpu07",
        ];
        let names = names.map(String::from);
        assert_eq!(argument(&names), "gpu[01-03,07],login,n[9-10]");
        assert_eq!(prose(&names, 1), "gpu[01-03,07] and 3 more");
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_list_expands_to_its_names(names in prop::collection::btree_set("[ab]?[019]{0,3}b?[019]{1,3}", 1..60)) {
            let words = words(&names, RANGES_IN_A_WORD);
            let expanded = words.iter().flat_map(|(word, _)| expand(word)).collect_vec();
            prop_assert_eq!(expanded.len(), words.iter().map(|(_, count)| count).sum::<usize>());
            prop_assert_eq!(BTreeSet::from_iter(expanded), names);
        }
    }
}
