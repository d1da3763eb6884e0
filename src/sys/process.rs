//! The limits and the memory of a process, as /proc shows them. It may be this one or another.

use super::{cgroup, files};
use crate::model::units::{KIB, rough_size};
use procfs::process::{LimitValue, Limits, MemoryMap, MemoryMaps, MountInfos, Status};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

#[derive(PartialEq)]
pub struct Process(PathBuf);

/// A memlock limit that is not infinite.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memlock {
    pub soft: u64,
    pub hard: Option<u64>,
    /// Whether CAP_IPC_LOCK lifts it, as it does for root.
    pub is_lifted: bool,
}

/// An rdma cgroup's limit on the objects of one device.
#[derive(Serialize)]
pub struct RdmaCap {
    pub cgroup: String,
    pub device: String,
    pub objects: u64,
    pub used: u64,
}

impl Memlock {
    pub fn applies(&self) -> bool {
        !self.is_lifted
    }

    /// As in "the hard limit is 8 MiB".
    pub fn hard_limit_in_words(&self) -> String {
        match self.hard {
            Some(hard) if hard == self.soft => "that is the hard limit too".into(),
            Some(hard) => format!("the hard limit is {}", rough_size(hard)),
            None => "there is no hard limit".into(),
        }
    }

    /// How to be allowed to pin this much.
    pub fn fix_for(&self, bytes: u64) -> &'static str {
        if self.hard.is_none_or(|hard| hard >= bytes) {
            "raise the soft limit before you start the program: ulimit -l $(ulimit -H -l)"
        } else {
            super::limits::MEMLOCK_FIX
        }
    }
}

impl Process {
    pub fn own() -> Self {
        Self("/proc/self".into())
    }

    pub fn with_id(pid: u32) -> Self {
        Self(format!("/proc/{pid}").into())
    }

    pub fn status(&self) -> Option<Status> {
        files::parsed(self.0.join("status"))
    }

    /// The value of a variable when the process started.
    pub fn variable(&self, name: &str) -> Option<String> {
        let all = files::text(self.0.join("environ"))?;
        all.split('\0')
            .find_map(|entry| Some(entry.strip_prefix(name)?.strip_prefix('=')?.into()))
    }

    /// How much more memory its cgroup allows. None where no limit is set.
    pub fn cgroup_free_bytes(&self) -> Option<u64> {
        cgroup::free_bytes(&self.0)
    }

    /// None if it is unlimited.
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
        Some(Memlock {
            soft: bytes(limit.soft_limit)?,
            is_lifted: is_capable && is_initial,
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

    /// Those of its rdma cgroup, and of that group's ancestors.
    pub fn rdma_caps(&self) -> Vec<RdmaCap> {
        let objects = |path: PathBuf| -> Vec<(String, u64)> {
            let text = files::text(path).unwrap_or_default().replace('=', " ");
            let of_line = |line: &str| {
                Some((
                    line.split(' ').next()?.into(),
                    files::numbers_after(line, "hca_object").next()?,
                ))
            };
            text.lines().filter_map(of_line).collect()
        };
        let mut caps = Vec::new();
        for group in cgroup::groups(&self.0, "rdma") {
            let current = objects(group.join("rdma.current"));
            caps.extend(
                objects(group.join("rdma.max"))
                    .into_iter()
                    .map(|(device, objects)| RdmaCap {
                        cgroup: group.display().to_string(),
                        used: current
                            .iter()
                            .find(|(own, _)| *own == device)
                            .map_or(0, |&(_, used)| used),
                        device,
                        objects,
                    }),
            );
        }
        caps
    }
}
