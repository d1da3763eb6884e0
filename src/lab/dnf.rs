//! The kernel packages of Fedora and its relatives. dnf needs no root to download them.

use super::packages::{RPM_PARTS, Repository};
use super::tools;
use crate::model::Result;
use crate::sys::console;
use std::path::Path;

pub struct Dnf;

impl Dnf {
    pub const PROGRAM: &str = "dnf";

    fn query(format: &str, names: &[String]) -> Result<Vec<String>> {
        // dnf 5 ends a line only where the format does.
        let format = format!("--queryformat={format}\n");
        let words = ["--quiet", "repoquery", "--arch=x86_64", &format];
        let words = words.into_iter().chain(names.iter().map(String::as_str));
        let printed = tools::output(Self::PROGRAM, Path::new("/"), words)?;
        Ok(String::from_utf8_lossy(&printed)
            .split_whitespace()
            .map(String::from)
            .collect())
    }
}

impl Repository for Dnf {
    fn releases(&self) -> Result<Vec<String>> {
        console::say("lab: reading this system's package lists");
        Self::query("%{version}-%{release}.%{arch}", &["kernel-core".into()])
    }

    fn download(&self, release: &str, into: &Path) -> Result<()> {
        let wanted = RPM_PARTS.map(|part| format!("{part}{release}"));
        let known = Self::query("%{name}-%{version}-%{release}.%{arch}", &wanted)?;
        let words = ["--quiet".into(), "download".into()]
            .into_iter()
            .chain(known);
        tools::output(Self::PROGRAM, into, words)
            .map(drop)
            .map_err(|error| {
                error.hint("before version 5, dnf needs the package dnf-plugins-core to download")
            })
    }
}
