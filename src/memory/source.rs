//! What a kind of memory declares. For host memory none of it is `unsafe`: `Mapping` makes the
//! system calls.

use super::choice::Options;
use super::extent::Extent;
use super::headroom::Headroom;
use super::mapping::Mapping;
use super::residency::Residency;
use crate::model::{Environment, Error, Registration, Result};
use crate::sys::pages;
use crate::sys::stopwatch::Stopwatch;
use rustix::mm::{Advice, MapFlags};
use std::fs::File;
use std::os::fd::OwnedFd;

/// Who can access the bytes.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// This process.
    Private,
    /// Any process that maps the file.
    Shared,
    /// No process: they are in a GPU.
    Gpu,
}

/// A kind of memory: the first half of a mode.
pub trait Source: Sync {
    fn name(&self) -> &'static str;

    /// Its line in `--help`.
    fn help(&self) -> &'static str;

    /// The lines of C with which a program gets `size` bytes of it at `p`.
    fn calls(&self) -> &'static [&'static str];

    /// The lines of C with which a program maps it from the file `fd`, which the first of [`Self::calls`] creates.
    fn calls_to_attach(&self) -> &'static [&'static str] {
        &self.calls()[1..]
    }

    /// The ways to get it on this host, best first. Where there is none, an error says why.
    fn backings(&self, options: &Options) -> Result<Vec<Box<dyn Backing>>>;

    /// Whether it is measured when `--modes` is not given.
    fn is_default(&self) -> bool {
        false
    }

    /// Whether `--help` and `doctor` show it. One can stand for several that differ only in a size.
    fn is_listed(&self) -> bool {
        true
    }

    /// Whether `--state attached` can map its pages again.
    fn can_be_attached(&self) -> bool {
        self.reach() == Reach::Shared
    }

    /// Whether `startup` should try it unasked, as an alternative to the program's own memory.
    fn is_alternative(&self, _options: &Options) -> bool {
        self.reach() != Reach::Gpu
    }

    /// Whether it uses huge pages. The kernel can deny those at any fault, so every buffer is checked.
    fn is_huge(&self) -> bool {
        false
    }

    /// Whether it has its layout only if [`Mapping::populate`] faults it in. Its backing then has a placer.
    fn places_its_pages(&self) -> bool {
        false
    }

    /// Whether its base pages get [the fixed layout](super::layout) in a workload that asks for that.
    fn takes_fixed_layout(&self) -> bool {
        false
    }

    /// The size of the pages that it prefers.
    fn page_size(&self) -> u64 {
        pages::page_size()
    }

    fn reach(&self) -> Reach {
        Reach::Private
    }

    /// Fails if no device on this host could register it in this way.
    fn allows(&self, _registration: Registration, _options: &Options) -> Result<()> {
        Ok(())
    }

    fn exporter(&self, _extent: Extent, _options: &Options) -> Result<Box<dyn Exporter>> {
        Err(Error::unsupported("this memory cannot be exported"))
    }

    /// The cause and fix, if this memory is the likely reason why a device could not pin `length` bytes.
    fn why_refused(&self, _length: u64, _options: &Options) -> Option<Error> {
        None
    }

    /// The flag in [`Options`] that it uses.
    fn option(&self) -> Option<&'static str> {
        None
    }

    /// That flag and its value, as a note for the rows. `None` for the default value.
    fn flag(&self, _options: &Options) -> Option<String> {
        None
    }

    /// Adds facts about this memory to the environment.csv of a run that uses it.
    fn record(&self, _options: &Options, _record: &mut Environment) {}
}

/// The pages behind one buffer. Dropping it releases whatever it holds.
pub trait Backing {
    fn page_size(&self) -> u64;

    /// Fails unless the touched pages are of the kind promised.
    fn prove(&self, found: &Residency) -> Result<()>;

    fn flags(&self) -> MapFlags {
        if self.file().is_some() {
            MapFlags::SHARED
        } else {
            MapFlags::PRIVATE
        }
    }

    /// A new file that has no name, to be sized and mapped. None for anonymous memory.
    fn file(&self) -> Option<&File> {
        None
    }

    /// For memory that cannot be mapped: allocates it, and returns its address.
    fn allocate(&mut self, _length: u64) -> Result<Option<u64>> {
        Ok(None)
    }

    /// The advice to give the kernel before the pages are touched.
    fn advice(&self) -> Option<Advice> {
        None
    }

    /// Whether the kernel is sure to give it base pages.
    fn has_base_pages(&self) -> bool {
        self.advice() == Some(Advice::LinuxNoHugepage)
    }

    /// A function that faults a part in, if the order of the faults matters.
    fn placer(&self) -> Option<fn(&mut Mapping, Extent) -> Result<()>> {
        None
    }

    /// The pool or file system that the pages come from. `None` if they only need the host's free memory.
    fn supply(&self) -> Option<Supply> {
        None
    }

    /// Refuses to make this much more of it resident, if that would kill this process or another.
    fn admit(&self, bytes: u64) -> Result<()> {
        Headroom::now().check(bytes)
    }

    /// Adds the likely cause and its fix to a failure to get `length` bytes.
    fn explain(&self, error: Error, _length: u64) -> Error {
        error.hint("check ulimit -v and vm.overcommit_memory")
    }

    /// Like [`Self::explain`], for a page that was mapped and then could not be supplied.
    fn explain_shortfall(&self, error: Error) -> Error {
        error.hint("check the cgroup's hugetlb limit, and the pool of the chosen NUMA node")
    }

    /// What the rows should say of these pages that the mode's name does not.
    fn remark(&self) -> Option<String> {
        None
    }
}

pub struct Supply {
    /// As in "the hugetlb pool".
    pub name: &'static str,
    pub free_bytes: u64,
    /// Whether its pages are reserved, and so are not part of the host's free memory.
    pub is_reserved: bool,
}

/// Turns one range into a dma-buf, again and again.
pub trait Exporter {
    /// The dma-buf starts at the boundary of the range's first page. Returns it with the call's time.
    fn export(&self, stopwatch: &Stopwatch) -> Result<(OwnedFd, u64)>;
}
