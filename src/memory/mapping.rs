//! A mapping that is aligned to its page size and fenced off from its neighbours.

use super::arena::{pointer, vacant_address};
use super::bytes;
use super::choice::Memory;
use super::extent::Extent;
use super::residency::Residency;
use super::source::Backing;
use crate::model::units::{self, MIB};
use crate::model::{Context, Error, Layout, Result};
use crate::sys::process::Process;
use crate::sys::{files, limits, pages, signals};
use rustix::io::Errno;
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
use std::any::Any;
use std::io;

/// Owns its pages. Whatever changes them, or takes them away, needs `&mut self`.
pub struct Mapping {
    extent: Extent,
    backing: Box<dyn Backing>,
    /// False between `unmap` and `map`, when the range must not be touched.
    mapped: bool,
    /// False for a GPU's memory, which is never mapped.
    is_on_host: bool,
    /// The share in huge pages that `touched` found, in percent.
    fresh_proof: Option<f64>,
    /// `None` unless the fixed layout was asked for, and these are pages that can have it.
    pub(super) layout: Option<Layout>,
    /// Whatever must live as long as this does.
    companions: Vec<Box<dyn Any>>,
}

impl Mapping {
    /// At least `length` bytes, not yet touched. Refused if touching them would not fit in memory.
    pub fn untouched(memory: Memory, length: u64) -> Result<Self> {
        Self::first_that_works(memory, length, |_| Ok(()))
    }

    /// At least `length` bytes, resident and proven to be of the kind asked for.
    pub fn touched(memory: Memory, length: u64) -> Result<Self> {
        Self::touched_by(memory, length, |mapping| mapping.populate(mapping.extent))
    }

    /// Like [`Self::touched`], but the caller chooses the order in which the pages become resident.
    pub fn touched_by(
        memory: Memory,
        length: u64,
        populate: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        Self::first_that_works(memory, length, |mapping| {
            populate(mapping)?;
            mapping.fresh_proof = Some(mapping.prove()?);
            Ok(())
        })
    }

    /// Tries each backing in turn. If none works, the error is that of the first.
    fn first_that_works(
        memory: Memory,
        length: u64,
        prepare: impl Fn(&mut Self) -> Result<()>,
    ) -> Result<Self> {
        let mut errors = Vec::new();
        for backing in memory.available_backings()? {
            match Self::create(backing, length).and_then(|mut new| prepare(&mut new).map(|()| new))
            {
                Ok(mapping) => return Ok(mapping),
                Err(error) => errors.push(error),
            }
        }
        Err(errors.swap_remove(0))
    }

    pub(super) fn create(mut backing: Box<dyn Backing>, length: u64) -> Result<Self> {
        let length = length.next_multiple_of(backing.page_size());
        backing.admit(length)?;
        if let Some(limit) =
            limits::largest_file().filter(|&limit| length > limit && backing.file().is_some())
        {
            return Err(
                Error::new(format!("cannot make a file of {}", units::size(length))).hint(format!(
                    "ulimit -f allows {}, in memory too; raise it",
                    units::rough_size(limit)
                )),
            );
        }
        let elsewhere = backing.allocate(length)?;
        let mut mapping = Self {
            extent: Extent {
                address: elsewhere.unwrap_or(0),
                length,
            },
            backing,
            mapped: false,
            is_on_host: elsewhere.is_none(),
            fresh_proof: None,
            layout: None,
            companions: Vec::new(),
        };
        if mapping.is_on_host
            && let Err(cause) = mapping.map_somewhere()
        {
            let error = Error::os(format_args!("map {}", units::size(length)), &cause);
            return Err(match Process::own().map_count_reached() {
                Some(count) => count.explain(error),
                None => mapping.backing.explain(error, length),
            });
        }
        Ok(mapping)
    }

    fn map_somewhere(&mut self) -> io::Result<()> {
        // Base pages start on an odd page. An IOMMU joins them into one aligned range, and at an aligned address the NIC
        // would then get huge pages.
        let skipped = u64::from(self.has_base_pages()) * self.page_size();
        self.extent.address =
            vacant_address(skipped + self.extent.length, self.page_size())? + skipped;
        self.map()
    }

    /// Maps fresh pages at this mapping's address, and fails if they land anywhere else.
    pub fn map(&mut self) -> io::Result<()> {
        self.resize_file(self.extent.length)?;
        self.attach()
    }

    fn resize_file(&self, length: u64) -> io::Result<()> {
        self.backing
            .file()
            .map_or(Ok(()), |file| file.set_len(length))
    }

    /// Like [`Self::map`], but leaves a file's pages as they are.
    pub fn attach(&mut self) -> io::Result<()> {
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
            // A kernel without THP refuses this advice. `prove` checks the result later.
            let _ = self.advise(self.extent, advice);
        }
        Ok(())
    }

    /// Gives the range and its pages back to the kernel, until `map` is called again.
    pub fn unmap(&mut self) -> io::Result<()> {
        self.detach()?;
        self.resize_file(0)
    }

    /// Like [`Self::unmap`], but leaves a file's pages as they are.
    pub fn detach(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.mapped) {
            // SAFETY: the range is ours, and `&mut self` means that no slice of it is alive.
            unsafe { unmap(self.extent) }?;
        }
        Ok(())
    }

    /// Gives back the pages that lie wholly past `length` bytes.
    pub fn truncate(&mut self, length: u64) -> io::Result<()> {
        let length = length.next_multiple_of(self.page_size());
        if length < self.extent.length {
            if !self.mapped {
                return Err(io::ErrorKind::Unsupported.into());
            }
            let tail = self.extent.part(length, self.extent.length - length);
            // SAFETY: the range is ours, and `&mut self` means that no slice of it is alive.
            unsafe { unmap(tail) }?;
            self.extent.length = length;
            self.resize_file(length)?;
        }
        Ok(())
    }

    /// Puts untouched pages at the same address.
    pub fn renew(&mut self) -> Result<()> {
        self.unmap()
            .and_then(|()| self.map())
            .tried("map a fresh buffer")
    }

    /// Maps the file again. Its pages stay in memory, but this process has no page table entries for them.
    pub fn reattach(&mut self) -> Result<()> {
        self.detach()
            .and_then(|()| self.attach())
            .tried("attach the buffer")
    }

    /// `MADV_DONTNEED`: keeps the mapping, and frees its pages unless they are a file's.
    pub fn discard(&mut self) -> io::Result<()> {
        Ok(self.advise(self.extent, Advice::LinuxDontNeed)?)
    }

    /// Keeps the mapping, and frees these pages, even a file's.
    pub fn free_part(&mut self, part: Extent) -> io::Result<()> {
        let advice = match self.backing.file() {
            Some(_) => Advice::LinuxRemove,
            None => Advice::LinuxDontNeed,
        };
        Ok(self.advise(part, advice)?)
    }

    /// Splits each transparent huge page into base pages, which stay where they are. Returns false if any was not split.
    pub(super) fn split_huge_pages(&mut self) -> bool {
        let _ = self.advise(self.extent, Advice::LinuxNoHugepage);
        for huge in self.extent.pieces(self.page_size()) {
            // From Linux 5.4, this advice on a part of a huge page splits it. It does not say if that fails.
            let _ = self.advise(huge.part(0, pages::page_size()), Advice::LinuxCold);
        }
        let found = self.residency(self.extent.length);
        found.is_ok_and(|found| found.huge_bytes == 0)
    }

    pub(super) fn advise(&mut self, part: Extent, advice: Advice) -> Result<(), Errno> {
        let bytes = self.bytes_mut(part);
        let (start, length) = (bytes.as_mut_ptr().cast(), bytes.len());
        // SAFETY: the range is ours, and is borrowed exclusively. `unmap` says why this goes through libc.
        match unsafe { libc::madvise(start, length, advice as i32) } {
            0 => Ok(()),
            _ => Err(Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::INVAL)),
        }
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
        assert!(
            self.mapped && self.extent.contains(part),
            "not part of a mapped buffer"
        );
        pointer(part.address).cast()
    }

    /// Makes `part` resident.
    pub fn populate(&mut self, part: Extent) -> Result<()> {
        if !self.is_on_host {
            return Ok(());
        }
        self.populate_by(part, self.backing.placer().unwrap_or(Self::fault_in))
    }

    /// Has `place` make `part` resident in steps, checking before each that memory is still there:
    /// other processes, such as the other ranks of a job, may be taking it too.
    pub(super) fn populate_by(
        &mut self,
        part: Extent,
        mut place: impl FnMut(&mut Self, Extent) -> Result<()>,
    ) -> Result<()> {
        for (index, step) in part.pieces(self.page_size().max(256 * MIB)).enumerate() {
            signals::checkpoint()?;
            if index > 0 {
                self.backing.admit(step.length)?;
            }
            place(self, step)?;
        }
        Ok(())
    }

    pub(super) fn fault_in(&mut self, part: Extent) -> Result<()> {
        match self.advise(part, Advice::LinuxPopulateWrite) {
            // Linux 5.14 brought this advice, which gives an error where a write gives SIGBUS.
            Err(Errno::INVAL) => bytes::touch(self.bytes_mut(part)),
            other => other
                .tried("fault the buffer in")
                .map_err(|error| self.backing.explain_shortfall(error))?,
        }
        Ok(())
    }

    /// The share of the mapping in huge pages, in percent. An error unless that is as promised.
    pub fn prove(&self) -> Result<f64> {
        self.prove_first(self.extent.length)
    }

    /// Like [`Self::prove`], but reuses the result if `touched` has just proved it.
    pub fn take_proof(&mut self) -> Result<f64> {
        self.fresh_proof.take().map_or_else(|| self.prove(), Ok)
    }

    /// Like [`Self::prove`], when only the first `length` bytes have been touched.
    pub fn prove_first(&self, length: u64) -> Result<f64> {
        let found = self.residency(length)?;
        self.backing.prove(&found)?;
        // smaps does not show the smaller transparent huge pages.
        let has_huge_pages = self.page_size() > pages::page_size();
        Ok(if has_huge_pages {
            100.0
        } else {
            found.huge_percent()
        })
    }

    fn residency(&self, touched_bytes: u64) -> Result<Residency> {
        let smaps = files::parsed("/proc/self/smaps")
            .ok_or_else(|| Error::new("cannot read /proc/self/smaps to prove the backing"))?;
        Ok(Residency::of(&smaps, self.extent, touched_bytes))
    }

    pub fn keep_alive(&mut self, companion: impl Any) {
        self.companions.push(Box::new(companion));
    }

    pub fn page_size(&self) -> u64 {
        self.backing.page_size()
    }

    pub fn has_base_pages(&self) -> bool {
        self.backing.has_base_pages()
    }

    /// How the pages lie. `None` unless [the fixed layout](super::layout) was asked for, and they can have it.
    pub fn layout(&self) -> Option<Layout> {
        self.layout
    }

    pub fn is_on_host(&self) -> bool {
        self.is_on_host
    }

    /// Whether its kind of memory chooses the physical layout.
    pub fn places_its_pages(&self) -> bool {
        self.backing.placer().is_some()
    }

    /// Whether its pages come from a reserved pool, and not from the host's free memory.
    pub fn is_from_pool(&self) -> bool {
        self.backing
            .supply()
            .is_some_and(|supply| supply.is_reserved)
    }

    pub fn remark(&self) -> Option<String> {
        self.backing.remark()
    }
}

/// Through libc, where the caches of UCX and libfabric watch for memory that goes away.
///
/// # Safety
/// Nothing refers to the range.
unsafe fn unmap(extent: Extent) -> io::Result<()> {
    // SAFETY: the caller vouches for the range.
    match unsafe { libc::munmap(pointer(extent.address), extent.length as usize) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let _ = self.unmap();
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Mode;

    fn memory(name: &'static str) -> Memory<'static> {
        Memory::usual(Box::leak(Box::new(Mode::pinned(name)))).unwrap()
    }

    #[test]
    fn attaching_keeps_a_files_bytes_and_renewing_does_not() {
        let mut mapping = Mapping::touched(memory("shm"), MIB).unwrap();
        let all = mapping.extent();
        mapping.bytes_mut(all).fill(7);
        mapping.reattach().unwrap();
        assert!(mapping.bytes(all).iter().all(|&byte| byte == 7));
        mapping.renew().unwrap();
        assert!(mapping.bytes(all).iter().all(|&byte| byte == 0));
    }

    #[test]
    fn a_page_that_a_file_cannot_supply_is_an_error() {
        let mut mapping = Mapping::untouched(memory("shm"), MIB).unwrap();
        mapping.resize_file(MIB / 2).unwrap();
        let error = mapping.populate(mapping.extent()).unwrap_err();
        assert!(error.to_string().contains("cannot fault the buffer in"));
    }

    #[test]
    fn base_pages_stay_small_and_untouched_huge_pages_prove_nothing() {
        assert_eq!(
            Mapping::touched(memory("plain"), 8 * MIB).unwrap().prove(),
            Ok(0.0)
        );
        let untouched = Mapping::untouched(memory("contiguous"), 4 * MIB).unwrap();
        assert!(
            untouched
                .prove()
                .unwrap_err()
                .to_string()
                .contains("only 0%")
        );
    }

    #[test]
    fn base_pages_start_on_an_odd_page_and_huge_pages_are_aligned() {
        let address = |name| {
            Mapping::untouched(memory(name), 4 * MIB)
                .unwrap()
                .extent
                .address
        };
        for name in ["plain", "natural", "scattered", "shm", "file"] {
            assert_eq!(address(name) / pages::page_size() % 2, 1, "{name}");
        }
        assert_eq!(address("contiguous") % pages::thp_size(), 0);
    }

    #[test]
    fn more_than_the_host_has_is_refused() {
        let error = Mapping::touched(memory("plain"), 60 << 40).err().unwrap();
        assert!(error.to_string().contains("does not fit in memory"));
    }

    #[test]
    #[should_panic = "not part of a mapped buffer"]
    fn an_extent_that_outlives_its_pages_reaches_no_bytes() {
        let mut mapping = Mapping::untouched(memory("plain"), 1).unwrap();
        let extent = mapping.extent();
        mapping.unmap().unwrap();
        mapping.bytes(extent);
    }
}
