//! The file system that a folder is on.

use super::files;
use crate::model::{Context, Result};
use procfs::process::MountInfos;
use std::path::{Path, PathBuf};

/// The kinds whose files need no write-back, and so can be pinned for writing.
pub const IN_MEMORY: [&str; 4] = ["tmpfs", "devtmpfs", "ramfs", "hugetlbfs"];

pub struct FileSystem {
    /// As in `tmpfs`.
    pub kind: String,
    /// Those of its options that decide what pages it gives, as in `huge=always`.
    pub paging_options: Vec<String>,
    pub block_size: u64,
    folder: PathBuf,
}

impl FileSystem {
    pub fn of(folder: &Path) -> Result<Self> {
        let folder = folder.canonicalize().tried_on("find", folder)?;
        let statistics = rustix::fs::statvfs(&folder).tried_on("examine", &folder)?;
        let mounts: Option<MountInfos> = files::parsed("/proc/self/mountinfo");
        // Of two mounts at one point, the later hides the earlier.
        let mount = mounts
            .into_iter()
            .flatten()
            .filter(|mount| folder.starts_with(unescaped(&mount.mount_point)))
            .max_by_key(|mount| mount.mount_point.iter().count());
        let option = |name: &str| match mount.as_ref()?.super_options.get(name)? {
            Some(value) => Some(format!("{name}={value}")),
            None => Some(name.to_owned()),
        };
        Ok(Self {
            paging_options: ["huge", "pagesize", "dax"]
                .into_iter()
                .filter_map(option)
                .collect(),
            kind: mount.map_or("an unknown file system".into(), |mount| mount.fs_type),
            block_size: statistics.f_bsize,
            folder,
        })
    }

    /// None if it has no limit of its own.
    pub fn free_bytes(&self) -> Option<u64> {
        let statistics = rustix::fs::statvfs(&self.folder).ok()?;
        (statistics.f_blocks > 0).then(|| statistics.f_bavail.saturating_mul(statistics.f_frsize))
    }
}

impl std::fmt::Display for FileSystem {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(&self.kind)?;
        self.paging_options
            .iter()
            .try_for_each(|option| write!(f, " {option}"))
    }
}

/// procfs leaves the kernel's octal escapes in.
fn unescaped(mount_point: &Path) -> String {
    let escapes = [
        ("\\040", " "),
        ("\\011", "\t"),
        ("\\012", "\n"),
        ("\\134", "\\"),
    ];
    let text = mount_point.to_string_lossy().into_owned();
    escapes
        .iter()
        .fold(text, |text, (escape, plain)| text.replace(escape, plain))
}
