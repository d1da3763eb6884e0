//! Kernel packages through a private apt: signatures are checked, the host's own apt state is not touched, and no root is needed.

use super::packages::{DEB_PARTS, Repository};
use super::tools;
use crate::model::{Context, Error, Result};
use crate::sys::console;
use itertools::Itertools;
use std::fs;
use std::path::{Path, PathBuf};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const SUITES: [&str; 3] = ["bookworm", "trixie", "trixie-backports"];
const SECURITY_SUITES: [&str; 2] = ["bookworm-security", "trixie-security"];

/// Prints who has signed each list of packages, and where it is.
const INDEX_TARGETS: [&str; 3] = ["indextargets", "--format", "$(LABEL)|$(REPO_URI)"];

pub struct Apt {
    state: PathBuf,
    /// False if it uses the system's sources.
    has_own_sources: bool,
    /// Why some package lists could not be fetched.
    pub failure: Option<Error>,
}

impl Apt {
    /// Whether this system gets its packages through apt.
    pub fn has_sources() -> bool {
        let lists = tools::output(
            "apt-get",
            Path::new("/"),
            ["indextargets", "--no-release-info"],
        );
        lists.is_ok_and(|lists| !lists.is_empty())
    }

    pub fn of_the_system(cache: &Path) -> Result<Self> {
        console::say("lab: reading this system's package lists");
        Self::open(cache.join("system-apt"), None)
    }

    /// Without a mirror, this needs Debian's archive among the system's sources.
    pub fn of_debian(cache: &Path, mirror: Option<&str>) -> Result<Self> {
        let (main, security) = match mirror {
            Some(mirror) => (mirror.to_owned(), None),
            None => Self::debians_mirrors(cache)?.ok_or_else(|| {
                Error::new("this system has no apt source of Debian's archive")
                    .hint("name a mirror with --mirror URL or MRBENCH_MIRROR")
            })?,
        };
        if !Path::new(KEYRING).exists() {
            return Err(Error::new("Debian's signing keys are missing")
                .hint("install debian-archive-keyring"));
        }
        let suites = SUITES.iter().map(|suite| (&main, suite));
        let lines = suites.chain(security.iter().cartesian_product(&SECURITY_SUITES));
        let lines = lines.map(|(uri, suite)| {
            format!("deb [arch=amd64 signed-by={KEYRING}] {uri} {suite} main\n")
        });
        console::say("lab: reading Debian's package lists");
        Self::open(cache.join("apt"), Some(lines.collect()))
    }

    /// The main mirror and the one for security. Other vendors use Debian's names for their suites, but not its labels.
    fn debians_mirrors(cache: &Path) -> Result<Option<(String, Option<String>)>> {
        if !Self::has_sources() {
            return Ok(None);
        }
        let mut lists =
            String::from_utf8_lossy(&tools::output("apt-get", Path::new("/"), INDEX_TARGETS)?)
                .into_owned();
        // A container's image often has no lists.
        if lists.is_empty() {
            lists = Self::of_the_system(cache)?.run("apt-get", cache, &INDEX_TARGETS)?;
        }
        let uri = |label| {
            lists
                .lines()
                .find_map(|line| line.strip_prefix(label))
                .map(String::from)
        };
        Ok(uri("Debian|").map(|main| (main, uri("Debian-Security|"))))
    }

    /// Fetches the package lists into `state`.
    fn open(state: PathBuf, sources: Option<String>) -> Result<Self> {
        let prepare = || {
            ["parts", "lists/partial", "cache/archives/partial"]
                .iter()
                .try_for_each(|part| fs::create_dir_all(state.join(part)))?;
            fs::write(state.join("status"), "")?;
            fs::write(
                state.join("sources.list"),
                sources.as_deref().unwrap_or_default(),
            )?;
            fs::write(state.join("apt.conf"), NO_HOOKS)
        };
        prepare().tried_on("write in", &state)?;
        let mut apt = Self {
            state,
            has_own_sources: sources.is_some(),
            failure: None,
        };
        let updated = apt.run(
            "apt-get",
            &apt.state,
            &["update", "-oAPT::Update::Error-Mode=any"],
        );
        apt.failure = updated.err().map(|error| match apt.has_own_sources && error.one_line().contains("NO_PUBKEY") {
            true => error.hint("debian-archive-keyring is older than Debian's signing keys, as on Ubuntu 22.04; install Debian's current package of it"),
            false => error,
        });
        // One suite that has left the mirror must not hide the others.
        match apt.failure.clone() {
            Some(error) if apt.releases().unwrap_or_default().is_empty() => Err(error),
            _ => Ok(apt),
        }
    }

    fn run(&self, program: &str, folder: &Path, args: &[&str]) -> Result<String> {
        let sources = [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "parts"),
        ];
        let state = [
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::Cache", "cache"),
        ];
        let places = sources
            .into_iter()
            .filter(|_| self.has_own_sources)
            .chain(state);
        let mut words = vec![
            "-c".to_owned(),
            self.state.join("apt.conf").display().to_string(),
        ];
        words.extend(
            places.map(|(key, name)| format!("-o{key}={}", self.state.join(name).display())),
        );
        words.extend(args.iter().map(|&word| word.into()));
        tools::output(program, folder, words).map(|text| String::from_utf8_lossy(&text).into())
    }

    fn package_names(&self) -> Result<String> {
        self.run("apt-cache", &self.state, &["pkgnames", "linux-"])
    }
}

impl Repository for Apt {
    fn releases(&self) -> Result<Vec<String>> {
        let names = self.package_names()?;
        let releases = names
            .lines()
            .filter_map(|name| name.strip_prefix("linux-image-"));
        let releases = releases.filter(|release| release.starts_with(|c: char| c.is_ascii_digit()));
        Ok(releases.map(String::from).collect())
    }

    fn download(&self, release: &str, into: &Path) -> Result<()> {
        let known = self.package_names()?;
        // The first part is only another copy of the image.
        let parts = DEB_PARTS[1..].iter().map(|part| format!("{part}{release}"));
        let parts = parts.filter_map(|part| known.lines().find(|&name| name == part));
        self.run(
            "apt-get",
            into,
            &["download"].into_iter().chain(parts).collect_vec(),
        )
        .map(drop)
    }
}

/// The host's hooks would act on the host's own package state.
const NO_HOOKS: &str = "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n\
    #clear APT::Update::Post-Invoke-Success;\n#clear Acquire::IndexTargets::deb::DEP-11;\n\
    Acquire::Languages \"none\";\nAcquire::Retries \"3\";\n";
