//! Putting the recorder where a program can load it, and where no other user can replace it.
//!
//! The file stays there. A process that outlives mrbench may still start others, and the dynamic
//! linker would print an error in each if the file had gone.

use crate::model::{Context, Error, Result};
use crate::sys::files;
use rustix::fs::StatVfsMountFlags;
use rustix::process::geteuid;
use std::fs::{self, DirBuilder, Permissions};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/recorder.so"));

pub fn unpack() -> Result<PathBuf> {
    let own = format!("mrbench-{}", geteuid().as_raw());
    let shared = [std::env::temp_dir(), "/dev/shm".into()].map(|folder| folder.join(&own));
    let mut error =
        Error::new("there is no safe folder from which a program can load the recorder");
    for folder in files::cache_folder().into_iter().chain(shared) {
        match unpack_in(&folder) {
            Ok(path) => return Ok(path),
            Err(cause) => error = error.hint(cause.one_line()),
        }
    }
    Err(error.hint("set TMPDIR to a folder of your own that is not mounted noexec"))
}

fn unpack_in(folder: &Path) -> Result<PathBuf> {
    let made = DirBuilder::new().recursive(true).mode(0o755).create(folder);
    let folder = made
        .and_then(|()| folder.canonicalize())
        .tried_on("create", folder)?;
    if let Some(problem) = problem_of(&folder) {
        return Err(Error::new(format!("{} {problem}", folder.display())));
    }
    let version = BuildHasherDefault::<DefaultHasher>::default().hash_one(LIBRARY);
    let path = folder.join(format!("recorder-{version:016x}.so"));
    let is_ours = path
        .symlink_metadata()
        .is_ok_and(|file| file.uid() == geteuid().as_raw() && file.mode() & 0o022 == 0);
    if !is_ours || fs::read(&path).ok().as_deref() != Some(LIBRARY) {
        let write = || {
            let draft = tempfile::Builder::new()
                .permissions(Permissions::from_mode(0o644))
                .tempfile_in(&folder)?;
            fs::write(&draft, LIBRARY)?;
            std::io::Result::Ok(draft.persist(&path)?)
        };
        write().tried_on("write", &path)?;
    }
    Ok(path)
}

fn problem_of(folder: &Path) -> Option<&'static str> {
    let is_safe = |part: &Path| {
        part.metadata().is_ok_and(|found| {
            // In a sticky folder such as /tmp, others can add entries but cannot replace ours.
            let is_sticky = found.mode() & 0o1000 != 0 && part != folder;
            [0, geteuid().as_raw()].contains(&found.uid())
                && (found.mode() & 0o022 == 0 || is_sticky)
        })
    };
    if folder.to_string_lossy().contains([' ', ':', '$']) {
        Some("has a space, a colon or a $ in its name, which LD_PRELOAD cannot hold")
    } else if rustix::fs::statvfs(folder)
        .is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
    {
        Some("is mounted noexec")
    } else if !folder.ancestors().all(is_safe) {
        Some("can be changed by another user")
    } else {
        None
    }
}
