//! Why a registration failed, from the state of its process at that moment.
//! The process may be mrbench itself, or a program that it traces.

use super::backing::Backing;
use crate::memory::{Extent, Headroom, PageSizes};
use crate::model::units::{KIB, rough_size, whole};
use crate::model::{Cause, Error};
use crate::sys::pages;
use crate::sys::process::{MapCount, Memlock, Process, RdmaCap};
use procfs::process::{MMPermissions, MMapPath, MemoryMap};

pub struct Attempt<'a> {
    pub process: Process,
    pub device: &'a str,
    pub extent: Extent,
    pub errno: i32,
    pub writes: bool,
    /// What the registration counts against memlock. None if that limit does not apply to it.
    pub memlock_charge: Option<u64>,
    /// Whether libibverbs's fork protection may have called madvise on the range, in base pages.
    pub may_protect_forks: bool,
}

/// What stopped a registration.
pub enum Limit {
    Memlock {
        limit: Memlock,
        pinned: u64,
        wanted: u64,
    },
    RdmaCgroup(RdmaCap),
    MaxMapCount(MapCount),
    MaxMrSize(u64),
    MaxMr(u64),
}

impl Limit {
    /// The limit in a few words.
    pub fn name(&self) -> String {
        match self {
            Self::Memlock { limit, .. } => format!("memlock, {}", rough_size(limit.soft)),
            Self::RdmaCgroup(cap) => {
                format!("the rdma cgroup {}, {} objects", cap.cgroup, cap.objects)
            }
            Self::MaxMapCount(count) => format!("vm.max_map_count, {}", count.limit),
            Self::MaxMrSize(limit) => format!("max_mr_size, {}", rough_size(*limit)),
            Self::MaxMr(limit) => format!("max_mr, {limit}"),
        }
    }

    /// Adds the cause and the fix.
    pub fn explain(self, error: Error) -> Error {
        match self {
            Self::Memlock {
                limit,
                pinned,
                wanted,
            } => {
                let hard = limit.hard_limit_in_words();
                let error = error
                    .because(Cause::Memlock)
                    .hint(format!(
                        "this process may lock {} (memlock, ulimit -l; {hard})",
                        rough_size(limit.soft)
                    ))
                    .hint(format!(
                        "it has pinned {}, and asked for {} more",
                        rough_size(pinned),
                        rough_size(wanted)
                    ));
                error.hint(limit.fix_for(pinned.saturating_add(wanted)))
            }
            Self::RdmaCgroup(cap) => error
                .because(Cause::RdmaCgroup)
                .hint(format!(
                    "the rdma cgroup {} allows {} objects on this device, and all are in use",
                    cap.cgroup, cap.objects
                ))
                .hint("raise hca_object in its rdma.max, or use fewer regions and queues"),
            Self::MaxMapCount(count) => count.explain(error),
            Self::MaxMrSize(limit) => error
                .because(Cause::MaxMrSize)
                .hint(format!("the device's max_mr_size is {}", rough_size(limit)))
                .hint("register the buffer as several regions"),
            Self::MaxMr(limit) => error
                .because(Cause::MaxMr)
                .hint(format!("the device's max_mr is {limit} regions"))
                .hint("use fewer, larger regions"),
        }
    }
}

impl Attempt<'_> {
    /// A limit that the process has reached, and that causes this errno.
    pub fn limit(&self) -> Option<Limit> {
        let with = |errnos: &[i32]| errnos.contains(&self.errno).then_some(&self.process);
        let memlock = || {
            let (process, charge) = with(&[libc::ENOMEM, libc::EPERM]).zip(self.memlock_charge)?;
            let (limit, pinned) = (
                process.memlock().filter(Memlock::applies)?,
                process.pinned_bytes(),
            );
            (pinned.saturating_add(charge) > limit.soft).then_some(Limit::Memlock {
                limit,
                pinned,
                wanted: self.extent.length,
            })
        };
        let cgroup = || {
            let mut caps = with(&[libc::EAGAIN])?.rdma_caps().into_iter();
            caps.find(|cap| cap.device == self.device && cap.used >= cap.objects)
                .map(Limit::RdmaCgroup)
        };
        let mappings = || {
            with(&[libc::ENOMEM, libc::EAGAIN])?
                .map_count_reached()
                .map(Limit::MaxMapCount)
        };
        memlock().or_else(cgroup).or_else(mappings)
    }

    /// What keeps the range from being pinned. This goes by the mappings and not by the errno, because drivers give
    /// different errnos for one cause.
    pub fn fault_in_range(&self) -> Option<Error> {
        self.unpinnable_page().or_else(|| self.lack_of_memory())
    }

    /// For ENOMEM from a device: what in the range's pages makes it need many entries.
    pub fn small_pages(&self) -> Option<String> {
        let length = Some(self.extent.length)
            .filter(|&it| self.errno == libc::ENOMEM && it >= pages::thp_size())?;
        let found = PageSizes::of(&self.process, &self.process.areas(true)?, self.extent);
        let base = pages::page_size();
        found
            .in_words(base)
            .map(|words| format!("the range has {words}"))
            .or_else(|| {
                (found.smallest == Some(base)).then(|| {
                    format!(
                        "its {} base pages each take an entry, so try huge pages",
                        whole(length.div_ceil(base) as f64)
                    )
                })
            })
    }

    fn unpinnable_page(&self) -> Option<Error> {
        let Extent { address, length } = self.extent;
        let end = address.saturating_add(length);
        let mut next = address;
        let at_page = |at: u64, mut error: Error| {
            let (start, depth) = (
                at / pages::page_size() * pages::page_size(),
                rough_size(at - address),
            );
            error.lines[0] = format!(
                "the page at {start:#x}, {depth} into the range, {}",
                error.lines[0]
            );
            Some(error)
        };
        let mut areas = self.process.areas(false)?;
        let is_in_range = |area: &MemoryMap| area.address.1 > address && area.address.0 < end;
        let is_private = |area: &MemoryMap| {
            matches!(
                area.pathname,
                MMapPath::Anonymous | MMapPath::Heap | MMapPath::Stack
            )
        };
        if !areas
            .iter()
            .filter(|area| is_in_range(area))
            .all(is_private)
        {
            areas = self.process.areas(true)?;
        }
        for area in areas.iter().filter(|area| is_in_range(area)) {
            if area.address.0 > next {
                break;
            }
            let backing = Backing {
                process: &self.process,
                area,
            };
            let found = self.lack_of_rights(area).map(|error| (next, error));
            let found = found.or_else(|| backing.obstacle_to(end, self.writes, self.errno));
            if let Some((at, error)) =
                found.or_else(|| Some((next, self.split_huge_page(&backing)?)))
            {
                return at_page(at.max(next), error);
            }
            next = area.address.1;
        }
        let unmapped = Error::new("is not mapped")
            .because(Cause::NotMapped)
            .hint("check the address and the length, and that the buffer has not been freed");
        (next < end).then(|| at_page(next, unmapped))?
    }

    fn lack_of_rights(&self, area: &MemoryMap) -> Option<Error> {
        let may = |right| area.perms.contains(right);
        if !may(MMPermissions::READ) && !may(MMPermissions::WRITE) {
            let error = Error::new("allows no access, like a guard page or GPU memory")
                .because(Cause::NoAccess);
            Some(error.hint(match self.process.uses_a_gpu() {
                true => "check the length; GPU memory needs nvidia-peermem or ibv_reg_dmabuf_mr",
                false => "check the length",
            }))
        } else {
            (self.writes && !may(MMPermissions::WRITE)).then(|| {
                Error::new("is read-only, and the call asks for write access")
                    .because(Cause::ReadOnly)
                    .hint("leave out the write flags, or make the memory writable")
            })
        }
    }

    /// Fork protection leaves no mark when its madvise fails, so here only the errno shows that it was on.
    fn split_huge_page(&self, backing: &Backing) -> Option<Error> {
        let Extent { address, length } = self.extent;
        let page_size = backing.hugetlb_page_size()?;
        let end = address
            .checked_add(length)?
            .checked_next_multiple_of(pages::page_size())?;
        let is_split = address % page_size >= pages::page_size() || end % page_size != 0;
        (is_split && self.may_protect_forks && self.errno == libc::EINVAL).then(|| {
            Error::new("is part of a hugetlb page, which fork protection cannot cover")
                .because(Cause::ForkHugetlb)
                .hint("register whole pages, or set RDMAV_HUGEPAGES_SAFE=1")
                .hint(self.process.how_to_end_fork_protection())
        })
    }

    /// Pages that are resident need no more memory, unless pinning has to move them.
    fn lack_of_memory(&self) -> Option<Error> {
        let (room, length) = (Headroom::of(&self.process), self.extent.length);
        let needs_more =
            room.is_bound_by_movable_zones() || self.process.status()?.vmrss? * KIB < length;
        (self.errno == libc::ENOMEM && needs_more && room.free() < length).then(|| {
            Error::new(format!("only {room}"))
                .because(Cause::NoMemory)
                .hint("register less, or give the job more of that memory")
        })
    }
}
