//! The limits and the memory of a process, as /proc shows them. It may be this one or another.

use super::{cgroup, files};
use crate::model::units::{KIB, rough_size};
use crate::model::{Cause, Error};
use procfs::process::{
    LimitValue, Limits, MMapPath, MemoryMap, MemoryMaps, MountInfo, MountInfos, Status,
};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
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

/// The variables with which libibverbs turns fork protection on.
pub const FORK_SWITCHES: [&str; 2] = ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE"];

/// A process has as many mappings as vm.max_map_count allows.
pub struct MapCount {
    pub limit: u64,
    /// If fork protection made many of the mappings: the number of protected regions, and how to turn it off.
    fork_protection: Option<(u64, String)>,
}

impl MapCount {
    pub fn explain(self, error: Error) -> Error {
        let reached = format!(
            "this process has reached vm.max_map_count, {} mappings",
            self.limit
        );
        match self.fork_protection {
            Some((regions, fix)) => error
.because(Cause::ForkMapCount)
                .hint(format!("fork protection is on, and has made a mapping of each of {regions} regions and of each gap between them"))
                .hint(reached)
                .hint(fix)
                .hint("or raise that sysctl"),
            None => error.because(Cause::MapCount).hint(reached).hint("raise that sysctl"),
        }
    }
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

    /// How to raise the limit so that this much can be pinned.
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

    /// The kernel's name for it, without the escapes that its status has.
    pub fn name(&self) -> Option<String> {
        files::text(self.0.join("comm"))
    }

    pub fn page_map(&self) -> Option<File> {
        File::open(self.0.join("pagemap")).ok()
    }

    /// Whether it has mapped a file whose path has one of these parts.
    pub fn has_mapped(&self, parts: &[&str]) -> bool {
        self.lines("maps")
            .any(|line| parts.iter().any(|part| line.contains(part)))
    }

    pub fn uses_a_gpu(&self) -> bool {
        self.has_mapped(&["/dev/nvidia", "/dev/kfd", "/libcuda.so", "/libamdhip"])
    }

    /// A file is read line by line, because a process that is out of mappings cannot get a large buffer.
    fn lines(&self, name: &str) -> impl Iterator<Item = String> + use<> {
        let lines = File::open(self.0.join(name))
            .into_iter()
            .flat_map(|file| BufReader::new(file).split(b'\n'));
        lines
            .map_while(Result::ok)
            .map(|line| String::from_utf8_lossy(&line).into())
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

    /// Whether it has CAP_IPC_LOCK, as root does.
    pub fn has_ipc_lock(&self) -> bool {
        let is_capable = self
            .status()
            .is_some_and(|it| it.capeff & CapabilitySet::IPC_LOCK.bits() != 0);
        // Root in a user namespace shows the capability, but pinning checks the initial namespace.
        is_capable
            && files::text(self.0.join("uid_map")).is_none_or(|map| map.ends_with("4294967295"))
    }

    /// The memlock limit. `None` if it is unlimited.
    pub fn memlock(&self) -> Option<Memlock> {
        let limit = files::parsed::<Limits>(self.0.join("limits"))?.max_locked_memory;
        let bytes = |value| match value {
            LimitValue::Value(bytes) => Some(bytes),
            LimitValue::Unlimited => None,
        };
        Some(Memlock {
            soft: bytes(limit.soft_limit)?,
            is_lifted: self.has_ipc_lock(),
            hard: bytes(limit.hard_limit),
        })
    }

    pub fn pinned_bytes(&self) -> u64 {
        self.status().and_then(|status| status.vmpin).unwrap_or(0) * KIB
    }

    pub fn mappings(&self) -> u64 {
        self.lines("maps").count() as u64
    }

    /// Returns `Some` if splitting one mapping in three would pass vm.max_map_count.
    pub fn map_count_reached(&self) -> Option<MapCount> {
        let limit = super::limits::max_map_count().filter(|&max| self.mappings() + 2 >= max)?;
        let protected = self.fork_protected().0;
        Some(MapCount {
            limit,
            // Each region also makes a mapping of the gap after it.
            fork_protection: (protected > limit / 10)
                .then(|| (protected, self.how_to_end_fork_protection())),
        })
    }

    /// The number of the mappings that libibverbs's fork protection may have marked, and their bytes. Other libraries keep memory
    /// from forks too, so a mapping counts only if it is resident, and the process has pinned that much.
    pub fn fork_protected(&self) -> (u64, u64) {
        let (pinned, mut found, mut size, mut resident) = (self.pinned_bytes(), (0, 0), 0, 0);
        for line in self.lines("smaps") {
            let words: Vec<_> = line.split_whitespace().collect();
            let bytes = words
                .get(1)
                .and_then(|it| it.parse().ok())
                .unwrap_or(0u64)
                .saturating_mul(KIB);
            match words.first().copied().unwrap_or_default() {
                "Size:" => (size, resident) = (bytes, 0),
                "Rss:" | "Private_Hugetlb:" | "Shared_Hugetlb:" => resident += bytes,
                "VmFlags:"
                    if words.contains(&"dc")
                        && !words.contains(&"io")
                        && resident == size
                        && size <= pinned =>
                {
                    found = (found.0 + 1, found.1 + size);
                }
                _ => {}
            }
        }
        found
    }

    /// The advice names a variable only if the process started with it.
    pub fn how_to_end_fork_protection(&self) -> String {
        let set = FORK_SWITCHES
            .into_iter()
            .filter(|name| self.variable(name).is_some());
        match set.collect::<Vec<_>>().join(" and ") {
            _ if !super::host::is_at_least(5, 13) => "a kernel before Linux 5.13 may need fork protection".into(),
            names if names.is_empty() => "the program or a library turns fork protection on with ibv_fork_init, which Linux 5.13 and later do not need".into(),
            names => format!("to turn fork protection off, unset {names}; Linux 5.13 and later do not need it"),
        }
    }

    /// Its mappings, by rising address. The details take about 12 ms for each GiB that it has in base pages.
    pub fn areas(&self, with_details: bool) -> Option<Vec<MemoryMap>> {
        let name = if with_details { "smaps" } else { "maps" };
        files::parsed(self.0.join(name)).map(|MemoryMaps { 0: areas, .. }| areas)
    }

    pub fn mount_of(&self, area: &MemoryMap) -> Option<MountInfo> {
        (area.inode != 0).then_some(())?;
        let mounts: MountInfos = files::parsed(self.0.join("mountinfo"))?;
        let device = format!("{}:{}", area.dev.0, area.dev.1);
        mounts.into_iter().find(|mount| mount.majmin == device)
    }

    /// A path to a mapping's file. One that has no name is found among the process's descriptors.
    pub fn file_of(&self, area: &MemoryMap) -> Option<PathBuf> {
        let MMapPath::Path(name) = &area.pathname else {
            return None;
        };
        let named = self.0.join("root").join(name.strip_prefix("/").ok()?);
        let is_it = |path: &PathBuf| path.metadata().is_ok_and(|file| file.ino() == area.inode);
        let has_name = |path: &PathBuf| path.read_link().is_ok_and(|target| target == *name);
        let open = || {
            files::entries(self.0.join("fd"))
                .into_iter()
                .filter(has_name)
                .find(is_it)
        };
        Some(named).filter(is_it).or_else(open)
    }

    /// The hugetlb limits of its cgroup, and of that group's ancestors.
    pub fn hugetlb_caps(&self, page_size: u64) -> Vec<cgroup::HugetlbCap> {
        cgroup::hugetlb_caps(&self.0, page_size)
    }

    /// The limits of its rdma cgroup, and of that group's ancestors.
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
