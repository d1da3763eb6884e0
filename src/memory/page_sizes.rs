//! The sizes of the pages behind a range of any process.
//!
//! smaps counts only the usual huge pages, and only for each whole mapping. The frames show all sizes and their places, to root.

use super::{Extent, frames};
use crate::model::units::{GIB, rough_size, size, whole};
use crate::sys::pages::{self, page_size, thp_size};
use crate::sys::process::Process;
use itertools::Itertools;
use procfs::process::MemoryMap;
use serde::Serialize;
use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;

/// The frames of this much memory take up to about half a second to look at.
const MOST_WALKED: u64 = 8 * GIB;
const COMPOUND_TAIL: u64 = 1 << 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct PageSizes {
    /// For each page size, the resident bytes in such pages. Sizes that could not be told apart count as base pages.
    pub bytes: BTreeMap<u64, u64>,
    /// The largest page size that could map the whole range, if that is known.
    #[serde(rename = "page_bytes")]
    pub smallest: Option<u64>,
    /// Where the first of the smallest pages is, if there are also larger ones and that is known.
    #[serde(rename = "small_page_offset")]
    pub offset_of_smallest: Option<u64>,
}

impl PageSizes {
    /// `areas` are the process's mappings, with the details of smaps.
    pub fn of(process: &Process, areas: &[MemoryMap], range: Extent) -> Self {
        let start = range.address / page_size() * page_size();
        let end = range
            .address
            .saturating_add(range.length)
            .min(1 << 62)
            .next_multiple_of(page_size());
        let pages = Extent {
            address: start,
            length: end.saturating_sub(start),
        };
        let rough = Self::of_areas(areas, pages);
        let is_open = rough.smallest.is_none()
            || (rough.bytes.len() > 1 && rough.offset_of_smallest.is_none());
        let exact =
            (is_open && pages.length <= MOST_WALKED).then(|| Self::of_frames(process, pages));
        exact.flatten().unwrap_or(rough)
    }

    /// `parts` has the page size and the bytes of each part of a range, in order.
    fn of_parts(parts: Vec<(u64, u64)>) -> Self {
        let bytes: BTreeMap<_, _> = parts
            .iter()
            .copied()
            .into_grouping_map()
            .sum()
            .into_iter()
            .collect();
        let smallest = bytes.keys().next().copied();
        let larger = parts.iter().take_while(|(page, _)| Some(*page) != smallest);
        let offset_of_smallest = (bytes.len() > 1).then(|| larger.map(|(_, bytes)| bytes).sum());
        Self {
            bytes,
            smallest,
            offset_of_smallest,
        }
    }

    fn of_areas(areas: &[MemoryMap], range: Extent) -> Self {
        let (mut parts, mut is_placed, mut is_sure) = (Vec::new(), true, true);
        let has_mid_sizes = pages::has_mid_sizes();
        for area in areas {
            let (start, end) = area.address;
            let own = end
                .min(range.address + range.length)
                .saturating_sub(start.max(range.address));
            let figure = |name| area.extension.map.get(name).copied().unwrap_or(0);
            let huge: u64 = ["AnonHugePages", "ShmemPmdMapped", "FilePmdMapped"]
                .map(figure)
                .iter()
                .sum();
            let (resident, pooled) = (figure("Rss"), figure("KernelPageSize"));
            if own > 0 && pooled > page_size() {
                parts.push((pooled, own));
            } else if own > 0 && resident > 0 {
                // For a part of a mapping, this is an estimate.
                let own = own.min(resident);
                let own_huge = (u128::from(huge) * u128::from(own) / u128::from(resident)) as u64;
                let is_mixed = own_huge > 0 && own_huge < own;
                is_placed &= !is_mixed;
                is_sure &= own_huge == own || ((own_huge == 0 || own > huge) && !has_mid_sizes);
                parts.extend(
                    [
                        (thp_size(), own_huge),
                        (page_size(), own.saturating_sub(own_huge)),
                    ]
                    .into_iter()
                    .filter(|it| it.1 > 0),
                );
            }
        }
        let found = Self::of_parts(parts);
        Self {
            smallest: found.smallest.filter(|_| is_sure),
            offset_of_smallest: found.offset_of_smallest.filter(|_| is_placed && is_sure),
            ..found
        }
    }

    fn of_frames(process: &Process, range: Extent) -> Option<Self> {
        let (flags, frames) = (
            File::open("/proc/kpageflags").ok()?,
            frames::of_process(process, range)?,
        );
        let is_tail = |frame: u64| {
            let mut word = [0; 8];
            flags.read_exact_at(&mut word, 8 * frame).is_ok()
                && u64::from_ne_bytes(word) & COMPOUND_TAIL != 0
        };
        let parts = folios(&frames, is_tail).into_iter();
        Some(Self::of_parts(
            parts
                .map(|(whole, own)| (whole * page_size(), own * page_size()))
                .collect(),
        ))
    }

    /// The size of the pages that hold the most bytes.
    pub fn commonest(&self) -> Option<u64> {
        self.bytes
            .iter()
            .max_by_key(|(_, bytes)| **bytes)
            .map(|(page, _)| *page)
    }

    /// Continues the words "the range has": its pages, and what they mean for a NIC. `None` if it is known to be all in pages of `base` bytes.
    pub fn in_words(&self, base: u64) -> Option<String> {
        let (&least, _) = self.bytes.first_key_value()?;
        let (&largest, _) = self
            .bytes
            .last_key_value()
            .filter(|&(&it, _)| it > base || self.smallest.is_none())?;
        let all = self
            .bytes
            .values()
            .fold(0, |sum: u64, it| sum.saturating_add(*it));
        let parts = self
            .bytes
            .iter()
            .rev()
            .map(|(&page, &bytes)| match self.smallest {
                None if page == base => {
                    format!("about {} in base or mid-size pages", rough_size(bytes))
                }
                _ => format!("{} in pages of {}", rough_size(bytes), size(page)),
            });
        let mut text = parts.format(" and ").to_string();
        match self.smallest {
            None => {
                text += &format!(
                    ". Only root can tell those apart, in a range of up to {}",
                    size(MOST_WALKED)
                )
            }
            Some(_) if least == largest => {}
            Some(_) => {
                let place = self
                    .offset_of_smallest
                    .map_or("at an offset that only root can find".into(), |it| {
                        format!("at offset {}", rough_size(it))
                    });
                let [many, few] = [least, largest].map(|page| whole(all.div_ceil(page) as f64));
                text += &format!(
                    ". The first page of {} is {place}. A NIC maps a region with one page size, so this one takes {many} entries, not {few}",
                    size(least)
                );
            }
        }
        Some(text)
    }
}

/// For each folio in turn: how many frames it has, and how many of those are in `frames`. A folio of two frames, which private memory never has, may count as two pages.
fn folios(frames: &[u64], is_tail: impl Fn(u64) -> bool) -> Vec<(u64, u64)> {
    let (mut found, mut rest) = (Vec::<(u64, u64)>::new(), frames);
    while let Some(&frame) = rest.first() {
        // Asking the kernel is slow, so a frame is asked about only if its neighbours suggest a folio, or are not known.
        let may_begin = frame % 4 == 0 && rest.get(3).is_none_or(|&it| it == frame + 3);
        // A tail is any frame of a folio but its first. Folios are aligned, so an aligned block of 2^order frames lies in one
        // folio if the frame at its middle is a tail.
        let blocks = (1..32)
            .map(|order| 1 << order)
            .take_while(|_| may_begin || found.is_empty());
        let whole = blocks
            .take_while(|pages| is_tail(frame / pages * pages + pages / 2))
            .last()
            .unwrap_or(1);
        let own = rest
            .iter()
            .zip(frame..frame / whole * whole + whole)
            .take_while(|(a, b)| *a == b)
            .count();
        found.push((whole, own as u64));
        rest = &rest[own..];
    }
    found
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn folios_are_found_even_if_the_range_cuts_them(orders in proptest::collection::vec(proptest::sample::select(vec![0, 2, 4, 9]), 2..12), cut in 0..4u64) {
        let mut expected = orders.iter().map(|order| (1u64 << order, 1u64 << order)).collect_vec();
        let mut frames = (1..).zip(&expected).flat_map(|(at, (pages, _))| at * 512..at * 512 + pages).collect_vec();
        let tails: std::collections::HashSet<_> = frames.iter().copied().filter(|it| it % 512 != 0).collect();
        let (front, back) = (cut.min(expected[0].0 - 1), cut.min(expected[orders.len() - 1].0 - 1));
        frames.drain(..front as usize);
        frames.truncate(frames.len() - back as usize);
        expected[0].1 -= front;
        expected[orders.len() - 1].1 -= back;
        assert_eq!(folios(&frames, |it| tails.contains(&it)), expected);
    }
}
