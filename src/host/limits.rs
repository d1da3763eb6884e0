//! How much this process may pin, map and touch.

use super::files;
use crate::error::{Error, Result};
use crate::units::{self, MIB};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::path::{Path, PathBuf};

pub const MEMLOCK_FIX: &str = "raise it: LimitMEMLOCK=infinity under systemd or Slurm, \
    --ulimit memlock=-1 under Docker, or memlock in /etc/security/limits.conf";

/// Lifts this process's soft memlock limit to its hard one.
pub fn raise_memlock() {
    let hard = getrlimit(Resource::Memlock).maximum;
    // On failure the old limit stays, and is the one recorded and diagnosed.
    let _ = setrlimit(
        Resource::Memlock,
        Rlimit {
            current: hard,
            maximum: hard,
        },
    );
}

/// The memlock limit that applies: none if it is unlimited or CAP_IPC_LOCK lifts it.
pub fn memlock() -> Option<u64> {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let capable = files::field("/proc/self/status", "CapEff")
        .and_then(|mask| u64::from_str_radix(&mask, 16).ok())
        .is_some_and(|mask| mask & CAP_IPC_LOCK != 0);
    // Root in a user namespace shows the capability, but pinning checks the initial namespace.
    let initial = files::text("/proc/self/uid_map").is_none_or(|map| map.ends_with("4294967295"));
    getrlimit(Resource::Memlock)
        .current
        .filter(|_| !(capable && initial))
}

pub fn memlock_text() -> String {
    memlock().map_or("unlimited".into(), units::rough_size)
}

pub fn pinned_bytes() -> u64 {
    files::field("/proc/self/status", "VmPin")
        .and_then(|v| files::bytes(&v))
        .unwrap_or(0)
}

pub fn mappings() -> u64 {
    files::text("/proc/self/maps").map_or(0, |maps| maps.lines().count() as u64)
}

pub fn max_map_count() -> Option<u64> {
    files::number("/proc/sys/vm/max_map_count")
}

/// The memory that can be touched without waking the OOM killer.
pub struct Room {
    free: u64,
    source: &'static str,
}

impl Room {
    /// Left for mrbench itself and for the rest of the machine.
    const RESERVE: u64 = 48 * MIB;

    pub fn now() -> Self {
        let host = files::field("/proc/meminfo", "MemAvailable").and_then(|v| files::bytes(&v));
        let bounds = [
            (host, "on this host (MemAvailable)"),
            (cgroup_free(), "under this process's cgroup memory limit"),
            (
                crate::memory::bound_node().and_then(node_free),
                "on the chosen NUMA node",
            ),
        ];
        let known = bounds
            .into_iter()
            .filter_map(|(free, source)| Some((free?, source)));
        let (free, source) = known.min().unwrap_or((u64::MAX, "on this host"));
        Self { free, source }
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
            self.source
        ))
        .hint("free some memory, raise the limit, or choose smaller --sizes"))
    }
}

fn node_free(node: u32) -> Option<u64> {
    let info = files::text(format!("/sys/devices/system/node/node{node}/meminfo"))?;
    let get = |key| files::bytes(files::field_in(&info, &format!("Node {node} {key}"))?);
    Some(get("MemFree")? + get("Inactive(file)").unwrap_or(0))
}

/// The least room in this process's memory cgroup and its ancestors, version 1 or 2.
fn cgroup_free() -> Option<u64> {
    let groups = files::text("/proc/self/cgroup")?;
    let mut folders: Vec<PathBuf> = Vec::new();
    for line in groups.lines() {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let mount = match controllers {
            "" => Path::new("/sys/fs/cgroup"),
            _ if controllers.split(',').any(|c| c == "memory") => {
                Path::new("/sys/fs/cgroup/memory")
            }
            _ => continue,
        };
        // A container may see its own group at the mount's root, which this walk reaches last.
        let own = Path::new(path.trim_start_matches('/'));
        folders.extend(own.ancestors().map(|group| mount.join(group)));
    }
    folders.iter().filter_map(|folder| group_free(folder)).min()
}

fn group_free(group: &Path) -> Option<u64> {
    let number = |name: &str| files::number(group.join(name));
    // Past memory.high, pinned pages cannot be reclaimed and the process stalls.
    let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"];
    let limit = limits.into_iter().filter_map(number).min()?;
    let used = number("memory.current").or_else(|| number("memory.usage_in_bytes"))?;
    let stat = files::text(group.join("memory.stat")).unwrap_or_default();
    let cache = ["total_inactive_file", "inactive_file"]
        .into_iter()
        .find_map(|key| files::bytes(files::field_in(&stat, key)?));
    Some(limit.saturating_sub(used.saturating_sub(cache.unwrap_or(0))))
}
