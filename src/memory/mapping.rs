//! A mapping that is aligned to its page size and fenced off from its neighbours.

use super::bytes;
use super::extent::Extent;
use super::source::{Backing, Residency, Source};
use crate::model::units::{self, MIB};
use crate::model::{Context, Error, Result};
use crate::sys::{files, limits, signals};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use std::any::Any;
use std::io;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicU64, Ordering};

/// Owns its pages. Whatever changes them, or takes them away, needs `&mut self`.
pub struct Mapping {
    extent: Extent,
    backing: Box<dyn Backing>,
    /// False between `unmap` and `map`, when the range is not ours to touch.
    mapped: bool,
    /// The share in huge pages, as `touched` proved it.
    fresh_proof: Option<f64>,
    /// Whatever must live as long as this does.
    companions: Vec<Box<dyn Any>>,
}

impl Mapping {
    /// At least `length` bytes, not yet touched. Refused if touching them would not fit in memory.
    pub fn untouched(source: &dyn Source, length: u64) -> Result<Self> {
        Self::first_that_works(source, length, |_| Ok(()))
    }

    /// At least `length` bytes, resident and proven to be of the kind asked for.
    pub fn touched(source: &dyn Source, length: u64) -> Result<Self> {
        Self::touched_by(source, length, |mapping| mapping.populate(mapping.extent))
    }

    /// As `touched`, where the caller chooses the order in which the pages become resident.
    pub fn touched_by(
        source: &dyn Source,
        length: u64,
        populate: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        Self::first_that_works(source, length, |mapping| {
            populate(mapping)?;
            mapping.fresh_proof = Some(mapping.prove()?);
            Ok(())
        })
    }

    /// If no backing works, the error is that of the best.
    fn first_that_works(
        source: &dyn Source,
        length: u64,
        prepare: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut errors = Vec::new();
        for backing in source.backings(length)? {
            match Self::create(backing, length).and_then(|mut new| prepare(&mut new).map(|()| new))
            {
                Ok(mapping) => return Ok(mapping),
                Err(error) => errors.push(error),
            }
        }
        Err(errors.swap_remove(0))
    }

    fn create(backing: Box<dyn Backing>, length: u64) -> Result<Self> {
        let length = length.next_multiple_of(backing.page_size());
        backing.admit(length)?;
        let extent = Extent { address: 0, length };
        let mut mapping = Self {
            extent,
            backing,
            mapped: false,
            fresh_proof: None,
            companions: Vec::new(),
        };
        let mapped = vacant_address(length, mapping.page_size()).and_then(|address| {
            mapping.extent.address = address;
            mapping.map()
        });
        match mapped {
            Ok(()) => Ok(mapping),
            Err(cause) => {
                let error = Error::os(format_args!("map {}", units::size(length)), &cause);
                Err(match limits::map_count_reached() {
                    Some(limit) => limits::explain_map_count(error, limit),
                    None => mapping.backing.explain(error, length),
                })
            }
        }
    }

    /// Maps fresh pages at this mapping's address, and fails if they land anywhere else.
    pub fn map(&mut self) -> io::Result<()> {
        let Extent { address, length } = self.extent;
        let flags = self.backing.flags().difference(MapFlags::FIXED) | MapFlags::FIXED_NOREPLACE;
        let (wanted, access) = (pointer(address), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: without MAP_FIXED, no existing mapping is replaced.
        let got = unsafe {
            match self.backing.file() {
                Some(file) => mm::mmap(wanted, length as usize, access, flags, file, 0),
                None => mm::mmap_anonymous(wanted, length as usize, access, flags),
            }
        }?;
        if got.expose_provenance() as u64 != address {
            // Before Linux 4.17, MAP_FIXED_NOREPLACE is only a hint.
            // SAFETY: the range has just been mapped, and nothing refers to it.
            unsafe { mm::munmap(got, length as usize) }?;
            return Err(Errno::EXIST.into());
        }
        self.mapped = true;
        if let Some(advice) = self.backing.advice() {
            // A kernel without THP refuses advice about it. `prove` has the last word.
            let _ = self.advise(self.extent, advice);
        }
        Ok(())
    }

    /// Gives the range back to the kernel, until `map` is called again.
    pub fn unmap(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.mapped) {
            // SAFETY: the range is ours, and `&mut self` means that no slice of it is alive.
            unsafe { mm::munmap(pointer(self.extent.address), self.extent.length as usize) }?;
        }
        Ok(())
    }

    /// Gives back the pages that lie wholly past `length` bytes.
    pub fn truncate(&mut self, length: u64) -> io::Result<()> {
        let length = length.next_multiple_of(self.page_size());
        if length < self.extent.length {
            let tail = self.extent.part(length, self.extent.length - length);
            // SAFETY: the range is ours, and `&mut self` means that no slice of it is alive.
            unsafe { mm::munmap(self.start_of(tail).cast(), tail.length as usize) }?;
            self.extent.length = length;
        }
        Ok(())
    }

    /// Puts untouched pages at the same address.
    pub fn renew(&mut self) -> Result<()> {
        self.unmap()
            .and_then(|()| self.map())
            .tried("map a fresh buffer")
    }

    /// Frees the pages and keeps the mapping.
    pub fn discard(&mut self) -> io::Result<()> {
        self.discard_part(self.extent)
    }

    pub fn discard_part(&mut self, part: Extent) -> io::Result<()> {
        Ok(self.advise(part, Advice::LinuxDontNeed)?)
    }

    fn advise(&mut self, part: Extent, advice: Advice) -> Result<(), Errno> {
        let bytes = self.bytes_mut(part);
        let (start, length) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: the range is ours, and is borrowed exclusively.
        unsafe { mm::madvise(start, length, advice) }
    }

    pub fn extent(&self) -> Extent {
        self.extent
    }

    pub fn bytes(&self, part: Extent) -> &[u8] {
        // SAFETY: the part is mapped, and `&self` keeps it so and keeps writers away.
        unsafe { std::slice::from_raw_parts(self.start_of(part), part.length as usize) }
    }

    pub fn bytes_mut(&mut self, part: Extent) -> &mut [u8] {
        // SAFETY: the part is mapped, and `&mut self` keeps it so and makes this the only slice.
        unsafe { std::slice::from_raw_parts_mut(self.start_of(part), part.length as usize) }
    }

    /// Panics unless all of `part` is mapped now, and ours.
    fn start_of(&self, part: Extent) -> *mut u8 {
        let room = part
            .address
            .checked_sub(self.extent.address)
            .and_then(|start| self.extent.length.checked_sub(start));
        assert!(
            self.mapped && room.is_some_and(|room| part.length <= room),
            "not part of a mapped buffer"
        );
        pointer(part.address).cast()
    }

    /// Makes `part` resident in steps, checking before each that memory is still there:
    /// other processes, such as the other ranks of a job, may be taking it too.
    pub fn populate(&mut self, part: Extent) -> Result<()> {
        for (index, step) in part.pieces(self.page_size().max(256 * MIB)).enumerate() {
            signals::check()?;
            if index > 0 {
                self.backing.admit(step.length)?;
            }
            match self.advise(step, Advice::LinuxPopulateWrite) {
                // Linux 5.14 brought this advice, which gives an error where a write gives SIGBUS.
                Err(Errno::INVAL) => bytes::touch(self.bytes_mut(step)),
                other => other.tried("fault the buffer in").map_err(|error| {
                    error.hint(
                        "check the cgroup's hugetlb limit, and the pool of the chosen NUMA node",
                    )
                })?,
            }
        }
        Ok(())
    }

    /// The share of the mapping in huge pages, in percent. An error unless that is as promised.
    pub fn prove(&self) -> Result<f64> {
        self.prove_first(self.extent.length)
    }

    /// As `prove`, for use right after `touched`, whose work it does not repeat.
    pub fn take_proof(&mut self) -> Result<f64> {
        self.fresh_proof.take().map_or_else(|| self.prove(), Ok)
    }

    /// As `prove`, where only the first `length` bytes have been touched.
    pub fn prove_first(&self, length: u64) -> Result<f64> {
        let smaps = files::parsed("/proc/self/smaps")
            .ok_or_else(|| Error::new("cannot read /proc/self/smaps to prove the backing"))?;
        let found = Residency::of(&smaps, self.extent, length);
        self.backing.prove(&found).map(|()| found.huge_percent())
    }

    pub fn keep_alive(&mut self, companion: impl Any) {
        self.companions.push(Box::new(companion));
    }

    pub fn page_size(&self) -> u64 {
        self.backing.page_size()
    }

    pub fn pool_free_bytes(&self) -> Option<u64> {
        self.backing.pool_free_bytes()
    }

    pub fn remark(&self) -> Option<String> {
        self.backing.remark()
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let _ = self.unmap();
    }
}

fn pointer(address: u64) -> *mut std::ffi::c_void {
    with_exposed_provenance_mut(address as usize)
}

/// Finds a free, aligned range with a gap on each side, so that it merges with no other mapping
/// and smaps describes it alone. The search starts far below where the kernel puts `malloc`'s
/// mappings, so that none of them takes the range while it is unmapped.
fn vacant_address(length: u64, page_size: u64) -> io::Result<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    const ARENA: u64 = 1 << 44;
    let gap = page_size.max(2 * MIB);
    let padded = length + 2 * gap;
    let hint = ARENA + NEXT.fetch_add(padded.next_multiple_of(2 * MIB), Ordering::Relaxed) % ARENA;
    let flags = MapFlags::PRIVATE | MapFlags::NORESERVE;
    // SAFETY: without MAP_FIXED no mapping is replaced, and the new one is never referred to.
    let start = unsafe {
        let start = mm::mmap_anonymous(pointer(hint), padded as usize, ProtFlags::empty(), flags)?;
        mm::munmap(start, padded as usize)?;
        start.addr() as u64
    };
    Ok((start + 1).next_multiple_of(gap))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::source_of;
    use crate::model::Mode;

    fn source(name: &'static str) -> &'static dyn Source {
        source_of(&Mode::pinned(name)).unwrap()
    }

    #[test]
    fn base_pages_stay_small_and_untouched_huge_pages_prove_nothing() {
        assert_eq!(
            Mapping::touched(source("plain"), 8 * MIB).unwrap().prove(),
            Ok(0.0)
        );
        let untouched = Mapping::untouched(source("contiguous"), 4 * MIB).unwrap();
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
        let error = Mapping::touched(source("plain"), 60 << 40).err().unwrap();
        assert!(error.to_string().contains("does not fit in memory"));
    }

    #[test]
    #[should_panic = "not part of a mapped buffer"]
    fn an_extent_that_outlives_its_pages_reaches_no_bytes() {
        let mut mapping = Mapping::untouched(source("plain"), 1).unwrap();
        let extent = mapping.extent();
        mapping.unmap().unwrap();
        mapping.bytes(extent);
    }
}
