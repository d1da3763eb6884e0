//! The kinds of page that can back a buffer, and whether this host offers them.

use super::page_size;
use crate::error::{Error, Result};
use crate::host::files;
use crate::units::{self, KIB, MIB};

pub const THP_SETTINGS: &str = "/sys/kernel/mm/transparent_hugepage";
const POOLS: &str = "/sys/kernel/mm/hugepages";

/// What a mode asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backing {
    Base,
    /// Transparent huge pages, else a hugetlb pool.
    Huge,
    /// The hugetlb pool with this page size.
    Pool(u64),
}

/// Where a mapping's pages come from.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Source {
    Base,
    Transparent,
    Pool(u64),
}

impl Source {
    pub fn page(self) -> u64 {
        match self {
            Self::Base => page_size(),
            Self::Transparent => huge_page(),
            Self::Pool(page) => page,
        }
    }
}

impl Backing {
    /// The size of the pages that this backing prefers.
    pub fn page(self) -> u64 {
        match self {
            Self::Base => page_size(),
            Self::Huge => huge_page(),
            Self::Pool(page) => page,
        }
    }

    /// The free bytes of the hugetlb pool, if that is where the pages would come from.
    pub fn pool_capacity(self) -> Result<Option<u64>> {
        match self.sources()?[0] {
            Source::Pool(page) => Ok(Some(Pool::stocked(page)?.free * page)),
            _ => Ok(None),
        }
    }

    /// The sources to try, best first; never empty.
    pub(super) fn sources(self) -> Result<Vec<Source>> {
        match self {
            Self::Base => Ok(vec![Source::Base]),
            Self::Pool(page) => Pool::stocked(page).map(|_| vec![Source::Pool(page)]),
            Self::Huge => {
                let thp = thp_enabled().then_some(Source::Transparent);
                let pools = Pool::all()
                    .into_iter()
                    .filter(|p| p.stock() > 0 && p.page >= huge_page());
                let sources: Vec<_> = thp
                    .into_iter()
                    .chain(pools.map(|p| Source::Pool(p.page)))
                    .collect();
                if sources.is_empty() {
                    return Err(Error::unsupported(
                        "transparent huge pages are off and no hugetlb pool has pages",
                    )
                    .hint(format!(
                        "as root: echo madvise > {THP_SETTINGS}/enabled, or sysctl vm.nr_hugepages=512"
                    )));
                }
                Ok(sources)
            }
        }
    }
}

fn huge_page() -> u64 {
    static SIZE: std::sync::OnceLock<u64> = std::sync::OnceLock::new();
    *SIZE.get_or_init(|| files::number(format!("{THP_SETTINGS}/hpage_pmd_size")).unwrap_or(2 * MIB))
}

fn thp_enabled() -> bool {
    let for_size = files::choice(format!(
        "{THP_SETTINGS}/hugepages-{}kB/enabled",
        huge_page() / KIB
    ));
    let setting = for_size
        .filter(|setting| setting != "inherit")
        .or_else(|| files::choice(format!("{THP_SETTINGS}/enabled")));
    let for_process = files::field("/proc/self/status", "THP_enabled");
    setting.is_some_and(|setting| setting != "never") && for_process.as_deref() != Some("0")
}

/// A hugetlb pool, counted in pages.
pub struct Pool {
    pub page: u64,
    pub total: u64,
    pub free: u64,
    overcommit: u64,
}

impl Pool {
    pub fn all() -> Vec<Self> {
        let read = |folder: std::path::PathBuf| {
            let name = files::name(&folder);
            let kib: u64 = name
                .strip_prefix("hugepages-")?
                .strip_suffix("kB")?
                .parse()
                .ok()?;
            let count = |file: &str| files::number(folder.join(file)).unwrap_or(0);
            Some(Self {
                page: kib * KIB,
                total: count("nr_hugepages"),
                free: count("free_hugepages").saturating_sub(count("resv_hugepages")),
                overcommit: count("nr_overcommit_hugepages"),
            })
        };
        let mut pools: Vec<_> = files::entries(POOLS).into_iter().filter_map(read).collect();
        pools.sort_by_key(|pool| pool.page);
        pools
    }

    fn stock(&self) -> u64 {
        self.total.saturating_add(self.overcommit)
    }

    pub fn stocked(page: u64) -> Result<Self> {
        let size = units::size(page);
        match Self::all().into_iter().find(|pool| pool.page == page) {
            None => Err(Error::unsupported(format!(
                "this host has no {size} hugetlb pages"
            ))),
            Some(pool) if pool.stock() == 0 => Err(Error::unsupported(format!(
                "the {size} hugetlb pool is empty"
            ))
            .hint(pool.fix("N"))),
            Some(pool) => Ok(pool),
        }
    }

    pub(super) fn fix(&self, pages: impl std::fmt::Display) -> String {
        format!(
            "as root: echo {pages} > {POOLS}/hugepages-{}kB/nr_hugepages",
            self.page / KIB
        )
    }
}
