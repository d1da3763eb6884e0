//! A private temporary folder that is removed however this process ends, even by SIGKILL.

use crate::model::{Context, Result};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

pub struct Scratch {
    pub path: PathBuf,
    /// Removes the folder when its standard input closes. Only this process holds the other end.
    remover: Child,
}

impl Scratch {
    pub fn inside(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("mrbench-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(parent)
            .tried_on("make a temporary folder in", parent)?;
        // A process group of its own keeps signals that are sent to ours away from it.
        let remover = Command::new("/bin/sh")
            .args(["-c", "read -r _; command -p rm -rf -- \"$0\""])
            .arg(folder.path())
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .tried("start /bin/sh")?;
        Ok(Self {
            path: folder.keep(),
            remover,
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes its standard input first.
        let _ = self.remover.wait();
    }
}
