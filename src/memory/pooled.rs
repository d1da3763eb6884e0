//! Pages from a hugetlb pool, which several kinds of memory use.

use super::placement;
use super::residency::Residency;
use super::source::{Backing, Supply};
use crate::model::{Error, Result, units};
use crate::sys::nodes;
use crate::sys::pages::Pool;
use crate::sys::process::Process;
use rustix::mm::MapFlags;
use std::fs::File;

pub struct PooledPages {
    pub page_size: u64,
    /// `None` for private memory.
    pub file: Option<File>,
    /// True if the mode's name does not say that this pool is used. The rows then get a note.
    pub is_fallback: bool,
}

impl PooledPages {
    fn under_cgroup(&self) -> Option<u64> {
        let caps = Process::own().hugetlb_caps(self.page_size);
        caps.iter().map(|cap| cap.free).min()
    }

    /// The pool's free bytes on the nodes that this thread may use. `None` if it may use every node.
    fn on_usable_nodes(&self) -> Option<u64> {
        let usable = Some(placement::usable_nodes())
            .filter(|usable| !nodes::with_memory().is_subset(usable))?;
        Pool::of(self.page_size)?.free_bytes_on(&usable)
    }
}

impl Backing for PooledPages {
    fn page_size(&self) -> u64 {
        self.page_size
    }

    fn file(&self) -> Option<&File> {
        self.file.as_ref()
    }

    fn flags(&self) -> MapFlags {
        if self.file.is_some() {
            return MapFlags::SHARED;
        }
        let size = MapFlags::hugetlb_with_size_log2(self.page_size.ilog2());
        MapFlags::PRIVATE | size.expect("a huge page has a size that mmap can name")
    }

    fn supply(&self) -> Option<Supply> {
        let pool = Pool::of(self.page_size).map_or(0, |pool| pool.free_bytes());
        let shares = [self.under_cgroup(), self.on_usable_nodes()];
        Some(Supply {
            name: "the hugetlb pool",
            free_bytes: shares.into_iter().flatten().fold(pool, u64::min),
            is_reserved: true,
        })
    }

    /// Checks the limits of cgroups and nodes. mmap checks only the whole pool, and the first touch past another limit is a
    /// SIGBUS.
    fn admit(&self, bytes: u64) -> Result<()> {
        let refusal = |free: u64, bound: &str| {
            let (wanted, pages) = (units::rough_size(bytes), units::size(self.page_size));
            Error::new(format!(
                "{wanted} more does not fit in {pages} hugetlb pages"
            ))
            .hint(format!("{} is available {bound}", units::rough_size(free)))
        };
        if let Some(free) = self.under_cgroup().filter(|&free| free < bytes) {
            return Err(refusal(free, "under this process's cgroup hugetlb limit")
                .hint("raise that limit (in Kubernetes, the hugepages resource), or choose smaller --sizes"));
        }
        match self.on_usable_nodes().filter(|&free| free < bytes) {
            Some(free) => Err(
                refusal(free, "on the NUMA nodes that this process may use").hint(format!(
                    "fill a node's pool under {}/nodeN/hugepages",
                    nodes::FOLDER
                )),
            ),
            None => Ok(()),
        }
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
