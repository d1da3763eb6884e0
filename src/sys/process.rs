//! The limits and the memory of a process, as /proc shows them. It may be this one or another.

use super::{cgroup, files};
use crate::model::units::KIB;
use procfs::process::{LimitValue, Limits, MemoryMap, MemoryMaps, MountInfos, Status};
use rustix::thread::CapabilitySet;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

pub struct Process(PathBuf);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Memlock {
    pub soft: u64,
    pub hard: Option<u64>,
}

impl Process {
    pub fn own() -> Self {
        Self("/proc/self".into())
    }

    pub fn with_id(pid: u32) -> Self {
        Self(format!("/proc/{pid}").into())
    }

    fn status(&self) -> Option<Status> {
        files::parsed(self.0.join("status"))
    }

    /// The memlock limit that applies: none if it is unlimited or CAP_IPC_LOCK lifts it.
    pub fn memlock(&self) -> Option<Memlock> {
        let is_capable = self.status()?.capeff & CapabilitySet::IPC_LOCK.bits() != 0;
        // Root in a user namespace shows the capability, but pinning checks the initial namespace.
        let is_initial =
            files::text(self.0.join("uid_map")).is_none_or(|map| map.ends_with("4294967295"));
        let limit = files::parsed::<Limits>(self.0.join("limits"))?.max_locked_memory;
        let bytes = |value| match value {
            LimitValue::Value(bytes) => Some(bytes),
            LimitValue::Unlimited => None,
        };
        let soft = bytes(limit.soft_limit).filter(|_| !(is_capable && is_initial))?;
        Some(Memlock {
            soft,
            hard: bytes(limit.hard_limit),
        })
    }

    pub fn pinned_bytes(&self) -> u64 {
        self.status().and_then(|status| status.vmpin).unwrap_or(0) * KIB
    }

    /// Read a line at a time: a process that is out of mappings cannot get a large buffer.
    pub fn mappings(&self) -> u64 {
        File::open(self.0.join("maps")).map_or(0, |maps| {
            BufReader::new(maps)
                .split(b'\n')
                .map_while(Result::ok)
                .count() as u64
        })
    }

    /// The limit, if one more mapping or one split in three would pass it.
    pub fn map_count_reached(&self) -> Option<u64> {
        super::limits::max_map_count().filter(|&max| self.mappings() + 2 >= max)
    }

    /// Its mappings, by rising address.
    pub fn areas(&self) -> Option<Vec<MemoryMap>> {
        files::parsed(self.0.join("maps")).map(|MemoryMaps { 0: areas, .. }| areas)
    }

    /// The size of the hugetlb pages at this address, if there are any. It is slow in a large process.
    pub fn hugetlb_page_size(&self, address: u64) -> Option<u64> {
        let areas: MemoryMaps = files::parsed(self.0.join("smaps"))?;
        let area = areas
            .iter()
            .find(|area| (area.address.0..area.address.1).contains(&address))?;
        area.extension
            .map
            .get("KernelPageSize")
            .copied()
            .filter(|&size| size > super::pages::page_size())
    }

    /// The kind of file system that a mapping's file is on, such as `ext4`.
    pub fn file_system_of(&self, area: &MemoryMap) -> Option<String> {
        let mounts: MountInfos = files::parsed(self.0.join("mountinfo"))?;
        let device = format!("{}:{}", area.dev.0, area.dev.1);
        mounts
            .into_iter()
            .find(|mount| mount.majmin == device)
            .map(|mount| mount.fs_type)
    }

    /// The rdma cgroup that lets it make no more objects on this device, and that group's limit.
    pub fn full_rdma_cgroup(&self, device: &str) -> Option<(PathBuf, u64)> {
        cgroup::groups(&self.0, "rdma")
            .into_iter()
            .find_map(|group| {
                let objects = |name| {
                    let text = files::text(group.join(name))?;
                    let line = text
                        .lines()
                        .find(|line| line.split(' ').next() == Some(device))?;
                    files::numbers_after(&line.replace('=', " "), "hca_object").next()
                };
                let limit = objects("rdma.max")?;
                (objects("rdma.current")? >= limit).then_some((group, limit))
            })
    }
}
