//! The CPUs that this thread may run on, and choosing among them.

use super::ranges::{self, Set};
use super::{files, nodes};
use crate::model::{Error, Result};
use itertools::Itertools;
use procfs::FromRead;
use procfs::process::{Schedstat, Status};
use std::time::Duration;

const FOLDER: &str = "/sys/devices/system/cpu";

pub fn online() -> Set {
    ranges::read(format!("{FOLDER}/online"))
}

/// The CPUs that this thread may use. They are read from /proc, because the usual wrappers of the system call stop at 1,024
/// CPUs.
pub fn allowed() -> Result<Set> {
    let list = files::parsed("/proc/thread-self/status")
        .and_then(|status: Status| status.cpus_allowed_list)
        .ok_or_else(|| Error::new("cannot read the CPU affinity").hint("mount /proc"))?;
    let online = online();
    let mut cpus = ranges::of(list);
    cpus.retain(|cpu| online.is_empty() || online.contains(cpu));
    Ok(cpus)
}

/// How long the process's most starved thread has been ready to run, but without a CPU. A deadline
/// leaves that time out, so that a loaded host is not taken for a hang.
pub fn time_starved(pid: u32) -> Duration {
    let threads = files::entries(format!("/proc/{pid}/task")).into_iter();
    let waits = threads.filter_map(|thread| Schedstat::from_file(thread.join("schedstat")).ok());
    Duration::from_nanos(waits.map(|it| it.run_delay).max().unwrap_or(0))
}

/// The CPUs to run on: the one asked for, else those allowed on `node`, else all that are allowed.
pub fn choose(cpu: Option<usize>, node: Option<usize>) -> Result<Set> {
    let allowed = allowed()?;
    match cpu {
        Some(cpu) if allowed.contains(&cpu) => Ok([cpu].into()),
        Some(cpu) => Err(Error::new(format!("this process may not run on CPU {cpu}"))
            .hint(format!("choose --cpu from: {}", ranges::show(&allowed)))),
        None => {
            let local = &allowed & &node.map(nodes::cpus).unwrap_or_default();
            Ok(if local.is_empty() { allowed } else { local })
        }
    }
}

/// One CPU for several processes to share. The current one is preferred, because the scheduler found room on it.
pub fn one_of(node: Option<usize>) -> Result<usize> {
    let cpus = choose(None, node)?;
    let cpu = cpus.get(&current()).or(cpus.first());
    cpu.copied()
        .ok_or_else(|| Error::new("this process may run on no CPU"))
}

pub fn current() -> usize {
    rustix::thread::sched_getcpu()
}

pub fn governor(cpu: usize) -> Option<String> {
    files::text(format!("{FOLDER}/cpu{cpu}/cpufreq/scaling_governor"))
}

/// The CPU's enabled idle states. A thread that waits for firmware must wake from one of them.
pub fn idle_states(cpu: usize) -> String {
    files::entries(format!("{FOLDER}/cpu{cpu}/cpuidle"))
        .iter()
        .filter(|state| files::number(state.join("disable")) == Some(0))
        .filter_map(|state| files::text(state.join("name")))
        .join(" ")
}
