//! What a kind of memory declares. None of it is `unsafe`: `Mapping` makes the system calls.

use super::extent::Extent;
use super::headroom::Headroom;
use crate::model::{Error, Result};
use crate::sys::pages::{self, THP_SETTINGS};
use procfs::process::MemoryMaps;
use rustix::mm::{Advice, MapFlags};
use std::os::fd::BorrowedFd;

/// A kind of memory: the first half of a mode.
pub trait Source: Sync {
    fn name(&self) -> &'static str;

    /// Its line in `--help`.
    fn help(&self) -> &'static str;

    /// Whether it is measured when `--modes` is not given.
    fn is_default(&self) -> bool {
        false
    }

    /// Whether it is in huge pages. Those can be denied at any fault, so every buffer is proven.
    fn is_huge(&self) -> bool {
        false
    }

    /// The size of the pages that it prefers.
    fn page_size(&self) -> u64 {
        pages::page_size()
    }

    /// The ways to get `length` bytes on this host, best first. Where there is none, an error says why.
    fn backings(&self, length: u64) -> Result<Vec<Box<dyn Backing>>>;
}

/// The pages behind one buffer. Dropping it releases whatever it holds.
pub trait Backing {
    fn page_size(&self) -> u64;

    fn flags(&self) -> MapFlags {
        MapFlags::PRIVATE
    }

    /// The file to map, which must be long enough. None for anonymous memory.
    fn file(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Given to the kernel before the pages are touched.
    fn advice(&self) -> Option<Advice> {
        None
    }

    /// What is left of the pool, if the pages come from one and not from the host's free memory.
    fn pool_free_bytes(&self) -> Option<u64> {
        None
    }

    /// Refuses to make this much more of it resident, if that would kill this process or another.
    fn admit(&self, bytes: u64) -> Result<()> {
        Headroom::now().check(bytes)
    }

    /// Adds the likely cause and its fix to a failure to map `length` bytes.
    fn explain(&self, error: Error, _length: u64) -> Error {
        error.hint("check ulimit -v and vm.overcommit_memory")
    }

    /// Fails unless the touched pages are of the kind promised.
    fn prove(&self, found: &Residency) -> Result<()>;

    /// What the rows should say of these pages that the mode's name does not.
    fn remark(&self) -> Option<String> {
        None
    }
}

/// What the kernel says is behind the touched part of a buffer.
pub struct Residency {
    pub touched_bytes: u64,
    pub huge_bytes: u64,
}

impl Residency {
    pub(super) fn of(smaps: &MemoryMaps, buffer: Extent, touched_bytes: u64) -> Self {
        // The kernel may file a private hugetlb page under either heading.
        const HUGE: [&str; 3] = ["AnonHugePages", "Private_Hugetlb", "Shared_Hugetlb"];
        let mut huge_bytes = 0;
        for area in smaps {
            let (start, end) = area.address;
            if buffer.address <= start && end <= buffer.address + buffer.length {
                huge_bytes += HUGE
                    .iter()
                    .filter_map(|&key| area.extension.map.get(key))
                    .sum::<u64>();
            }
        }
        Self {
            touched_bytes,
            huge_bytes,
        }
    }

    pub fn huge_percent(&self) -> f64 {
        (100.0 * self.huge_bytes as f64 / self.touched_bytes as f64).min(100.0)
    }

    pub fn require_all_huge(&self) -> Result<()> {
        if self.huge_bytes >= self.touched_bytes {
            return Ok(());
        }
        let percent = self.huge_percent().floor();
        Err(
            Error::new(format!("only {percent}% of the buffer got huge pages")).hint(format!(
                "memory is fragmented or {THP_SETTINGS}/defrag forbids compaction; \
             as root: sysctl vm.compact_memory=1, or fill a hugetlb pool"
            )),
        )
    }
}

#[test]
fn split_areas_add_up_and_neighbours_do_not_count() {
    let smaps = "\
0-200000 rw-p 0 00:00 0 \nAnonHugePages:  2048 kB
200000-400000 rw-p 0 00:00 0 \nRss: 2048 kB\nAnonHugePages:  2048 kB
400000-600000 rw-p 0 00:00 0 \nAnonHugePages: 0 kB\nPrivate_Hugetlb: 2048 kB
600000-800000 rw-p 0 00:00 0 \nAnonHugePages:  2048 kB";
    let smaps = procfs::FromBufRead::from_buf_read(smaps.as_bytes()).unwrap();
    let buffer = Extent {
        address: 0x200000,
        length: 0x400000,
    };
    assert_eq!(Residency::of(&smaps, buffer, 1).huge_bytes, 4 << 20);
}
