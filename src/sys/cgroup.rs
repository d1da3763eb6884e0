//! How much more memory this process's cgroup allows, in version 1 or 2.

use super::files;
use procfs::ProcessCGroups;
use std::path::Path;

/// None where no limit is set.
pub fn free_bytes() -> Option<u64> {
    least_free(
        &files::parsed("/proc/self/cgroup")?,
        Path::new("/sys/fs/cgroup"),
    )
}

/// The least that the groups and their ancestors have left.
fn least_free(groups: &ProcessCGroups, mounts: &Path) -> Option<u64> {
    let mut free = Vec::new();
    for group in &groups.0 {
        let mount = match &group.controllers[..] {
            [] => mounts.to_owned(),
            names if names.iter().any(|name| name == "memory") => mounts.join("memory"),
            _ => continue,
        };
        // A container may see its own group at the mount's root, which this walk reaches last.
        let own = Path::new(group.pathname.trim_start_matches('/'));
        free.extend(
            own.ancestors()
                .filter_map(|path| free_in(&mount.join(path))),
        );
    }
    free.into_iter().min()
}

fn free_in(group: &Path) -> Option<u64> {
    let numbers = |names: &'static [&str]| {
        names
            .iter()
            .filter_map(|name| files::number(group.join(name)))
    };
    // Past memory.high, pinned pages cannot be reclaimed and the process stalls.
    let limit = numbers(&["memory.max", "memory.high", "memory.limit_in_bytes"]).min()?;
    let used = numbers(&["memory.current", "memory.usage_in_bytes"]).next()?;
    let stat = files::text(group.join("memory.stat")).unwrap_or_default();
    let cache = ["total_inactive_file", "inactive_file"]
        .into_iter()
        .find_map(|key| files::numbers_after(&stat, key).next());
    Some(limit.saturating_sub(used.saturating_sub(cache.unwrap_or(0))))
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
        least_free(
            &ProcessCGroups::from_buf_read(groups.as_bytes()).unwrap(),
            mounts.path(),
        )
    }

    #[test]
    fn the_tightest_ancestor_counts_and_idle_cache_is_free() {
        let tree = [
            ("job/step/memory.max", "9000"),
            ("job/step/memory.current", "100"),
            ("job/memory.max", "max"),
            ("job/memory.high", "1000"),
            ("job/memory.current", "700"),
            ("job/memory.stat", "active_file 7\ninactive_file 50\n"),
        ];
        assert_eq!(free("0::/job/step\n", &tree), Some(350));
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
