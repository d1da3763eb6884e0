//! Private memory in base pages.

use crate::memory::Options;
use crate::memory::residency::Residency;
use crate::memory::source::{Backing, Source};
use crate::model::{Mode, Result};
use crate::sys::pages;
use rustix::mm::Advice;

pub const PLAIN: BasePages = BasePages { is_natural: false };
pub const NATURAL: BasePages = BasePages { is_natural: true };

#[derive(Clone, Copy)]
pub struct BasePages {
    /// Whether the pages always lie as they come, and never get the fixed layout.
    is_natural: bool,
}

impl Source for BasePages {
    fn name(&self) -> &'static str {
        if self.is_natural {
            Mode::NATURAL_MEMORY
        } else {
            Mode::IMPLIED_MEMORY
        }
    }

    fn help(&self) -> &'static str {
        if self.is_natural {
            "Base pages in whatever physical order they come, pinned"
        } else {
            "Base pages, pinned"
        }
    }

    fn is_default(&self) -> bool {
        !self.is_natural
    }

    fn is_alternative(&self, _: &Options) -> bool {
        !self.is_natural
    }

    fn takes_fixed_layout(&self) -> bool {
        !self.is_natural
    }

    fn calls(&self) -> &'static [&'static str] {
        &[
            "p = mmap(NULL, size, PROT_READ | PROT_WRITE,",
            "         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);",
        ]
    }

    fn backings(&self, _: &Options) -> Result<Vec<Box<dyn Backing>>> {
        Ok(vec![Box::new(*self)])
    }
}

impl Backing for BasePages {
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
