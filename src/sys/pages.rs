//! The page sizes that this host offers: base pages, transparent huge pages and hugetlb pools.

use super::files;
use super::nodes;
use super::ranges::Set;
use crate::model::units::KIB;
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

/// The setting of that name for [`thp_size`], which from Linux 6.8 can differ from the general one.
fn effective_thp_setting(name: &str) -> Option<String> {
    thp_setting(&format!("hugepages-{}kB/{name}", thp_size() / KIB))
        .filter(|setting| setting != "inherit")
        .or_else(|| thp_setting(name))
}

fn process_may_have_thp() -> bool {
    files::own_status().and_then(|status| status.thp_enabled) != Some(false)
}

/// Whether this process can get transparent huge pages by asking for them.
pub fn thp_enabled() -> bool {
    effective_thp_setting("enabled").is_some_and(|setting| setting != "never")
        && process_may_have_thp()
}

/// Like [`thp_enabled`], for a memfd.
pub fn shared_thp_enabled() -> bool {
    let setting = effective_thp_setting("shmem_enabled");
    setting.is_some_and(|setting| !["never", "deny"].contains(&&*setting)) && process_may_have_thp()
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
