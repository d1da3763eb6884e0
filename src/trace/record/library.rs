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

/// The recorder's path contains this token, which glibc's loader replaces with the program's architecture. So a 32-bit
/// program loads a library of its own. musl's loader does not replace it, finds no such file, and silently continues.
const PLATFORM: &str = "${PLATFORM}";

/// Returns the entry for LD_PRELOAD.
pub fn unpack() -> Result<PathBuf> {
    if LIBRARY.is_empty() {
        return Err(Error::new(
            "trace can record programs only on x86-64 and aarch64",
        ));
    }
    let own = format!("mrbench-{}", geteuid().as_raw());
    let shared = [std::env::temp_dir(), "/dev/shm".into()].map(|folder| folder.join(&own));
    let mut folders: Vec<_> = files::cache_folder().into_iter().chain(shared).collect();
    // A process of root's may become another user's, whose loader must still be able to read the file.
    if geteuid().is_root() {
        let is_closed = |part: &Path| part.metadata().is_ok_and(|found| found.mode() & 1 == 0);
        folders.sort_by_key(|folder| folder.ancestors().any(is_closed));
    }
    let mut error =
        Error::new("there is no safe folder from which a program can load the recorder");
    for folder in folders {
        match unpack_in(&folder) {
            Ok(path) => return Ok(path),
            Err(cause) => error = error.hint(cause.one_line()),
        }
    }
    Err(error.hint("set TMPDIR to a folder of your own that is not mounted noexec"))
}

fn unpack_in(folder: &Path) -> Result<PathBuf> {
    let is_new = !folder.exists();
    let made = DirBuilder::new().recursive(true).mode(0o755).create(folder);
    let folder = made
        .and_then(|()| folder.canonicalize())
        .tried_on("create", folder)?;
    if let Some(problem) = problem_of(&folder) {
        return Err(Error::new(format!("{} {problem}", folder.display())));
    }
    if is_new {
        let _ = fs::set_permissions(&folder, Permissions::from_mode(0o755));
    }
    let version = BuildHasherDefault::<DefaultHasher>::default().hash_one(LIBRARY);
    let path = |platform| folder.join(format!("recorder-{version:016x}-{platform}.so"));
    // The empty name is for a script that expands the variable once more.
    let mut all = vec![("", LIBRARY), (std::env::consts::ARCH, LIBRARY)];
    let for_32_bits = empty_32_bit_library();
    if cfg!(target_arch = "x86_64") {
        all.extend(["haswell", "xeon_phi"].map(|platform| (platform, LIBRARY)));
        all.extend(["i586", "i686"].map(|platform| (platform, &*for_32_bits)));
    }
    for (platform, bytes) in all {
        put(&path(platform), bytes).tried_on("write", &path(platform))?;
    }
    Ok(path(PLATFORM))
}

fn put(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let is_ours = path
        .symlink_metadata()
        .is_ok_and(|file| file.uid() == geteuid().as_raw() && file.mode() & 0o022 == 0);
    if !is_ours || fs::read(path)? != bytes {
        let draft = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
        fs::write(&draft, bytes)?;
        fs::set_permissions(&draft, Permissions::from_mode(0o644))?;
        draft.persist(path)?;
    }
    Ok(())
}

/// The smallest library that the i386 loader accepts. It is written out here, because a compiler for x86-64 may be unable to build it.
fn empty_32_bit_library() -> Vec<u8> {
    #[rustfmt::skip]
    let words: [u32; 47] = [
        // The header: a shared object for i386, with three program headers of 32 bytes, at byte 52.
        0x464c_457f, 0x01_01_01, 0, 0, 3 | 3 << 16, 1, 0, 52, 0, 0, 52 | 32 << 16, 3, 0,
        // Load all of the file; the dynamic section is at byte 148; the stack holds no code.
        1, 0, 0, 0, 188, 188, 6, 4096,
        2, 148, 148, 148, 24, 24, 6, 4,
        0x6474_e551, 0, 0, 0, 0, 0, 6, 16,
        // The dynamic section. Its tables of names and of symbols are the zeros after it.
        5, 172, 6, 172, 0, 0,
        0, 0, 0, 0,
    ];
    words.map(u32::to_le_bytes).concat()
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
