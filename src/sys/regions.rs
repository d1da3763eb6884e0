//! The kernel's list of regions, as the `rdma` tool shows it.

use super::files;
use super::process::Process;
use itertools::Itertools;
use serde::Deserialize;
use std::collections::HashMap;
use std::process::Command;

/// A region that a process has made.
pub struct Listed {
    pub device: String,
    /// None if every thread that made something in its domain has ended.
    pub pid: Option<u32>,
    /// 0 for a region that covers the whole address space.
    pub bytes: u64,
}

/// A region or a protection domain.
#[derive(Deserialize)]
struct Line {
    ifname: Option<String>,
    pdn: Option<u32>,
    mrlen: Option<u64>,
    /// The thread that made it. There is none once that thread has ended.
    pid: Option<u32>,
    /// Without a thread, this names the kernel's module that made it.
    comm: Option<String>,
}

fn lines(kind: &str) -> Option<Vec<Line>> {
    let listing = Command::new(files::program("rdma")?)
        .args(["-j", "resource", "show", kind])
        .output()
        .ok()?;
    serde_json::from_slice(&listing.stdout)
        .ok()
        .filter(|_| listing.status.success())
}

/// A region whose thread has ended belongs to the process that made its domain, or another region of that domain.
pub fn all() -> Option<Vec<Listed>> {
    // The regions are listed last, so that the list is as fresh as possible.
    let (domains, regions) = (lines("pd").unwrap_or_default(), lines("mr")?);
    let both = || regions.iter().chain(&domains);
    let processes: HashMap<_, _> = (both().filter_map(|it| it.pid).unique())
        .filter_map(|thread| Some((thread, Process::with_id(thread).status()?.tgid as u32)))
        .collect();
    let maker = |it: &Line| processes.get(&it.pid?).copied();
    let owners: HashMap<_, _> = both()
        .filter_map(|it| Some(((&it.ifname, it.pdn?), maker(it)?)))
        .collect();
    let of_processes = regions
        .iter()
        .filter(|it| it.pid.is_some() || it.comm.is_none());
    let listed = of_processes.map(|it| Listed {
        device: it.ifname.clone().unwrap_or_default(),
        pid: maker(it).or_else(|| owners.get(&(&it.ifname, it.pdn?)).copied()),
        bytes: it.mrlen.filter(|&bytes| bytes < 1 << 56).unwrap_or(0),
    });
    Some(listed.collect())
}
