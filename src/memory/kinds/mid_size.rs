//! Transparent huge pages of one size below the usual one (mTHP).

use crate::memory::residency::Residency;
use crate::memory::source::{Backing, Source};
use crate::memory::{Extent, Mapping, Options, bytes};
use crate::model::units::{self, KIB};
use crate::model::{Context, Error, Result};
use crate::sys::pages;
use rustix::mm::Advice;

pub const ALL: [MidSize; 7] = [
    MidSize("thp-16k", 16 * KIB),
    MidSize("thp-32k", 32 * KIB),
    MidSize("thp-64k", 64 * KIB),
    MidSize("thp-128k", 128 * KIB),
    MidSize("thp-256k", 256 * KIB),
    MidSize("thp-512k", 512 * KIB),
    MidSize("thp-1m", 1024 * KIB),
];

#[derive(Clone, Copy)]
pub struct MidSize(&'static str, u64);

impl Source for MidSize {
    fn name(&self) -> &'static str {
        self.0
    }

    fn help(&self) -> &'static str {
        "Transparent huge pages of that size (thp-16k to thp-1m), pinned"
    }

    fn is_listed(&self) -> bool {
        self.1 == 64 * KIB
    }

    fn is_alternative(&self, _: &Options) -> bool {
        false
    }

    fn is_huge(&self) -> bool {
        true
    }

    fn places_its_pages(&self) -> bool {
        true
    }

    fn page_size(&self) -> u64 {
        self.1
    }

    fn calls(&self) -> &'static [&'static str] {
        &[
            "p = mmap(NULL, size, PROT_READ | PROT_WRITE,",
            "         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);",
            "madvise(p, size, MADV_HUGEPAGE);  /* with no larger size enabled */",
        ]
    }

    fn backings(&self, _: &Options) -> Result<Vec<Box<dyn Backing>>> {
        pages::check_thp(self.1, false)?;
        Ok(vec![Box::new(*self)])
    }
}

impl Backing for MidSize {
    fn page_size(&self) -> u64 {
        self.1
    }

    /// This keeps khugepaged from joining the pages into larger ones.
    fn advice(&self) -> Option<Advice> {
        Some(Advice::LinuxNoHugepage)
    }

    fn has_base_pages(&self) -> bool {
        false
    }

    fn placer(&self) -> Option<fn(&mut Mapping, Extent) -> Result<()>> {
        Some(one_fault_each)
    }

    /// Only one byte of each page was written, so a smaller page has left the rest of its place empty.
    fn prove(&self, found: &Residency) -> Result<()> {
        if found.resident_bytes >= found.touched.length && found.huge_bytes == 0 {
            return Ok(());
        }
        let size = units::size(self.1);
        Err(
            Error::new(format!("a part of the buffer did not get pages of {size}"))
                .hint("memory is fragmented; as root: sysctl vm.compact_memory=1"),
        )
    }
}

/// A fault takes the largest size that is enabled and fits in the area that allows huge pages. So that area is one page long.
fn one_fault_each(mapping: &mut Mapping, part: Extent) -> Result<()> {
    for page in part.pieces(mapping.page_size()) {
        mapping
            .advise(page, Advice::LinuxHugepage)
            .tried("ask for a huge page")?;
        bytes::touch(mapping.bytes_mut(page.part(0, 1)));
        mapping
            .advise(page, Advice::LinuxNoHugepage)
            .tried("ask for no more huge pages")?;
    }
    Ok(())
}
