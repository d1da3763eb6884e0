//! Private memory in base pages.

use crate::memory::source::{Backing, Residency, Source};
use crate::model::{Error, Mode, Result};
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

    fn backings(&self, _length: u64) -> Result<Vec<Box<dyn Backing>>> {
        Ok(vec![Box::new(Self)])
    }
}

impl Backing for Plain {
    fn page_size(&self) -> u64 {
        pages::page_size()
    }

    /// Where THP is `always`, the buffer would otherwise be huge, and read far too cheap.
    fn advice(&self) -> Option<Advice> {
        Some(Advice::LinuxNoHugepage)
    }

    fn prove(&self, found: &Residency) -> Result<()> {
        if found.huge_bytes == 0 {
            return Ok(());
        }
        let percent = found.huge_percent().floor();
        Err(Error::new(format!(
            "{percent}% of a buffer of base pages is in huge pages, despite MADV_NOHUGEPAGE"
        )))
    }
}
