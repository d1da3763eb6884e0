//! A kernel's packages: where they come from, which belong together, and unpacking them without installing them.

use super::tools;
use crate::model::{Context, Result};
use crate::sys::files;
use itertools::Itertools;
use std::io;
use std::path::{Component, Path, PathBuf};

/// How the names of a kernel's packages start, before its release. A name comes before any shorter one that it starts with.
pub const DEB_PARTS: [&str; 6] = [
    "linux-image-unsigned-",
    "linux-image-",
    "linux-binary-",
    "linux-modules-extra-",
    "linux-modules-",
    "linux-base-",
];
pub const RPM_PARTS: [&str; 5] = [
    "kernel-core-",
    "kernel-modules-core-",
    "kernel-modules-extra-",
    "kernel-modules-",
    "kernel-",
];

pub trait Repository {
    /// Its kernels, as `uname -r` would print them.
    fn releases(&self) -> Result<Vec<String>>;

    /// Downloads a release's packages into the empty folder `into`.
    fn download(&self, release: &str, into: &Path) -> Result<()>;
}

/// Whether a release is of its distribution's usual flavour, and not for a cloud or for real time.
pub fn is_standard(release: &str) -> bool {
    let mut versions = ["-amd64", "-generic"]
        .iter()
        .filter_map(|end| release.strip_suffix(end));
    release.ends_with(".x86_64")
        || versions
            .any(|it| it.ends_with(|c: char| c.is_ascii_digit()) && it.matches('.').count() >= 2)
}

fn is_rpm(path: &Path) -> bool {
    path.extension().is_some_and(|it| it == "rpm")
}

pub fn is_package(path: &Path) -> bool {
    is_rpm(path) || path.extension().is_some_and(|it| it == "deb")
}

/// The package, and the other parts of a split kernel if they lie beside it.
pub fn with_siblings(package: &Path) -> Result<Vec<PathBuf>> {
    let package = std::path::absolute(package).tried_on("locate", package)?;
    let name = files::name(&package);
    let parts: &[_] = if is_rpm(&package) {
        &RPM_PARTS
    } else {
        &DEB_PARTS
    };
    let rest = parts.iter().find_map(|part| name.strip_prefix(part));
    let siblings = rest.iter().cartesian_product(parts);
    let siblings = siblings.map(|(rest, part)| package.with_file_name(format!("{part}{rest}")));
    let present = siblings.filter(|sibling| sibling.is_file());
    Ok([package.clone()]
        .into_iter()
        .chain(present)
        .unique()
        .collect())
}

pub fn unpack(package: &Path, root: &Path) -> Result<()> {
    let here = Path::new(".");
    if is_rpm(package) {
        let archive = tools::output("rpm2cpio", here, [package])?;
        write_files(&archive, root).tried_on("unpack", package)
    } else {
        tools::output("dpkg-deb", here, ["-x".as_ref(), package, root]).map(drop)
    }
}

/// Writes the regular files of a cpio archive. With no links and no `..`, none can land outside `root`.
fn write_files(mut archive: &[u8], root: &Path) -> io::Result<()> {
    loop {
        let reader = cpio::NewcReader::new(archive)?;
        let entry = reader.entry();
        if entry.is_trailer() {
            return Ok(());
        }
        let parts = Path::new(entry.name()).components();
        let parts = parts.filter(|part| matches!(part, Component::Normal(_)));
        let path = root.join(parts.collect::<PathBuf>());
        archive = if entry.mode() & libc::S_IFMT == libc::S_IFREG {
            path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
            reader.to_writer(std::fs::File::create(path)?)?
        } else {
            reader.finish()?
        };
    }
}

#[test]
fn only_standard_flavours_count() {
    for release in [
        "6.1.0-59-amd64",
        "6.18.15+deb13-amd64",
        "6.8.0-50-generic",
        "6.17.1-300.fc43.x86_64",
    ] {
        assert!(is_standard(release), "{release}");
    }
    for release in [
        "6.12-amd64",
        "6.1.0-59-rt-amd64",
        "amd64",
        "6.1.0-5-amd64-dbg",
        "6.17.0-1018-azure",
    ] {
        assert!(!is_standard(release), "{release}");
    }
}
