//! Small readers for /proc and /sys. A missing file is an absent value.

use std::path::{Path, PathBuf};

pub fn text(path: impl AsRef<Path>) -> Option<String> {
    Some(
        String::from_utf8_lossy(&std::fs::read(path).ok()?)
            .trim()
            .to_owned(),
    )
}

pub fn number(path: impl AsRef<Path>) -> Option<u64> {
    text(path)?.parse().ok()
}

/// The value of the first line of the form `key: value` or `key value`.
pub fn field_in<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    text.lines().find_map(|line| {
        let rest = line.strip_prefix(key)?;
        let value = rest.trim_start_matches([':', ' ', '\t']);
        (value.len() < rest.len()).then_some(value.trim_end())
    })
}

pub fn field(path: impl AsRef<Path>, key: &str) -> Option<String> {
    field_in(&text(path)?, key).map(str::to_owned)
}

/// `123 kB` or `123`, in bytes.
pub fn bytes(value: &str) -> Option<u64> {
    match value.strip_suffix(" kB") {
        Some(kib) => kib.parse::<u64>().ok()?.checked_mul(1024),
        None => value.parse().ok(),
    }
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

pub fn name(path: &Path) -> String {
    path.file_name()
        .unwrap_or(path.as_os_str())
        .to_string_lossy()
        .into_owned()
}
