//! How much this process may pin and map, and how much it has.

use super::files;
use crate::model::units::{self, KIB};
use procfs::process::MemoryMaps;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;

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
    let capable = rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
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
    files::own_status()
        .and_then(|status| status.vmpin)
        .unwrap_or(0)
        * KIB
}

pub fn mappings() -> u64 {
    files::parsed("/proc/self/maps").map_or(0, |maps: MemoryMaps| maps.len() as u64)
}

pub fn max_map_count() -> Option<u64> {
    procfs::sys::vm::max_map_count().ok()
}
