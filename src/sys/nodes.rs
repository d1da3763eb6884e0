//! NUMA nodes: their CPUs, and how much of their memory can be pinned.

use super::files;
use super::pages::page_size;
use super::ranges::{self, Set};
use crate::model::{Error, Result};

pub const FOLDER: &str = "/sys/devices/system/node";

pub fn online() -> Set {
    ranges::read(format!("{FOLDER}/online"))
}

pub fn with_memory() -> Set {
    ranges::read(format!("{FOLDER}/has_memory"))
}

/// The nodes from which this process's cpuset lets it take memory.
pub fn allowed() -> Set {
    let list = files::own_status().and_then(|status| status.mems_allowed_list);
    list.map_or_else(with_memory, ranges::of)
}

pub fn cpus(node: usize) -> Set {
    ranges::read(format!("{FOLDER}/node{node}/cpulist"))
}

pub fn of_cpu(cpu: usize) -> Option<usize> {
    online().into_iter().find(|&node| cpus(node).contains(&cpu))
}

/// Refuses a node that was asked for and cannot give memory.
pub fn check(node: usize) -> Result<()> {
    let usable = &with_memory() & &allowed();
    if usable.contains(&node) {
        return Ok(());
    }
    Err(Error::new(format!(
        "NUMA node {node} does not exist, has no memory, or is outside this process's cpuset"
    ))
    .hint(format!(
        "choose --numa-node from: [{}]",
        ranges::show(&usable)
    )))
}

/// A part of a node's memory.
#[derive(Debug, PartialEq)]
pub struct Zone {
    pub node: usize,
    /// Pinning moves pages out of a movable zone. CXL and GPU memory is often all movable.
    pub is_movable: bool,
    pub bytes: u64,
    /// Free, or holding file cache.
    pub available_bytes: u64,
}

/// The zones that have memory.
pub fn zones() -> Vec<Zone> {
    let text = files::text("/proc/zoneinfo").unwrap_or_default();
    text.split("Node ").filter_map(zone).collect()
}

/// `text` starts as in "0, zone   Normal".
fn zone(text: &str) -> Option<Zone> {
    let (node, rest) = text.split_once(", zone")?;
    let pages = |key| files::numbers_after(rest, key).next().unwrap_or(0);
    let usable = pages("free") + pages("nr_zone_inactive_file") + pages("nr_zone_active_file");
    let kept_back = pages("high") + pages("nr_free_cma");
    (pages("managed") > 0).then_some(Zone {
        node: node.parse().ok()?,
        is_movable: rest.trim_start().starts_with("Movable"),
        bytes: pages("managed") * page_size(),
        available_bytes: usable.saturating_sub(kept_back) * page_size(),
    })
}

#[test]
fn a_zone_has_its_free_pages_and_all_its_file_cache() {
    let text = "1, zone  Movable\n per-node stats\n nr_active_file 9999\n pages free 100\n high 10\n managed 500\n\
        nr_zone_inactive_file 20\n nr_zone_active_file 30\n nr_free_cma 5\n cpu: 0\n high: 77\n";
    let expected = Zone {
        node: 1,
        is_movable: true,
        bytes: 500 * page_size(),
        available_bytes: 135 * page_size(),
    };
    assert_eq!(zone(text), Some(expected));
    assert_eq!(zone("0, zone Device\n pages free 0\n managed 0"), None);
}
