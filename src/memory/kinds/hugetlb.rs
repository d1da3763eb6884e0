//! Huge pages of one size, from their hugetlb pool.

use crate::memory::Options;
use crate::memory::pooled::PooledPages;
use crate::memory::source::{Backing, Source};
use crate::model::units::{self, GIB, MIB};
use crate::model::{Context, Error, Result};
use crate::sys::pages::Pool;
use rustix::fs::{MemfdFlags, memfd_create};
use std::fs::File;

pub const TWO_MIB: Hugetlb = Hugetlb {
    name: "hugetlb-2m",
    help: "The 2 MiB hugetlb pool, pinned",
    page_size: 2 * MIB,
    calls: &[
        "p = mmap(NULL, size, PROT_READ | PROT_WRITE,",
        "         MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_HUGE_2MB, -1, 0);",
    ],
};
pub const ONE_GIB: Hugetlb = Hugetlb {
    name: "hugetlb-1g",
    help: "The 1 GiB hugetlb pool, pinned",
    page_size: GIB,
    calls: &[
        "p = mmap(NULL, size, PROT_READ | PROT_WRITE,",
        "         MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB | MAP_HUGE_1GB, -1, 0);",
    ],
};

pub struct Hugetlb {
    name: &'static str,
    help: &'static str,
    page_size: u64,
    calls: &'static [&'static str],
}

impl Source for Hugetlb {
    fn name(&self) -> &'static str {
        self.name
    }

    fn help(&self) -> &'static str {
        self.help
    }

    fn is_huge(&self) -> bool {
        true
    }

    fn page_size(&self) -> u64 {
        self.page_size
    }

    fn calls(&self) -> &'static [&'static str] {
        self.calls
    }

    fn calls_to_attach(&self) -> &'static [&'static str] {
        &["p = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);"]
    }

    fn can_be_attached(&self) -> bool {
        true
    }

    fn backings(&self, options: &Options) -> Result<Vec<Box<dyn Backing>>> {
        let size = units::size(self.page_size);
        match Pool::of(self.page_size) {
            None => Err(Error::unsupported(format!(
                "this host has no {size} hugetlb pages"
            ))),
            Some(pool) if pool.is_empty() => Err(Error::unsupported(format!(
                "the {size} hugetlb pool is empty"
            ))
            .hint(pool.how_to_fill("N"))),
            Some(_) => Ok(vec![Box::new(PooledPages {
                page_size: self.page_size,
                file: options.is_attached.then(|| self.memfd()).transpose()?,
                is_fallback: false,
            })]),
        }
    }
}

impl Hugetlb {
    fn memfd(&self) -> Result<File> {
        let size = MemfdFlags::from_bits_retain(self.page_size.ilog2() << libc::MFD_HUGE_SHIFT);
        let file = memfd_create("mrbench", MemfdFlags::CLOEXEC | MemfdFlags::HUGETLB | size);
        file.map(File::from).tried("make a memfd of hugetlb pages")
    }
}
