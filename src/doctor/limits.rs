//! What limits a process's registrations.

use crate::memory::{self, Headroom, Memory, Options};
use crate::model::units::{self, rough_size};
use crate::model::{Error, Mode};
use crate::sys::cgroup::HugetlbCap;
use crate::sys::limits;
use crate::sys::pages::Pool;
use crate::sys::process::{Memlock, Process, RdmaCap};
use serde::Serialize;
use std::collections::BTreeMap;

/// The kernel's default.
const USUAL_MAP_COUNT: u64 = 65_530;

#[derive(Serialize)]
pub struct Limits {
    /// The soft memlock limit. Absent where no limit applies.
    pub memlock_bytes: Option<u64>,
    /// The memlock limit, whether or not it applies. Absent if it is unlimited.
    pub memlock: Option<Memlock>,
    pub largest_buffer_bytes: u64,
    pub largest_pin_bytes: u64,
    /// How much memory is available, and what sets that bound.
    pub memory_bound: String,
    pub is_bound_by_movable_zones: bool,
    pub max_map_count: Option<u64>,
    /// How many more regions the process could register with fork protection on, if none touches another.
    pub regions_with_fork_protection: Option<u64>,
    /// How to turn fork protection off, if it is on.
    pub fork_protection_is_on: Option<String>,
    /// By page size: what the pool has free, as far as the process's cgroups allow.
    pub hugetlb_free_bytes: BTreeMap<String, u64>,
    pub hugetlb_cgroups: Vec<HugetlbCap>,
    /// The free space for each kind of memory that comes from a file system.
    pub file_system_free_bytes: BTreeMap<&'static str, u64>,
    pub rdma_cgroups: Vec<RdmaCap>,
}

impl Limits {
    /// `largest_region` is the size of the process's largest region, which fork protection would have marked too.
    pub fn of(process: &Process, options: &Options, largest_region: u64) -> Self {
        let memlock = process.memlock();
        let memlock_bytes = memlock.filter(Memlock::applies).map(|limit| limit.soft);
        let is_own = *process == Process::own();
        let room = if is_own {
            Headroom::now()
        } else {
            Headroom::of(process)
        };
        let largest = room.largest();
        let (mut pools, mut hugetlb_cgroups) = (BTreeMap::new(), Vec::new());
        for pool in Pool::all() {
            let mut caps = process.hugetlb_caps(pool.page_size);
            caps.retain(|cap| cap.free < pool.free_bytes());
            let free = caps
                .iter()
                .map(|cap| cap.free)
                .fold(pool.free_bytes(), u64::min);
            pools.insert(units::size(pool.page_size), free);
            hugetlb_cgroups.extend(caps);
        }
        let file_systems = memory::ALL.iter().filter(|_| is_own).filter_map(|source| {
            let supply = Memory::of(&Mode::pinned(source.name()), options)
                .ok()?
                .supply()
                .ok()??;
            (!supply.is_reserved).then_some((source.name(), supply.free_bytes))
        });
        let max_map_count = limits::max_map_count();
        Self {
            memlock_bytes,
            memlock,
            largest_buffer_bytes: largest,
            largest_pin_bytes: memlock_bytes.map_or(largest, |limit| {
                limit.saturating_sub(process.pinned_bytes()).min(largest)
            }),
            max_map_count,
            // Each region becomes a mapping, and so does the gap after it.
            regions_with_fork_protection: max_map_count
                .map(|most| most.saturating_sub(process.mappings()) / 2),
            fork_protection_is_on: (!is_own
                && process.has_mapped(&["/libibverbs"])
                && process.fork_protected().1 >= largest_region.min(process.pinned_bytes()).max(1))
            .then(|| process.how_to_end_fork_protection()),
            memory_bound: room.to_string(),
            is_bound_by_movable_zones: room.is_bound_by_movable_zones(),
            hugetlb_free_bytes: pools,
            hugetlb_cgroups,
            file_system_free_bytes: file_systems.collect(),
            rdma_cgroups: process.rdma_caps(),
        }
    }

    pub fn facts(&self) -> Vec<String> {
        let memlock = self.memlock.map_or("none".into(), |limit| {
            let lifted = if limit.is_lifted {
                "; CAP_IPC_LOCK lifts it here"
            } else {
                ""
            };
            format!(
                "{} ({}){lifted}",
                rough_size(limit.soft),
                limit.hard_limit_in_words()
            )
        });
        let mut facts = vec![
            format!("memlock limit: {memlock}"),
            format!(
                "largest buffer: {} ({})",
                rough_size(self.largest_buffer_bytes),
                self.memory_bound
            ),
        ];
        if self.largest_pin_bytes < self.largest_buffer_bytes {
            facts.push(format!(
                "largest size this process may pin: {}",
                rough_size(self.largest_pin_bytes)
            ));
        }
        facts.extend(self.fork_protection());
        facts.extend(
            self.hugetlb_free_bytes
                .iter()
                .filter(|(_, free)| **free > 0 || !self.hugetlb_cgroups.is_empty())
                .map(|(page, &free)| {
                    format!(
                        "{page} hugetlb pool: {} free for this process",
                        rough_size(free)
                    )
                }),
        );
        facts.extend(
            self.file_system_free_bytes.iter().map(|(mode, &free)| {
                format!("room for {mode} memory (--path): {}", rough_size(free))
            }),
        );
        facts
    }

    fn fork_protection(&self) -> Option<String> {
        let (regions, limit) = (self.regions_with_fork_protection?, self.max_map_count?);
        Some(match (&self.fork_protection_is_on, regions) {
            (Some(_), ..=1) => format!(
                "fork protection is on, and has used up the mappings (vm.max_map_count is {limit})"
            ),
            (None, ..=1) => {
                format!("the process has used up its mappings (vm.max_map_count is {limit})")
            }
            (Some(_), _) => format!(
                "fork protection is on, so scattered regions fail after about {regions} more (vm.max_map_count is {limit})"
            ),
            (None, _) => format!(
                "fork protection would allow about {regions} regions (vm.max_map_count is {limit})"
            ),
        })
    }

    pub fn obstacles(&self) -> Vec<Error> {
        let memlock = self
            .memlock
            .filter(|limit| limit.applies() && self.largest_pin_bytes < self.largest_buffer_bytes);
        let memlock = memlock.map(|limit| {
            let problem = format!(
                "memlock is {}, so a program cannot pin more than that on all NICs together",
                rough_size(limit.soft)
            );
            Error::new(problem).hint(limit.fix_for(self.largest_buffer_bytes))
        });
        let mappings = self.fork_protection().filter(|_| {
            self.max_map_count < Some(USUAL_MAP_COUNT)
                || self.regions_with_fork_protection <= Some(1)
        });
        let mappings = mappings.map(|problem| {
            let error = Error::new(problem)
                .hint("raise that sysctl; mrbench ceiling --gap finds the exact number");
            self.fork_protection_is_on.iter().fold(error, Error::hint)
        });
        let movable = self.is_bound_by_movable_zones.then(|| {
            Error::new(format!("only {}", self.memory_bound))
                .hint("pinning more wakes the OOM killer; raise kernelcore=, lower movablecore=, or bring memory online as online_kernel")
        });
        let hugetlb = self.hugetlb_cgroups.iter().map(|cap| {
            cap.explain(Error::new(format!(
                "a cgroup allows only {} more hugetlb memory",
                rough_size(cap.free)
            )))
        });
        let caps = self.rdma_cgroups.iter().map(|RdmaCap { cgroup, device, objects, used }| {
            Error::new(format!("the rdma cgroup {cgroup} allows {objects} regions and queues on {device}, and {used} are in use"))
                .hint("past that, calls fail with EAGAIN; raise hca_object in its rdma.max")
        });
        let single = [memlock, mappings, movable].into_iter().flatten();
        single.chain(hugetlb).chain(caps).collect()
    }
}
