//! How much this process may pin and map, and how much it has.

use super::files;
use crate::model::Error;
use crate::model::units::{self, KIB};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::CapabilitySet;
use std::fs::File;
use std::io::{BufRead, BufReader};

pub const MEMLOCK_FIX: &str = "raise it: LimitMEMLOCK=infinity under systemd or Slurm, \
    --ulimit memlock=-1 under Docker, or memlock in /etc/security/limits.conf";

/// Lifts this process's soft memlock limit to its hard one.
pub fn raise_memlock() {
    raise(Resource::Memlock);
}

/// The same for the number of open files.
pub fn raise_open_files() {
    raise(Resource::Nofile);
}

fn raise(resource: Resource) {
    let hard = getrlimit(resource).maximum;
    // On failure the old limit stays, and is the one recorded and diagnosed.
    let _ = setrlimit(
        resource,
        Rlimit {
            current: hard,
            maximum: hard,
        },
    );
}

/// Making a longer file kills the process, even if that file is only in memory.
pub fn largest_file() -> Option<u64> {
    getrlimit(Resource::Fsize).current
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

/// Read a line at a time: a process that is out of mappings cannot get a large buffer.
pub fn mappings() -> u64 {
    File::open("/proc/self/maps").map_or(0, |maps| {
        BufReader::new(maps)
            .split(b'\n')
            .map_while(Result::ok)
            .count() as u64
    })
}

pub fn max_map_count() -> Option<u64> {
    procfs::sys::vm::max_map_count().ok()
}

/// The limit, if one more mapping or one split in three would pass it.
pub fn map_count_reached() -> Option<u64> {
    max_map_count().filter(|&max| mappings() + 2 >= max)
}

pub fn explain_map_count(error: Error, limit: u64) -> Error {
    error
        .hint(format!("this process has reached vm.max_map_count, {limit} mappings"))
        .hint("raise that sysctl, or unset RDMAV_FORK_SAFE, which makes a mapping of each region and each gap")
}
