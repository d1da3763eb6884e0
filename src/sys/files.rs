//! Small readers for /proc and /sys, where a missing file is an absent value; and a safe writer.

use crate::model::{Context, Result};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(
        String::from_utf8_lossy(&std::fs::read(path).ok()?)
            .trim()
            .to_owned(),
    )
}

/// A file that procfs can parse. It goes through [`text`], since one path or process name that is
/// not UTF-8 would make procfs refuse the whole file.
pub fn parsed<T: procfs::FromBufRead>(path: impl AsRef<Path>) -> Option<T> {
    T::from_buf_read(text(path)?.as_bytes()).ok()
}

pub fn own_status() -> Option<procfs::process::Status> {
    parsed("/proc/self/status")
}

pub fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The number after each occurrence of the word `key`, for the files that procfs does not cover.
pub fn numbers_after(text: &str, key: &str) -> impl Iterator<Item = u64> {
    let pairs = text.split_whitespace().zip(text.split_whitespace().skip(1));
    pairs
        .filter(move |&(word, _)| word == key)
        .filter_map(|(_, value)| value.parse().ok())
}

/// The bracketed word of `always [madvise] never`.
pub fn choice(path: impl AsRef<Path>) -> Option<String> {
    Some(text(path)?.split_once('[')?.1.split_once(']')?.0.to_owned())
}

/// A folder's entries, sorted.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let found = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<_> = found.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

/// Turns `text` into a safe file name.
pub fn safe_name(text: &str) -> String {
    let safe = text.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"+-._".contains(c),
        "_",
    );
    safe.trim_start_matches(['.', '-']).into()
}

pub fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or(path.as_os_str())
        .to_string_lossy()
        .into_owned()
}

/// Looks in the PATH, and in the folders of root's tools.
pub fn program(name: &str) -> Option<PathBuf> {
    let mut path = std::env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    which::which_in(name, Some(path), ".").ok()
}

/// Where mrbench keeps files between runs. It may not exist yet.
pub fn cache_folder() -> Option<PathBuf> {
    let given = std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|path| path.is_absolute());
    Some(
        given
            .or_else(|| Some(std::env::home_dir()?.join(".cache")))?
            .join("mrbench"),
    )
}

/// Writes the whole file or, after any failure, leaves the earlier one as it was.
pub fn replace(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let folder = path.parent().unwrap_or(&path);
        std::fs::create_dir_all(folder)?;
        let usual = PermissionsExt::from_mode(0o666);
        let mut draft = tempfile::Builder::new()
            .permissions(
                path.metadata()
                    .map_or(usual, |earlier| earlier.permissions()),
            )
            .tempfile_in(folder)
            // The full error names the temporary file, which means nothing to the user.
            .map_err(|error| error.kind())?;
        draft.as_file_mut().write_all(contents.as_ref())?;
        // A network file system reports a full disk only now.
        draft.as_file().sync_all()?;
        std::io::Result::Ok(draft.persist(&path)?)
    };
    write().map(drop).tried_on("write", path)
}
