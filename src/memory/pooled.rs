//! Pages from a hugetlb pool, which several kinds of memory use.

use super::source::{Backing, Residency};
use crate::model::{Error, Result, units};
use crate::sys::pages::Pool;
use rustix::mm::MapFlags;

pub struct PooledPages {
    pub page_size: u64,
    /// The mode's name does not say that this pool is used, so its rows must.
    pub is_fallback: bool,
}

impl Backing for PooledPages {
    fn page_size(&self) -> u64 {
        self.page_size
    }

    fn flags(&self) -> MapFlags {
        let size = MapFlags::hugetlb_with_size_log2(self.page_size.ilog2());
        MapFlags::PRIVATE | size.expect("a huge page has a size that mmap can name")
    }

    fn pool_free_bytes(&self) -> Option<u64> {
        Some(Pool::of(self.page_size).map_or(0, |pool| pool.free_bytes()))
    }

    fn explain(&self, error: Error, length: u64) -> Error {
        let Some(pool) = Pool::of(self.page_size) else {
            return error;
        };
        let (needed, size) = (length / self.page_size, units::size(self.page_size));
        error
            .hint(format!(
                "that takes {needed} pages of the {size} hugetlb pool, which has {} free",
                pool.free
            ))
            .hint(pool.how_to_fill(pool.total + needed.saturating_sub(pool.free)))
    }

    fn prove(&self, found: &Residency) -> Result<()> {
        found.require_all_huge()
    }

    fn remark(&self) -> Option<String> {
        self.is_fallback
            .then(|| format!("from the {} hugetlb pool", units::size(self.page_size)))
    }
}
