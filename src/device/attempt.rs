//! Why a registration failed, from the state of its process at that moment.
//! The process may be mrbench itself, or a program that it traces.

use crate::memory::Extent;
use crate::model::Error;
use crate::model::units::rough_size;
use crate::sys::process::{Memlock, Process, RdmaCap};
use crate::sys::{limits, mounts, pages};
use procfs::process::{MMPermissions, MMapPath, MemoryMap};

pub struct Attempt<'a> {
    pub process: Process,
    pub device: &'a str,
    pub extent: Extent,
    pub errno: i32,
    pub writes: bool,
    /// What the registration counts against memlock. None if that limit does not apply to it.
    pub memlock_charge: Option<u64>,
    /// Whether libibverbs's fork protection may have worked on the range in base pages.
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
    MaxMapCount(u64),
    MaxMrSize(u64),
    MaxMr(u64),
}

impl Limit {
    /// In a few words.
    pub fn name(&self) -> String {
        match self {
            Self::Memlock { limit, .. } => format!("memlock, {}", rough_size(limit.soft)),
            Self::RdmaCgroup(cap) => {
                format!("the rdma cgroup {}, {} objects", cap.cgroup, cap.objects)
            }
            Self::MaxMapCount(limit) => format!("vm.max_map_count, {limit}"),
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
                .hint(format!(
                    "the rdma cgroup {} allows {} objects on this device, and all are in use",
                    cap.cgroup, cap.objects
                ))
                .hint("raise hca_object in its rdma.max, or use fewer regions and queues"),
            Self::MaxMapCount(limit) => limits::explain_map_count(error, limit),
            Self::MaxMrSize(limit) => error
                .hint(format!("the device's max_mr_size is {}", rough_size(limit)))
                .hint("register the buffer as several regions"),
            Self::MaxMr(limit) => error
                .hint(format!("the device's max_mr is {limit} regions"))
                .hint("use fewer, larger regions"),
        }
    }
}

impl Attempt<'_> {
    /// A limit on the process that it has reached, and that gives this errno.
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

    /// What is wrong with the pages of the range, if anything that gives this errno is.
    pub fn fault_in_range(&self) -> Option<Error> {
        match self.errno {
            libc::EFAULT | libc::ENOMEM => self.unpinnable_page(),
            libc::EINVAL if self.may_protect_forks => self.split_huge_page(),
            _ => None,
        }
    }

    fn unpinnable_page(&self) -> Option<Error> {
        let Extent { address, length } = self.extent;
        let end = address.saturating_add(length);
        let page = |at: u64| {
            let start = at / pages::page_size() * pages::page_size();
            format!(
                "the page at {start:#x}, {} into the range,",
                rough_size(at - address)
            )
        };
        let mut next = address;
        for area in self
            .process
            .areas()?
            .iter()
            .filter(|area| area.address.1 > address)
        {
            if next >= end || area.address.0 > next {
                break;
            }
            if let Some((problem, fix)) =
                self.problem_of(area).filter(|_| self.errno == libc::EFAULT)
            {
                return Some(Error::new(format!("{} {problem}", page(next))).hint(fix));
            }
            next = area.address.1;
        }
        (next < end).then(|| {
            Error::new(format!("{} is not mapped", page(next)))
                .hint("check the address and the length, and that the buffer has not been freed")
        })
    }

    fn problem_of(&self, area: &MemoryMap) -> Option<(String, &'static str)> {
        let may = |right| area.perms.contains(right);
        if !may(MMPermissions::READ) && !may(MMPermissions::WRITE) {
            Some((
                "allows no access, like a guard page or GPU memory".into(),
                "check the length; GPU memory needs nvidia-peermem or ibv_reg_dmabuf_mr",
            ))
        } else if self.writes && !may(MMPermissions::WRITE) {
            Some((
                "is read-only, and the call asks for write access".into(),
                "leave out the write flags, or make the memory writable",
            ))
        } else if let MMapPath::Path(path) = &area.pathname
            && self.writes
            && may(MMPermissions::SHARED)
        {
            let kind = self.process.file_system_of(area)?;
            (!mounts::IN_MEMORY.contains(&&*kind)).then(|| {
                (
                    format!(
                        "maps {} on {kind}, and the kernel does not pin such a file for writing",
                        path.display()
                    ),
                    "put the file on tmpfs or hugetlbfs, or register it on demand (ODP)",
                )
            })
        } else {
            None
        }
    }

    fn split_huge_page(&self) -> Option<Error> {
        let Extent { address, length } = self.extent;
        let page_size = self.process.hugetlb_page_size(address)?;
        let end = address
            .checked_add(length)?
            .checked_next_multiple_of(pages::page_size())?;
        (address % page_size >= pages::page_size() || end % page_size != 0).then(|| {
            Error::new("fork protection (RDMAV_FORK_SAFE or ibv_fork_init) cannot cover part of a hugetlb page")
                .hint("register whole pages, turn it off, or set RDMAV_HUGEPAGES_SAFE=1 as well")
        })
    }
}
