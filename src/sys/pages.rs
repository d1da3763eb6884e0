//! The page sizes that this host offers: base pages, transparent huge pages and hugetlb pools.

use super::files;
use super::nodes;
use super::ranges::Set;
use crate::model::units::{self, KIB};
use crate::model::{Error, Result};
use std::path::Path;
use std::sync::LazyLock;

pub const THP_SETTINGS: &str = "/sys/kernel/mm/transparent_hugepage";
const POOLS: &str = "/sys/kernel/mm/hugepages";

pub fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

pub fn thp_size() -> u64 {
    static SIZE: LazyLock<u64> = LazyLock::new(|| {
        // By default it is the range that one page of page table entries maps.
        let usual = page_size() * page_size() / 8;
        files::number(format!("{THP_SETTINGS}/hpage_pmd_size")).unwrap_or(usual)
    });
    *SIZE
}

pub fn thp_setting(name: &str) -> Option<String> {
    files::choice(format!("{THP_SETTINGS}/{name}"))
}

fn setting_of_size(size: u64, name: &str) -> String {
    format!("hugepages-{}kB/{name}", size / KIB)
}

/// Each size of transparent huge page that private memory can have, from the smallest, with its setting. Empty before Linux 6.8.
pub fn thp_sizes() -> Vec<(u64, String)> {
    let sizes = (page_size().ilog2() + 1..=thp_size().ilog2()).map(|order| 1 << order);
    let settings = sizes.map(|size| Some((size, thp_setting(&setting_of_size(size, "enabled"))?)));
    settings.flatten().collect()
}

/// Whether any size between a base page and [`thp_size`] is turned on for private memory.
pub fn has_mid_sizes() -> bool {
    thp_sizes()
        .iter()
        .any(|&(size, _)| size < thp_size() && check_thp(size, false).is_ok())
}

/// Fails unless this process can get transparent huge pages of this size by asking for them, in private memory or in a memfd.
pub fn check_thp(size: u64, is_shared: bool) -> Result<()> {
    let (general, on) = match is_shared {
        true => ("shmem_enabled", "advise"),
        false => ("enabled", "madvise"),
    };
    let pages = format!("transparent huge pages of {}", units::size(size));
    let own = setting_of_size(size, general);
    let file = match thp_setting(&own).as_deref() {
        None if size != thp_size() || thp_setting(general).is_none() => {
            let error = Error::unsupported(format!("this kernel has no {pages}"));
            return Err(error.hint(
                "they need CONFIG_TRANSPARENT_HUGEPAGE and, for the smaller sizes, Linux 6.8",
            ));
        }
        None | Some("inherit") => general,
        Some(_) => &own,
    };
    if thp_setting(file).is_none_or(|setting| ["never", "deny"].contains(&&*setting)) {
        let whose = if is_shared { " for shared memory" } else { "" };
        return Err(Error::unsupported(format!("{pages} are off{whose}"))
            .hint(format!("as root: echo {on} > {THP_SETTINGS}/{file}")));
    }
    if files::own_status().and_then(|status| status.thp_enabled) == Some(false) {
        return Err(
            Error::unsupported(format!("{pages} are off for this process"))
                .hint("start it from a process that has not set PR_SET_THP_DISABLE"),
        );
    }
    Ok(())
}

/// Whether private memory can get the usual transparent huge pages.
pub fn thp_enabled() -> bool {
    check_thp(thp_size(), false).is_ok()
}

/// The free memory that could be given out as transparent huge pages without compacting it.
pub fn free_in_huge_blocks() -> Option<u64> {
    let least_order = (thp_size() / page_size()).ilog2() as usize;
    let text = files::text("/proc/buddyinfo")?;
    // A line is as in "Node 0, zone Normal", and then the number of free blocks of each order.
    let blocks = text.lines().flat_map(|line| {
        line.split_whitespace()
            .skip(4)
            .enumerate()
            .skip(least_order)
    });
    blocks
        .map(|(order, count)| Some(count.parse::<u64>().ok()? * (page_size() << order)))
        .sum()
}

/// A hugetlb pool, counted in pages.
pub struct Pool {
    pub page_size: u64,
    pub total: u64,
    pub free: u64,
    overcommit: u64,
}

impl Pool {
    /// From the smallest pages to the largest.
    pub fn all() -> Vec<Self> {
        let mut pools: Vec<_> = files::entries(POOLS)
            .iter()
            .filter_map(|folder| Self::read(folder))
            .collect();
        pools.sort_by_key(|pool| pool.page_size);
        pools
    }

    pub fn of(page_size: u64) -> Option<Self> {
        Self::all()
            .into_iter()
            .find(|pool| pool.page_size == page_size)
    }

    fn read(folder: &Path) -> Option<Self> {
        let name = files::name(folder);
        let kib: u64 = name
            .strip_prefix("hugepages-")?
            .strip_suffix("kB")?
            .parse()
            .ok()?;
        let count = |file: &str| files::number(folder.join(file)).unwrap_or(0);
        Some(Self {
            page_size: kib * KIB,
            total: count("nr_hugepages"),
            free: count("free_hugepages").saturating_sub(count("resv_hugepages")),
            overcommit: count("nr_overcommit_hugepages"),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.total == 0 && self.overcommit == 0
    }

    pub fn free_bytes(&self) -> u64 {
        self.free * self.page_size
    }

    /// The pool's free bytes on these nodes. `None` if the kernel can add pages when they are needed.
    pub fn free_bytes_on(&self, chosen: &Set) -> Option<u64> {
        let name = format!(
            "hugepages/hugepages-{}kB/free_hugepages",
            self.page_size / KIB
        );
        let each = chosen
            .iter()
            .map(|node| files::number(format!("{}/node{node}/{name}", nodes::FOLDER)));
        let pages = each.flatten().reduce(|a, b| a + b)?;
        (self.overcommit == 0).then_some(pages * self.page_size)
    }

    /// The shell command that gives the pool this many pages.
    pub fn how_to_fill(&self, pages: impl std::fmt::Display) -> String {
        format!(
            "as root: echo {pages} > {POOLS}/hugepages-{}kB/nr_hugepages",
            self.page_size / KIB
        )
    }
}
