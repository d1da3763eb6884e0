//! How much more memory a process's cgroup allows, in version 1 or 2.

use super::files;
use crate::model::{Error, units};
use itertools::iproduct;
use procfs::ProcessCGroups;
use serde::Serialize;
use std::path::{Path, PathBuf};

/// None where no limit is set.
pub(super) fn free_bytes(process: &Path) -> Option<u64> {
    groups(process, "memory")
        .iter()
        .filter_map(|group| free_in(group))
        .min()
}

/// A cgroup's limit on hugetlb pages of one size. A fault past it is a SIGBUS.
#[derive(Serialize)]
pub struct HugetlbCap {
    pub file: PathBuf,
    pub limit: u64,
    pub free: u64,
    /// Faults and reservations have a limit each.
    pub is_of_reservations: bool,
}

impl HugetlbCap {
    pub fn explain(&self, error: Error) -> Error {
        let (file, limit) = (self.file.display(), units::rough_size(self.limit));
        error
            .hint(format!("{file} is {limit}"))
            .hint("raise that limit (in Kubernetes, the hugepages resource)")
    }
}

pub(super) fn hugetlb_caps(process: &Path, page_size: u64) -> Vec<HugetlbCap> {
    let size = units::compact_size(page_size).replace('i', "");
    let names = [("max", "current"), ("limit_in_bytes", "usage_in_bytes")];
    let all = iproduct!(groups(process, "hugetlb"), ["", ".rsvd"], names);
    let caps = all.filter_map(|(group, kind, (limit, used))| {
        let [file, used] =
            [limit, used].map(|name| group.join(format!("hugetlb.{size}{kind}.{name}")));
        // The kernel shows "no limit" as a number near 2^63.
        let limit = files::number(&file).filter(|&limit: &u64| limit < 1 << 62)?;
        Some(HugetlbCap {
            free: limit.saturating_sub(files::number(used)?),
            is_of_reservations: !kind.is_empty(),
            file,
            limit,
        })
    });
    caps.collect()
}

/// `process` is a folder under /proc.
pub(super) fn groups(process: &Path, controller: &str) -> Vec<PathBuf> {
    files::parsed(process.join("cgroup")).map_or(Vec::new(), |groups| {
        folders(&groups, controller, Path::new("/sys/fs/cgroup"))
    })
}

/// The folders of the groups that have this controller, and of their ancestors.
fn folders(groups: &ProcessCGroups, controller: &str, mounts: &Path) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for group in &groups.0 {
        let mount = match &group.controllers[..] {
            [] => mounts.to_owned(),
            names if names.iter().any(|name| name == controller) => mounts.join(controller),
            _ => continue,
        };
        // A container may see its own group at the mount's root, which this walk reaches last.
        let own = Path::new(group.pathname.trim_start_matches('/'));
        folders.extend(own.ancestors().map(|path| mount.join(path)));
    }
    folders
}

/// The least number in any of the files `memory.NAME`. The two versions of cgroups use different names.
fn least(group: &Path, names: &[&str]) -> Option<u64> {
    let files = names
        .iter()
        .map(|name| group.join(format!("memory.{name}")));
    files.filter_map(files::number).min()
}

fn free_in(group: &Path) -> Option<u64> {
    // Past memory.high, pinned pages cannot be reclaimed and the process stalls.
    let limit = least(group, &["max", "high", "limit_in_bytes"])?;
    let used = least(group, &["current", "usage_in_bytes"])?;
    let stat = files::text(group.join("memory.stat")).unwrap_or_default();
    let cache = ["inactive_file", "active_file"].map(|list| {
        let with_children = files::numbers_after(&stat, &format!("total_{list}")).next();
        with_children
            .or(files::numbers_after(&stat, list).next())
            .unwrap_or(0)
    });
    Some(limit.saturating_sub(used.saturating_sub(cache.iter().sum())))
}

#[cfg(test)]
mod tests {
    use super::*;
    use procfs::FromBufRead;

    fn free(groups: &str, tree: &[(&str, &str)]) -> Option<u64> {
        let mounts = tempfile::tempdir().unwrap();
        for (name, contents) in tree {
            let path = mounts.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, contents).unwrap();
        }
        let groups = ProcessCGroups::from_buf_read(groups.as_bytes()).unwrap();
        let folders = folders(&groups, "memory", mounts.path());
        folders.iter().filter_map(|group| free_in(group)).min()
    }

    #[test]
    fn the_tightest_ancestor_counts_and_file_cache_is_free() {
        let tree = [
            ("job/step/memory.max", "9000"),
            ("job/step/memory.current", "100"),
            ("job/memory.max", "max"),
            ("job/memory.high", "1000"),
            ("job/memory.current", "700"),
            ("job/memory.stat", "active_file 7\ninactive_file 50\n"),
        ];
        assert_eq!(free("0::/job/step\n", &tree), Some(357));
        assert_eq!(free("0::/elsewhere\n", &tree), None);
    }

    #[test]
    fn version_1_is_read_at_the_root_of_a_containers_mount() {
        let tree = [
            ("memory/memory.limit_in_bytes", "1000"),
            ("memory/memory.usage_in_bytes", "600"),
            (
                "memory/memory.stat",
                "inactive_file 1\ntotal_inactive_file 100\n",
            ),
        ];
        assert_eq!(
            free("5:cpu:/a\n4:blkio,memory:/docker/b\n", &tree),
            Some(500)
        );
        assert_eq!(free("5:cpu:/a\n", &tree), None);
    }

    #[test]
    fn a_group_over_its_limit_has_nothing_left() {
        assert_eq!(
            free("0::/\n", &[("memory.max", "10"), ("memory.current", "11")]),
            Some(0)
        );
    }
}
