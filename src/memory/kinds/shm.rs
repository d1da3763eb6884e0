//! A shared mapping of a memfd, in base pages or in transparent huge pages.

use crate::memory::Options;
use crate::memory::residency::Residency;
use crate::memory::source::{Backing, Reach, Source};
use crate::model::{Context, Environment, Error, Result};
use crate::sys::pages;
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mm::Advice;
use std::fs::File;

pub const BASE_PAGES: Shm = Shm {
    name: "shm",
    help: "Shared memory (a memfd) in base pages, pinned",
    is_huge: false,
};
pub const HUGE_PAGES: Shm = Shm {
    name: "shm-huge",
    help: "Shared memory in transparent huge pages, pinned",
    is_huge: true,
};

pub struct Shm {
    name: &'static str,
    help: &'static str,
    is_huge: bool,
}

impl Source for Shm {
    fn name(&self) -> &'static str {
        self.name
    }

    fn help(&self) -> &'static str {
        self.help
    }

    fn calls(&self) -> &'static [&'static str] {
        const CALLS: &[&str] = &[
            "fd = memfd_create(\"buffer\", 0); ftruncate(fd, size);",
            "p = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);",
            "madvise(p, size, MADV_HUGEPAGE);  /* with shmem_enabled = advise */",
        ];
        if self.is_huge { CALLS } else { &CALLS[..2] }
    }

    fn is_huge(&self) -> bool {
        self.is_huge
    }

    fn takes_fixed_layout(&self) -> bool {
        !self.is_huge
    }

    fn page_size(&self) -> u64 {
        if self.is_huge {
            pages::thp_size()
        } else {
            pages::page_size()
        }
    }

    fn reach(&self) -> Reach {
        Reach::Shared
    }

    fn backings(&self, _: &Options) -> Result<Vec<Box<dyn Backing>>> {
        if self.is_huge {
            pages::check_thp(pages::thp_size(), true)?;
        }
        let file = memfd_create("mrbench", MemfdFlags::CLOEXEC).tried("make a memfd")?;
        Ok(vec![Box::new(Memfd {
            file: file.into(),
            page_size: self.page_size(),
            is_huge: self.is_huge,
        })])
    }

    fn record(&self, _: &Options, record: &mut Environment) {
        record.set_or_empty("thp_shmem_enabled", pages::thp_setting("shmem_enabled"));
    }
}

struct Memfd {
    file: File,
    page_size: u64,
    is_huge: bool,
}

impl Backing for Memfd {
    fn page_size(&self) -> u64 {
        self.page_size
    }

    fn file(&self) -> Option<&File> {
        Some(&self.file)
    }

    fn advice(&self) -> Option<Advice> {
        Some(if self.is_huge {
            Advice::LinuxHugepage
        } else {
            Advice::LinuxNoHugepage
        })
    }

    fn explain_shortfall(&self, error: Error) -> Error {
        error.hint("the host is out of memory, or of commit room under vm.overcommit_memory=2")
    }

    fn prove(&self, found: &Residency) -> Result<()> {
        found.require_shared()?;
        if self.is_huge {
            found.require_all_huge()
        } else {
            found.require_none_huge()
        }
    }
}
