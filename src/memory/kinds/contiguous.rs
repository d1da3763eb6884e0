//! Huge pages from wherever the host has them: transparent ones, else a hugetlb pool.

use crate::memory::pooled::PooledPages;
use crate::memory::source::{Backing, Residency, Source};
use crate::model::{Error, Result};
use crate::sys::pages::{self, Pool, THP_SETTINGS};
use rustix::mm::Advice;

pub struct Contiguous;

impl Source for Contiguous {
    fn name(&self) -> &'static str {
        "contiguous"
    }

    fn help(&self) -> &'static str {
        "Transparent huge pages, else the hugetlb pool; pinned"
    }

    fn is_default(&self) -> bool {
        true
    }

    fn is_huge(&self) -> bool {
        true
    }

    fn page_size(&self) -> u64 {
        pages::thp_size()
    }

    fn backings(&self, _length: u64) -> Result<Vec<Box<dyn Backing>>> {
        let mut backings: Vec<Box<dyn Backing>> = Vec::new();
        if pages::thp_enabled() {
            backings.push(Box::new(Transparent));
        }
        for pool in Pool::all() {
            if !pool.is_empty() && pool.page_size >= pages::thp_size() {
                backings.push(Box::new(PooledPages {
                    page_size: pool.page_size,
                    is_fallback: true,
                }));
            }
        }
        if backings.is_empty() {
            return Err(Error::unsupported(
                "transparent huge pages are off and no hugetlb pool has pages",
            )
            .hint(format!(
                "as root: echo madvise > {THP_SETTINGS}/enabled, or sysctl vm.nr_hugepages=512"
            )));
        }
        Ok(backings)
    }
}

struct Transparent;

impl Backing for Transparent {
    fn page_size(&self) -> u64 {
        pages::thp_size()
    }

    fn advice(&self) -> Option<Advice> {
        Some(Advice::LinuxHugepage)
    }

    fn prove(&self, found: &Residency) -> Result<()> {
        found.require_all_huge()
    }
}
