//! The guard that refuses a buffer before it can wake the OOM killer.

use super::numa;
use super::source::Source;
use crate::model::units::{self, KIB, MIB};
use crate::model::{Error, Result};
use crate::sys::{cgroup, files};

/// The memory that can still be touched, and what sets that bound.
pub struct Headroom {
    free: u64,
    bound: &'static str,
}

impl Headroom {
    /// Left for mrbench itself and for the rest of the machine.
    const RESERVE: u64 = 48 * MIB;

    pub fn now() -> Self {
        let host =
            files::parsed("/proc/meminfo").and_then(|info: procfs::Meminfo| info.mem_available);
        let bounds = [
            (host, "on this host (MemAvailable)"),
            (
                cgroup::free_bytes(),
                "under this process's cgroup memory limit",
            ),
            (
                numa::bound_node().and_then(node_free_bytes),
                "on the chosen NUMA node",
            ),
        ];
        let known = bounds
            .into_iter()
            .filter_map(|(free, bound)| Some((free?, bound)));
        let (free, bound) = known.min().unwrap_or((u64::MAX, "on this host"));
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
            "{} is available {}",
            units::rough_size(self.free),
            self.bound
        ))
        .hint("free some memory, raise the limit, or choose smaller --sizes"))
    }
}

/// Whether this much of such memory could be had now. What cannot be had at all takes no room.
pub fn has_room(source: &dyn Source, bytes: u64) -> bool {
    source.backings(bytes).map_or(true, |backings| {
        let mut free = backings.iter().map(|backing| backing.pool_free_bytes());
        free.any(|pool| bytes <= pool.unwrap_or_else(|| Headroom::now().largest()))
    })
}

fn node_free_bytes(node: u32) -> Option<u64> {
    let info = files::text(format!("/sys/devices/system/node/node{node}/meminfo"))?;
    let free = files::numbers_after(&info, "MemFree:").next()?;
    let cache = files::numbers_after(&info, "Inactive(file):").next();
    Some((free + cache.unwrap_or(0)) * KIB)
}

#[test]
fn this_hosts_memory_is_read() {
    assert!((1..1 << 50).contains(&Headroom::now().largest()));
}
