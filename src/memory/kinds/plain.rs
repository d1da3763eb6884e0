//! Private memory in base pages.

use crate::memory::Options;
use crate::memory::residency::Residency;
use crate::memory::source::{Backing, Source};
use crate::model::{Mode, Result};
use crate::sys::pages;
use rustix::mm::Advice;

pub struct Plain;

impl Source for Plain {
    fn name(&self) -> &'static str {
        Mode::IMPLIED_MEMORY
    }

    fn help(&self) -> &'static str {
        "Base pages, pinned"
    }

    fn is_default(&self) -> bool {
        true
    }

    fn calls(&self) -> &'static [&'static str] {
        &[
            "p = mmap(NULL, size, PROT_READ | PROT_WRITE,",
            "         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);",
        ]
    }

    fn backings(&self, _: &Options) -> Result<Vec<Box<dyn Backing>>> {
        Ok(vec![Box::new(Self)])
    }
}

impl Backing for Plain {
    fn page_size(&self) -> u64 {
        pages::page_size()
    }

    /// Where THP is `always`, the buffer would otherwise get huge pages, and seem far too fast.
    fn advice(&self) -> Option<Advice> {
        Some(Advice::LinuxNoHugepage)
    }

    fn prove(&self, found: &Residency) -> Result<()> {
        found.require_none_huge()
    }
}
