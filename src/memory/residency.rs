//! The evidence from which a buffer's backing is proven.

use super::extent::Extent;
use crate::model::{Error, Result};
use crate::sys::pages::THP_SETTINGS;
use procfs::process::{MMPermissions, MemoryMaps};

/// What the kernel says is behind the touched part of a buffer.
pub struct Residency {
    pub touched: Extent,
    pub resident_bytes: u64,
    pub huge_bytes: u64,
    /// The bytes that are in a shared mapping.
    pub shared_bytes: u64,
}

impl Residency {
    pub(super) fn of(smaps: &MemoryMaps, buffer: Extent, touched_bytes: u64) -> Self {
        // The kernel may file a private hugetlb page under either heading.
        const HUGE: [&str; 5] = [
            "Private_Hugetlb",
            "Shared_Hugetlb",
            "AnonHugePages",
            "ShmemPmdMapped",
            "FilePmdMapped",
        ];
        let (mut resident_bytes, mut huge_bytes, mut shared_bytes) = (0, 0, 0);
        for area in smaps {
            let (start, end) = area.address;
            if buffer.address <= start && end <= buffer.address + buffer.length {
                resident_bytes += area.extension.map.get("Rss").unwrap_or(&0);
                huge_bytes += HUGE
                    .iter()
                    .filter_map(|&key| area.extension.map.get(key))
                    .sum::<u64>();
                if area.perms.contains(MMPermissions::SHARED) {
                    shared_bytes += end - start;
                }
            }
        }
        Self {
            touched: Extent {
                length: touched_bytes,
                ..buffer
            },
            resident_bytes,
            huge_bytes,
            shared_bytes,
        }
    }

    pub fn huge_percent(&self) -> f64 {
        (100.0 * self.huge_bytes as f64 / self.touched.length as f64).min(100.0)
    }

    pub fn require_shared(&self) -> Result<()> {
        if self.shared_bytes >= self.touched.length {
            return Ok(());
        }
        Err(Error::new("part of a shared buffer is mapped privately"))
    }

    pub fn require_none_huge(&self) -> Result<()> {
        if self.huge_bytes == 0 {
            return Ok(());
        }
        let percent = self.huge_percent().floor();
        Err(Error::new(format!(
            "{percent}% of a buffer of base pages is in huge pages, despite MADV_NOHUGEPAGE"
        )))
    }

    pub fn require_all_huge(&self) -> Result<()> {
        if self.huge_bytes >= self.touched.length {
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
