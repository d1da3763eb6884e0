//! How much this process may pin and map, and how much it has.

use super::process::{Memlock, Process};
use crate::model::units;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::sync::LazyLock;

pub const MEMLOCK_FIX: &str = "raise it: LimitMEMLOCK=infinity under systemd or Slurm, \
    --ulimit memlock=-1 under Docker, or memlock in /etc/security/limits.conf; in Kubernetes, give \
    containerd's unit LimitMEMLOCK=infinity, since IPC_LOCK does nothing in a pod that is not root";

/// The limit that this process started with, and that the user's own programs therefore have.
pub fn inherited_memlock() -> Option<Memlock> {
    static INHERITED: LazyLock<Option<Memlock>> = LazyLock::new(|| Process::own().memlock());
    *INHERITED
}

/// Lifts this process's soft memlock limit to its hard one.
pub fn raise_memlock() {
    inherited_memlock();
    raise(Resource::Memlock);
}

/// Lifts this process's soft limit on open files to its hard one.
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

/// The limit of `ulimit -f`. Making a longer file kills the process, even if the file is only in memory.
pub fn largest_file() -> Option<u64> {
    getrlimit(Resource::Fsize).current
}

/// The memlock limit that applies: none if it is unlimited or CAP_IPC_LOCK lifts it.
pub fn memlock() -> Option<u64> {
    Process::own()
        .memlock()
        .filter(Memlock::applies)
        .map(|limit| limit.soft)
}

pub fn memlock_text() -> String {
    memlock().map_or("unlimited".into(), units::rough_size)
}

pub fn max_map_count() -> Option<u64> {
    procfs::sys::vm::max_map_count().ok()
}
