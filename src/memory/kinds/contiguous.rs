//! Huge pages from wherever the host has them: transparent ones, else a hugetlb pool.

use crate::memory::Options;
use crate::memory::pooled::PooledPages;
use crate::memory::residency::Residency;
use crate::memory::source::{Backing, Source};
use crate::model::Result;
use crate::model::units::{self, GIB, MIB};
use crate::sys::pages::{self, Pool};
use rustix::mm::Advice;

/// The size that people expect of a huge page. With base pages of 64 KiB, a transparent one has 512 MiB.
const USUAL_SIZE: u64 = 2 * MIB;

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

    fn calls(&self) -> &'static [&'static str] {
        &[
            "p = mmap(NULL, size, PROT_READ | PROT_WRITE,",
            "         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);",
            "madvise(p, size, MADV_HUGEPAGE);",
        ]
    }

    fn backings(&self, _: &Options) -> Result<Vec<Box<dyn Backing>>> {
        let mut backings: Vec<Box<dyn Backing>> = Vec::new();
        let transparent = pages::check_thp(pages::thp_size(), false);
        if transparent.is_ok() {
            backings.push(Box::new(Transparent));
        }
        // arm64 also has pools of 64 KiB pages, which are too small to help a NIC.
        let mut pools = Pool::all();
        pools.retain(|pool| pool.page_size >= USUAL_SIZE.min(pages::thp_size()));
        for pool in pools.iter().filter(|pool| !pool.is_empty()) {
            backings.push(Box::new(PooledPages {
                page_size: pool.page_size,
                file: None,
                is_fallback: true,
            }));
        }
        if let (Err(error), true) = (transparent, backings.is_empty()) {
            let error = error.after("and no hugetlb pool has pages");
            return Err(match pools.first() {
                Some(pool) => error.hint(format!(
                    "or, for 1 GiB, {}",
                    pool.how_to_fill(GIB.div_ceil(pool.page_size))
                )),
                None => error,
            });
        }
        Ok(backings)
    }
}

pub struct Transparent;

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

    fn remark(&self) -> Option<String> {
        let size = pages::thp_size();
        (size != USUAL_SIZE).then(|| format!("in transparent huge pages of {}", units::size(size)))
    }
}
