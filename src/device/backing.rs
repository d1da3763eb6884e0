//! What backs a mapping, and why the kernel cannot pin that for this process.

use crate::model::units::{rough_size, size};
use crate::model::{Cause, Error};
use crate::sys::pages::{Pool, page_size};
use crate::sys::process::Process;
use crate::sys::{cgroup, host, mounts};
use procfs::process::{MMPermissions, MMapPath, MemoryMap, VmFlags};
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};
use std::path::Path;

/// A mapping of a process, with the details that smaps has.
pub struct Backing<'a> {
    pub process: &'a Process,
    pub area: &'a MemoryMap,
}

impl Backing<'_> {
    fn figure(&self, name: &str) -> u64 {
        self.area.extension.map.get(name).copied().unwrap_or(0)
    }

    fn has(&self, flags: VmFlags) -> bool {
        self.area.extension.vm_flags.intersects(flags)
    }

    pub fn hugetlb_page_size(&self) -> Option<u64> {
        Some(self.figure("KernelPageSize")).filter(|&size| size > page_size())
    }

    /// Why no registration can pin this mapping, even for reading. The error's first line continues the words "the page".
    pub fn obstacle(&self) -> Option<Error> {
        self.lack_of_huge_pages().or_else(|| self.dax())
    }

    /// Like [`Self::obstacle`], for one registration, which reaches up to the address `end`. Also returns where the obstacle begins.
    pub fn obstacle_to(&self, end: u64, writes: bool, errno: i32) -> Option<(u64, Error)> {
        let of_device = || {
            self.has(VmFlags::IO | VmFlags::PF).then(|| {
                Error::new(format!(
                    "is a device's memory ({}), which has no pages to pin",
                    self.name()
                ))
                .because(Cause::DeviceMemory)
                .hint("register it as a dma-buf, or load a peer-memory driver for that device")
            })
        };
        let from_the_start = |error| (self.area.address.0, error);
        (self.obstacle().or_else(of_device).map(from_the_start))
            .or_else(|| self.missing_part_of_a_file(end))
            .or_else(|| {
                self.write_back(errno)
                    .filter(|_| writes)
                    .map(from_the_start)
            })
    }

    fn name(&self) -> String {
        match &self.area.pathname {
            MMapPath::Path(path) => path.display().to_string(),
            other => format!("{other:?}").to_lowercase(),
        }
    }

    fn lack_of_huge_pages(&self) -> Option<Error> {
        let page = self.hugetlb_page_size()?;
        let resident = self.figure("Private_Hugetlb") + self.figure("Shared_Hugetlb");
        (resident < self.area.address.1 - self.area.address.0).then_some(())?;
        let is_reserved = !self.has(VmFlags::NR);
        let mut caps = self.process.hugetlb_caps(page).into_iter();
        let is_reached =
            |cap: &cgroup::HugetlbCap| cap.free < page && !(cap.is_of_reservations && is_reserved);
        if let Some(cap) = caps.find(is_reached) {
            return Some(
                cap.explain(
                    Error::new(
                        "is hugetlb memory, and the process's cgroup allows no more of that",
                    )
                    .because(Cause::NoHugetlb),
                ),
            );
        }
        (!is_reserved && Pool::of(page)?.free == 0).then(|| {
            Error::new(format!(
                "is hugetlb memory that was not reserved, and the {} pool is empty",
                size(page)
            ))
            .because(Cause::NoHugetlb)
            .hint("raise nr_hugepages, or map it without MAP_NORESERVE")
        })
    }

    fn dax(&self) -> Option<Error> {
        let mount = self.process.mount_of(self.area)?;
        let of_mount = mount.super_options.get("dax");
        let is_always =
            of_mount.is_some_and(|value| value.as_deref().is_none_or(|it| it == "always"));
        let is_own = || {
            let file = self.process.file_of(self.area)?;
            let found = rustix::fs::statx(CWD, file, AtFlags::empty(), StatxFlags::empty()).ok()?;
            Some(found.stx_attributes.contains(StatxAttributes::DAX))
        };
        let is_a_file = !mounts::IN_MEMORY.contains(&&*mount.fs_type);
        (is_a_file
            && self.area.perms.contains(MMPermissions::SHARED)
            && is_own().unwrap_or(is_always))
        .then(|| {
            Error::new(format!(
                "maps {} on a DAX mount, and the kernel does not pin such a file",
                self.name()
            ))
            .because(Cause::Dax)
            .hint("use a DAX device (/dev/daxN.M), or register it on demand (ODP)")
        })
    }

    fn missing_part_of_a_file(&self, end: u64) -> Option<(u64, Error)> {
        let file = self.process.file_of(self.area)?;
        let length = file.metadata().ok().filter(|it| it.is_file())?.len();
        let needed = end.min(self.area.address.1) - self.area.address.0 + self.area.offset;
        let (start, there) = (self.area.address.0, length.next_multiple_of(page_size()));
        if needed > there {
            let error = Error::new(format!(
                "maps {} past its end, at {}",
                self.name(),
                rough_size(length)
            ))
            .because(Cause::PastEndOfFile)
            .hint("make the file as long as the range first, with ftruncate or fallocate");
            return Some((start + there.saturating_sub(self.area.offset), error));
        }
        is_full(&file).then(|| {
            let error = Error::new(format!("maps {}, whose file system is full", self.name()));
            let fix = match self.name().starts_with("/dev/shm/") {
                true => "free some room there; under Docker, raise --shm-size",
                false => "free some room there",
            };
            (start, error.because(Cause::FileSystemFull).hint(fix))
        })
    }

    /// Explains a failure on a file that is written back to a disk. Older kernels allow pinning such a file, unless the
    /// rule was backported. If the driver refused the flags, the file is not the cause.
    fn write_back(&self, errno: i32) -> Option<Error> {
        let kind = self.process.mount_of(self.area)?.fs_type;
        let is_refused = self.area.perms.contains(MMPermissions::SHARED)
            && !mounts::IN_MEMORY.contains(&&*kind)
            && ![libc::EINVAL, libc::EOPNOTSUPP].contains(&errno)
            && (errno == libc::EFAULT || host::is_at_least(6, 5));
        is_refused.then(|| {
            let name = self.name();
            let file = match name.rsplit_once('/').filter(|_| name.ends_with(" (deleted)")) {
                Some((folder, _)) => format!("a nameless file in {folder} ({kind})"),
                None => format!("{name} on {kind}"),
            };
            Error::new(format!("maps {file}, which needs write-back, and since Linux 6.5 the kernel does not pin such a file for writing"))
            .because(Cause::WriteBack).hint("put the file on tmpfs or hugetlbfs, or register it on demand (ODP)")
        })
    }
}

fn is_full(file: &Path) -> bool {
    rustix::fs::statvfs(file).is_ok_and(|room| room.f_blocks > 0 && room.f_bavail == 0)
}
