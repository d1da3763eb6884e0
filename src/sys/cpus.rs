//! Placing this process on CPUs and NUMA nodes.

use super::files;
use crate::model::{Context, Error, Result};
use itertools::Itertools;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

pub fn allowed() -> Result<Vec<usize>> {
    let set = sched_getaffinity(None).tried("read the CPU affinity")?;
    Ok((0..CpuSet::MAX_CPU)
        .filter(|&cpu| set.is_set(cpu))
        .collect())
}

/// Confines the calling thread to `cpus`, which come from [`allowed`] or [`choose`].
pub fn pin(cpus: &[usize]) -> Result<()> {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|&cpu| set.set(cpu));
    sched_setaffinity(None, &set).tried("set the CPU affinity")
}

/// The CPUs to run on: the one asked for, else the node's, else all that are allowed.
pub fn choose(cpu: Option<usize>, node: Option<u32>) -> Result<Vec<usize>> {
    let mut cpus = allowed()?;
    let nodes = "/sys/devices/system/node";
    if let Some(node) = node {
        let with_memory = files::text(format!("{nodes}/has_memory")).unwrap_or_default();
        if !in_list(&with_memory, node as usize) {
            return Err(
                Error::new(format!("NUMA node {node} does not exist or has no memory"))
                    .hint(format!("choose --numa-node from: [{with_memory}]")),
            );
        }
        let local = files::text(format!("{nodes}/node{node}/cpulist")).unwrap_or_default();
        if cpu.is_none() && cpus.iter().any(|&cpu| in_list(&local, cpu)) {
            cpus.retain(|&cpu| in_list(&local, cpu));
        }
    }
    match cpu {
        Some(cpu) if cpus.contains(&cpu) => Ok(vec![cpu]),
        Some(cpu) => Err(
            Error::new(format!("this process may not run on CPU {cpu}")).hint(format!(
                "choose --cpu from: {}",
                allowed_list().unwrap_or_default()
            )),
        ),
        None => Ok(cpus),
    }
}

/// One CPU for several processes to share. The scheduler has put this one where there is room.
pub fn one_of(node: Option<u32>) -> Result<usize> {
    let (cpus, here) = (choose(None, node)?, rustix::thread::sched_getcpu());
    Ok(if cpus.contains(&here) { here } else { cpus[0] })
}

pub fn allowed_list() -> Option<String> {
    files::own_status()?.cpus_allowed_list.map(as_list)
}

pub fn allowed_nodes() -> Option<String> {
    files::own_status()?.mems_allowed_list.map(as_list)
}

/// Ranges as the kernel writes them: `0-3,8`.
fn as_list(ranges: Vec<(u32, u32)>) -> String {
    let mut items = ranges.into_iter().map(|(low, high)| {
        if low == high {
            low.to_string()
        } else {
            format!("{low}-{high}")
        }
    });
    items.join(",")
}

/// Whether a kernel list such as `0-3,8` holds `wanted`.
fn in_list(list: &str, wanted: usize) -> bool {
    list.split(',').any(|item| {
        let (low, high) = item.split_once('-').unwrap_or((item, item));
        matches!((low.parse(), high.parse()), (Ok(low), Ok(high)) if (low..=high).contains(&wanted))
    })
}

#[test]
fn kernel_lists() {
    let held: Vec<_> = (0..12).filter(|&cpu| in_list("0-2,8,10-11", cpu)).collect();
    assert_eq!(held, [0, 1, 2, 8, 10, 11]);
    assert!(!in_list("", 0));
}
