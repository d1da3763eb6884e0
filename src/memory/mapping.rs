//! An anonymous mapping, aligned to its page size and fenced off from its neighbours.

use super::backing::{Backing, Pool, Source, THP_SETTINGS};
use super::{layout, page_size, proof};
use crate::error::{Context, Error, Result};
use crate::host::limits::Room;
use crate::signals;
use crate::units::{self, MIB};
use std::cell::Cell;
use std::io;
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

/// Part of a live mapping: what a device registers.
#[derive(Clone, Copy)]
pub struct Extent<'a> {
    address: usize,
    length: usize,
    mapping: PhantomData<&'a ()>,
}

impl Extent<'_> {
    pub fn address(self) -> usize {
        self.address
    }

    pub fn length(self) -> u64 {
        self.length as u64
    }

    pub fn part(self, start: u64, length: u64) -> Self {
        assert!(start + length <= self.length(), "extent out of range");
        Self {
            address: self.address + start as usize,
            length: length as usize,
            ..self
        }
    }

    /// Consecutive parts of `length` bytes; the last may be shorter.
    pub fn pieces(self, length: u64) -> impl Iterator<Item = Self> {
        let starts = (0..self.length()).step_by(length as usize);
        starts.map(move |start| self.part(start, length.min(self.length() - start)))
    }

    /// Faults the pages in as a program would: by writing to each.
    pub fn touch(self) {
        for address in (self.address..self.address + self.length).step_by(page_size() as usize) {
            // SAFETY: the borrowed mapping covers this address; the store is atomic, so
            // threads that touch one page do not race.
            unsafe { AtomicU8::from_ptr(address as *mut u8) }.store(1, Ordering::Relaxed);
        }
    }

    fn advise(self, advice: libc::c_int) -> io::Result<()> {
        // SAFETY: the range is ours, and no Rust reference points into it.
        check(unsafe { libc::madvise(self.address as *mut _, self.length, advice) })
    }
}

pub struct Mapping {
    address: usize,
    length: usize,
    source: Source,
    /// False between `unmap` and `map`, when the range is not ours to touch.
    mapped: Cell<bool>,
    /// Held for the sake of a fixed layout.
    sponges: Vec<Self>,
}

impl Mapping {
    /// At least `length` bytes, not yet touched. Refused if touching them would not fit in memory.
    pub fn untouched(backing: Backing, length: u64) -> Result<Self> {
        Self::first_that_works(backing, length, |_| Ok(()))
    }

    /// At least `length` bytes, resident and proven to have the backing asked for.
    pub fn touched(backing: Backing, length: u64) -> Result<Self> {
        let attempt = || {
            Self::first_that_works(backing, length, |mapping| {
                mapping.sponges = layout::populate(mapping, mapping.source)?;
                mapping.prove().map(drop)
            })
        };
        let mut mapping = attempt()?;
        for _ in 0..3 {
            // A buffer with the wrong layout becomes one more sponge for the next.
            let Some(Ok(next)) = layout::is_wrong(&mapping).then(attempt) else {
                break;
            };
            let wrong = std::mem::replace(&mut mapping, next);
            mapping.sponges.push(wrong);
        }
        Ok(mapping)
    }

    fn first_that_works(
        backing: Backing,
        length: u64,
        then: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut errors = Vec::new();
        for source in backing.sources()? {
            match Self::create(source, length).and_then(|mut new| then(&mut new).map(|()| new)) {
                Ok(mapping) => return Ok(mapping),
                Err(error) => errors.push(error),
            }
        }
        Err(errors.swap_remove(0))
    }

    pub(super) fn create(source: Source, length: u64) -> Result<Self> {
        let length = length.next_multiple_of(source.page());
        if !matches!(source, Source::Pool(_)) {
            Room::now().check(length)?;
        }
        let fail = |cause: io::Error| {
            let error = Error::os(format_args!("map {}", units::size(length)), &cause);
            let Source::Pool(page) = source else {
                return error.hint("check ulimit -v and vm.overcommit_memory");
            };
            let Ok(pool) = Pool::stocked(page) else {
                return error;
            };
            let (needed, size) = (length / page, units::size(page));
            error
                .hint(format!(
                    "that takes {needed} pages of the {size} hugetlb pool, which has {} free",
                    pool.free
                ))
                .hint(pool.fix(pool.total + needed.saturating_sub(pool.free)))
        };
        let address = vacancy(length as usize, source.page() as usize).map_err(fail)?;
        let mapping = Self {
            address,
            length: length as usize,
            source,
            mapped: Cell::new(false),
            sponges: Vec::new(),
        };
        mapping.map().map_err(fail)?;
        Ok(mapping)
    }

    /// Maps fresh pages at this mapping's address, and fails if they land anywhere else.
    pub fn map(&self) -> io::Result<()> {
        let mut flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED_NOREPLACE;
        if let Source::Pool(page) = self.source {
            flags |= libc::MAP_HUGETLB | (page.ilog2() as libc::c_int) << libc::MAP_HUGE_SHIFT;
        }
        let address = mmap(
            self.address,
            self.length,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
        )?;
        if address != self.address {
            // Before Linux 4.17, MAP_FIXED_NOREPLACE is only a hint.
            munmap(address, self.length)?;
            return Err(io::Error::from_raw_os_error(libc::EEXIST));
        }
        self.mapped.set(true);
        match self.source {
            // A kernel without THP refuses the advice, and does not need it. `prove` has the last word.
            Source::Base => self.whole().advise(libc::MADV_NOHUGEPAGE).or(Ok(())),
            Source::Transparent => self.whole().advise(libc::MADV_HUGEPAGE),
            Source::Pool(_) => Ok(()),
        }
    }

    /// Gives the range back to the kernel. Nothing may touch it until `map` has run again.
    pub fn unmap(&self) -> io::Result<()> {
        if self.mapped.replace(false) {
            munmap(self.address, self.length)
        } else {
            Ok(())
        }
    }

    /// Puts untouched pages at the same address.
    pub fn renew(&self) -> Result<()> {
        self.unmap()
            .and_then(|()| self.map())
            .tried("map a fresh buffer")
    }

    /// Frees the pages and keeps the mapping.
    pub fn discard(&self) -> io::Result<()> {
        self.whole().advise(libc::MADV_DONTNEED)
    }

    pub fn whole(&self) -> Extent<'_> {
        assert!(self.mapped.get(), "use of an unmapped buffer");
        Extent {
            address: self.address,
            length: self.length,
            mapping: PhantomData,
        }
    }

    pub fn extent(&self, start: u64, length: u64) -> Extent<'_> {
        self.whole().part(start, length)
    }

    /// Makes `extent` resident in steps, checking before each that memory is still there:
    /// other processes, such as the other ranks of a job, may be taking it too.
    pub fn populate(&self, extent: Extent) -> Result<()> {
        for (index, step) in extent.pieces(self.source.page().max(256 * MIB)).enumerate() {
            signals::check()?;
            if index > 0 && self.pool_page().is_none() {
                Room::now().check(step.length())?;
            }
            match step.advise(libc::MADV_POPULATE_WRITE) {
                // Linux 5.14 brought this advice, which gives an error where a write gives SIGBUS.
                Err(error) if error.raw_os_error() == Some(libc::EINVAL) => step.touch(),
                other => other.tried("fault the buffer in").map_err(|error| {
                    error.hint(
                        "check the cgroup's hugetlb limit, and the pool of the chosen NUMA node",
                    )
                })?,
            }
        }
        Ok(())
    }

    /// The share of the mapping in huge pages, in percent. An error unless it is all or none, as asked.
    pub fn prove(&self) -> Result<f64> {
        self.prove_first(self.length as u64)
    }

    /// As `prove`, where only the first `length` bytes have been touched.
    pub fn prove_first(&self, length: u64) -> Result<f64> {
        let smaps = std::fs::read("/proc/self/smaps")
            .tried("read /proc/self/smaps to prove the backing")?;
        let range = self.address..self.address + self.length;
        let huge = proof::huge_bytes(&String::from_utf8_lossy(&smaps), &range);
        let percent = (100.0 * huge as f64 / length as f64).min(100.0);
        let shown = percent.floor();
        match self.source {
            Source::Base if huge > 0 => Err(Error::new(format!(
                "{shown}% of a buffer of base pages is in huge pages, despite MADV_NOHUGEPAGE"
            ))),
            Source::Transparent | Source::Pool(_) if huge < length => Err(Error::new(format!(
                "only {shown}% of the buffer got huge pages"
            ))
            .hint(format!(
                "memory is fragmented or {THP_SETTINGS}/defrag forbids compaction; \
                     as root: sysctl vm.compact_memory=1, or fill a pool with vm.nr_hugepages"
            ))),
            _ => Ok(percent),
        }
    }

    /// The page size, if the pages come from a hugetlb pool.
    pub fn pool_page(&self) -> Option<u64> {
        match self.source {
            Source::Pool(page) => Some(page),
            _ => None,
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let _ = self.unmap();
    }
}

/// Finds a free, aligned range with a gap on each side, so that it merges with no other mapping
/// and smaps describes it alone. The search starts far below where the kernel puts `malloc`'s
/// mappings, so that none of them takes the range while it is unmapped.
fn vacancy(length: usize, align: usize) -> io::Result<usize> {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    const ARENA: usize = 1 << 44;
    let padded = length + 2 * align.max(2 * MIB as usize);
    let hint = ARENA
        + NEXT.fetch_add(padded.next_multiple_of(2 * MIB as usize), Ordering::Relaxed) % ARENA;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    let start = mmap(hint, padded, libc::PROT_NONE, flags)?;
    munmap(start, padded)?;
    Ok((start + 1).next_multiple_of(align.max(2 * MIB as usize)))
}

fn mmap(address: usize, length: usize, protection: i32, flags: i32) -> io::Result<usize> {
    // SAFETY: no caller passes MAP_FIXED, so no existing mapping is replaced.
    match unsafe { libc::mmap(address as *mut _, length, protection, flags, -1, 0) } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        mapped => Ok(mapped as usize),
    }
}

fn munmap(address: usize, length: usize) -> io::Result<()> {
    // SAFETY: callers pass only ranges that `mmap` gave them, and no Rust reference points into those.
    check(unsafe { libc::munmap(address as *mut _, length) })
}

fn check(status: libc::c_int) -> io::Result<()> {
    if status == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn base_pages_stay_small_and_untouched_huge_pages_prove_nothing() {
        assert_eq!(
            Mapping::touched(Backing::Base, 8 * MIB).unwrap().prove(),
            Ok(0.0)
        );
        let untouched = Mapping::create(Source::Transparent, 4 * MIB).unwrap();
        assert!(
            untouched
                .prove()
                .unwrap_err()
                .to_string()
                .contains("only 0%")
        );
    }

    #[test]
    fn more_than_the_host_has_is_refused() {
        let error = Mapping::touched(Backing::Base, 60 << 40).err().unwrap();
        assert!(error.to_string().contains("does not fit in memory"));
    }
}
