//! The guard that refuses a buffer before it can wake the OOM killer.

use super::placement;
use crate::model::units::{self, MIB};
use crate::model::{Error, Result};
use crate::sys::process::Process;
use crate::sys::{files, nodes, ranges};

/// The memory that can still be touched, and what sets that bound.
pub struct Headroom {
    free: u64,
    bound: String,
}

impl Headroom {
    /// Left for mrbench itself and for the rest of the machine.
    const RESERVE: u64 = 48 * MIB;

    const OUTSIDE_MOVABLE_ZONES: &str =
        "outside their movable zones, whose pages must move out before they can be pinned";

    pub fn now() -> Self {
        Self::within(&Process::own(), placement::usable_nodes())
    }

    /// The headroom of any process. This knows the process's cpuset, but not its NUMA policy.
    pub fn of(process: &Process) -> Self {
        let allowed = process.status().and_then(|status| status.mems_allowed_list);
        Self::within(process, allowed.map_or_else(nodes::with_memory, ranges::of))
    }

    fn within(process: &Process, nodes: ranges::Set) -> Self {
        let host =
            files::parsed("/proc/meminfo").and_then(|info: procfs::Meminfo| info.mem_available);
        let bounds = [
            host.map(|free| (free, "on this host (MemAvailable)".into())),
            process
                .cgroup_free_bytes()
                .map(|free| (free, "under this process's cgroup memory limit".into())),
            on_usable_nodes(nodes),
        ];
        let least = bounds.into_iter().flatten().min();
        let (free, bound) = least.unwrap_or((u64::MAX, "on this host".into()));
        Self { free, bound }
    }

    pub fn free(&self) -> u64 {
        self.free
    }

    pub fn is_bound_by_movable_zones(&self) -> bool {
        self.bound.ends_with(Self::OUTSIDE_MOVABLE_ZONES)
    }

    /// The largest buffer that fits. Page tables and a driver's page lists take up to 1/32 more.
    pub fn largest(&self) -> u64 {
        self.free.saturating_sub(Self::RESERVE) / 33 * 32
    }

    pub fn check(&self, bytes: u64) -> Result<()> {
        if bytes <= self.largest() {
            return Ok(());
        }
        Err(Error::new(format!(
            "{} more does not fit in memory",
            units::rough_size(bytes)
        ))
        .hint(format!(
            "{self}, of which mrbench may use {} and leaves the rest for page tables and for itself",
            units::rough_size(self.largest())
        ))
        .hint("choose smaller --sizes, raise the limit, or free some memory; mrbench doctor lists who holds pinned memory"))
    }
}

impl std::fmt::Display for Headroom {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            f,
            "{} is available {}",
            units::rough_size(self.free),
            self.bound
        )
    }
}

/// The bound that these nodes and their movable zones set. `None` if all of the host's memory can be pinned.
fn on_usable_nodes(usable: ranges::Set) -> Option<(u64, String)> {
    let (ours, others): (Vec<_>, Vec<_>) = nodes::zones()
        .into_iter()
        .filter(|_| !usable.is_empty())
        .partition(|zone| usable.contains(&zone.node) && !zone.is_movable);
    let movable = others.iter().any(|zone| usable.contains(&zone.node));
    (!others.is_empty()).then(|| {
        let why = if movable {
            Headroom::OUTSIDE_MOVABLE_ZONES
        } else {
            "to which --numa-node, numactl or a cpuset confines this process"
        };
        let free = ours.iter().map(|zone| zone.available_bytes).sum();
        (
            free,
            format!("on NUMA nodes [{}], {why}", ranges::show(&usable)),
        )
    })
}

#[test]
fn this_hosts_memory_is_read() {
    assert!((1..1 << 50).contains(&Headroom::now().largest()));
}
