//! What limits a process's registrations, and who holds pinned memory now.

use crate::memory::{self, Headroom, Memory, Options};
use crate::model::units::{self, KIB, rough_size};
use crate::model::{Error, Mode};
use crate::sys::pages::Pool;
use crate::sys::process::{Memlock, Process, RdmaCap};
use crate::sys::{files, limits};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::process::Command;

/// The kernel's default.
const USUAL_MAP_COUNT: u64 = 65_530;

#[derive(Serialize)]
pub struct Limits {
    /// The soft limit. Absent where no limit applies.
    pub memlock_bytes: Option<u64>,
    /// Absent if it is unlimited.
    pub memlock: Option<Memlock>,
    pub largest_buffer_bytes: u64,
    pub largest_pin_bytes: u64,
    pub max_map_count: Option<u64>,
    /// How many regions that do not touch each other it could add, with fork protection on.
    pub regions_with_fork_protection: Option<u64>,
    pub hugetlb_free_bytes: BTreeMap<String, u64>,
    /// For the kinds of memory that a file system supplies.
    pub file_system_free_bytes: BTreeMap<&'static str, u64>,
    pub rdma_cgroups: Vec<RdmaCap>,
}

impl Limits {
    pub fn of(process: &Process, options: &Options) -> Self {
        let memlock = process.memlock();
        let memlock_bytes = memlock.filter(Memlock::applies).map(|limit| limit.soft);
        let is_own = *process == Process::own();
        let largest = if is_own {
            Headroom::now()
        } else {
            Headroom::of(process)
        }
        .largest();
        let pools = Pool::all()
            .into_iter()
            .map(|pool| (units::size(pool.page_size), pool.free_bytes()));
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
            hugetlb_free_bytes: pools.collect(),
            file_system_free_bytes: file_systems.collect(),
            rdma_cgroups: process.rdma_caps(),
        }
    }

    pub fn facts(&self) -> Vec<String> {
        let memlock = self.memlock.map_or("none".into(), |limit| {
            let lifted = if limit.is_lifted {
                "; it does not apply here, because root and CAP_IPC_LOCK are exempt"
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
                "largest buffer that fits in memory: {}",
                rough_size(self.largest_buffer_bytes)
            ),
            format!(
                "largest size this process may pin: {}",
                rough_size(self.largest_pin_bytes)
            ),
        ];
        facts.extend(self.fork_protection());
        facts.extend(
            self.hugetlb_free_bytes
                .iter()
                .map(|(page, &free)| format!("{page} hugetlb pool: {} free", rough_size(free))),
        );
        facts.extend(
            self.file_system_free_bytes.iter().map(|(mode, &free)| {
                format!("room for {mode} memory (--path): {}", rough_size(free))
            }),
        );
        facts
    }

    fn fork_protection(&self) -> Option<String> {
        Some(format!(
            "if a library turns fork protection on, scattered regions fail after about {} (vm.max_map_count is {})",
            self.regions_with_fork_protection?, self.max_map_count?
        ))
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
            Error::new(problem)
                .hint("raise that sysctl; mrbench ceiling --gap finds the exact number")
        });
        let caps = self.rdma_cgroups.iter().map(|RdmaCap { cgroup, device, objects, used }| {
            Error::new(format!("the rdma cgroup {cgroup} allows {objects} regions and queues on {device}, and {used} are in use"))
                .hint("past that, calls fail with EAGAIN; raise hca_object in its rdma.max")
        });
        memlock.into_iter().chain(mappings).chain(caps).collect()
    }
}

/// A process that holds pinned memory or regions.
#[derive(Serialize)]
pub struct Holder {
    pub pid: u32,
    pub program: String,
    pub pinned_bytes: u64,
    pub resident_bytes: u64,
    /// Absent if the `rdma` tool cannot list them.
    pub regions: Option<usize>,
    /// If so, its regions have outlived their mappings, or cover the same pages several times.
    pub pins_more_than_it_maps: bool,
}

impl Holder {
    /// The largest first. With `only`, that process is listed even if it holds nothing.
    pub fn all(only: Option<u32>) -> Vec<Self> {
        let regions = regions_by_pid();
        let pids = files::entries("/proc")
            .into_iter()
            .filter_map(|path| files::name(&path).parse().ok());
        let all = pids
            .filter(|&pid| only.is_none_or(|only| only == pid))
            .filter_map(|pid| {
                let status = Process::with_id(pid).status()?;
                let (pinned_bytes, resident_bytes) = (
                    status.vmpin? * KIB,
                    (status.vmrss? + status.hugetlbpages.unwrap_or(0)) * KIB,
                );
                Some(Self {
                    pid,
                    program: status.name,
                    pinned_bytes,
                    resident_bytes,
                    regions: regions
                        .as_ref()
                        .map(|regions| regions.get(&pid).copied().unwrap_or(0)),
                    pins_more_than_it_maps: pinned_bytes > resident_bytes,
                })
            });
        let holding =
            all.filter(|it| only.is_some() || it.pinned_bytes > 0 || it.regions > Some(0));
        holding
            .sorted_by_key(|it| Reverse(it.pinned_bytes))
            .collect()
    }
}

impl std::fmt::Display for Holder {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { pid, program, .. } = self;
        write!(
            f,
            "{program} (pid {pid}): {} pinned, {} resident",
            rough_size(self.pinned_bytes),
            rough_size(self.resident_bytes)
        )?;
        self.regions
            .iter()
            .try_for_each(|regions| write!(f, ", regions: {regions}"))?;
        if self.pins_more_than_it_maps {
            f.write_str(". It pins more than it maps, so it has unmapped memory that is still registered, or has registered some several times")?;
        }
        Ok(())
    }
}

fn regions_by_pid() -> Option<HashMap<u32, usize>> {
    #[derive(Deserialize)]
    struct Listed {
        pid: Option<u32>,
    }
    let listing = Command::new(files::program("rdma")?)
        .args(["-j", "resource", "show", "mr"])
        .output()
        .ok()?;
    let regions: Vec<Listed> = serde_json::from_slice(&listing.stdout)
        .ok()
        .filter(|_| listing.status.success())?;
    Some(regions.into_iter().filter_map(|region| region.pid).counts())
}
