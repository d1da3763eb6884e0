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

    pub fn now() -> Self {
        Self::within(&Process::own(), on_usable_nodes())
    }

    /// For any process. Its NUMA policy is not known.
    pub fn of(process: &Process) -> Self {
        Self::within(process, None)
    }

    fn within(process: &Process, on_its_nodes: Option<(u64, String)>) -> Self {
        let host =
            files::parsed("/proc/meminfo").and_then(|info: procfs::Meminfo| info.mem_available);
        let bounds = [
            host.map(|free| (free, "on this host (MemAvailable)".into())),
            process
                .cgroup_free_bytes()
                .map(|free| (free, "under this process's cgroup memory limit".into())),
            on_its_nodes,
        ];
        let least = bounds.into_iter().flatten().min();
        let (free, bound) = least.unwrap_or((u64::MAX, "on this host".into()));
        Self { free, bound }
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
            "{} is available {}, of which mrbench may use {} and leaves the rest for page tables and for itself",
            units::rough_size(self.free),
            self.bound,
            units::rough_size(self.largest())
        ))
        .hint("choose smaller --sizes, raise the limit, or free some memory; mrbench doctor lists who holds pinned memory"))
    }
}

/// None if all of the host's memory can be pinned by this thread.
fn on_usable_nodes() -> Option<(u64, String)> {
    let usable = placement::usable_nodes();
    let (ours, others): (Vec<_>, Vec<_>) = nodes::zones()
        .into_iter()
        .filter(|_| !usable.is_empty())
        .partition(|zone| usable.contains(&zone.node) && !zone.is_movable);
    let movable = others.iter().any(|zone| usable.contains(&zone.node));
    (!others.is_empty()).then(|| {
        let why = if movable {
            "outside their movable zones, in which nothing can be pinned"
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
