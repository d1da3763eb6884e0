//! Debian's kernel packages, through a private apt: signatures are checked, the host's own apt
//! state is not touched, and no root is needed.

use super::tools;
use crate::model::{Context, Error, Result};
use crate::sys::files;
use std::fs;
use std::path::{Path, PathBuf};

const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const SUITES: [&str; 3] = ["bookworm", "trixie", "trixie-backports"];
const SECURITY_SUITES: [&str; 2] = ["bookworm-security", "trixie-security"];

pub struct Archive {
    state: PathBuf,
    /// Why some package lists could not be fetched.
    pub failure: Option<Error>,
}

impl Archive {
    /// Fetches the package lists into `state`.
    pub fn open(state: PathBuf, mirror: Option<&str>) -> Result<Self> {
        let elsewhere = |error: Error| {
            error.hint("or boot a kernel that you have: --kernel host, a .deb or a build tree")
        };
        tools::find("apt-get").map_err(elsewhere)?;
        if !Path::new(KEYRING).exists() {
            return Err(elsewhere(
                Error::new("Debian's signing keys are missing")
                    .hint("install debian-archive-keyring"),
            ));
        }
        let (main, security) = match mirror {
            Some(mirror) => (mirror.to_owned(), None),
            None => {
                let uris = tools::output("apt-get", Path::new("/"), ["update", "--print-uris"])?;
                mirrors(&String::from_utf8_lossy(&uris)).ok_or_else(|| {
                    elsewhere(
                        Error::new("this machine's apt sources name no Debian mirror")
                            .hint("name one with --mirror URL or MRBENCH_MIRROR"),
                    )
                })?
            }
        };
        let line = |uri: &str, suite: &str| {
            format!("deb [arch=amd64 signed-by={KEYRING}] {uri} {suite} main\n")
        };
        let mut sources = SUITES.map(|suite| line(&main, suite)).concat();
        sources.extend(
            security
                .iter()
                .flat_map(|uri| SECURITY_SUITES.map(|suite| line(uri, suite))),
        );
        let prepare = || {
            ["parts", "lists/partial", "cache/archives/partial"]
                .iter()
                .try_for_each(|part| fs::create_dir_all(state.join(part)))?;
            fs::write(state.join("status"), "")?;
            fs::write(state.join("sources.list"), sources)?;
            fs::write(state.join("apt.conf"), NO_HOOKS)
        };
        prepare().tried_on("write in", &state)?;
        let mut archive = Self {
            state,
            failure: None,
        };
        let updated = archive.apt(
            "apt-get",
            &archive.state,
            &["update", "-oAPT::Update::Error-Mode=any"],
        );
        archive.failure = updated.err().map(|error| match error.one_line().contains("NO_PUBKEY") {
            true => error.hint("debian-archive-keyring is older than Debian's signing keys, as on Ubuntu 22.04; install Debian's current package of it"),
            false => error,
        });
        // One suite that has left the mirror must not hide the others.
        match archive.failure.clone() {
            Some(error) if archive.releases().unwrap_or_default().is_empty() => {
                Err(elsewhere(error))
            }
            _ => Ok(archive),
        }
    }

    fn apt(&self, program: &str, folder: &Path, args: &[&str]) -> Result<String> {
        let places = [
            ("Dir::Etc::SourceList", "sources.list"),
            ("Dir::Etc::SourceParts", "parts"),
            ("Dir::State::Lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::Cache", "cache"),
        ];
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

    /// The releases of the standard amd64 flavour, as `uname -r` would print them.
    pub fn releases(&self) -> Result<Vec<String>> {
        let names = self.apt("apt-cache", &self.state, &["pkgnames", "linux-image-"])?;
        let releases = names
            .lines()
            .filter_map(|name| name.strip_prefix("linux-image-"));
        Ok(releases
            .filter(|release| is_standard(release))
            .map(String::from)
            .collect())
    }

    /// Downloads a release's packages into the empty folder `into`.
    pub fn download(&self, release: &str, into: &Path) -> Result<Vec<PathBuf>> {
        let image = format!("linux-image-{release}");
        // The newest kernels keep the image and the modules in packages of their own.
        let known = self.apt("apt-cache", into, &["pkgnames", "linux-"])?;
        let parts = ["binary", "modules", "base"].map(|part| format!("linux-{part}-{release}"));
        let mut args = vec!["download", &image];
        args.extend(
            parts
                .iter()
                .map(String::as_str)
                .filter(|&part| known.lines().any(|name| name == part)),
        );
        self.apt("apt-get", into, &args)?;
        Ok(files::entries(into))
    }
}

/// The host's hooks would act on the host's own package state.
const NO_HOOKS: &str = "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n\
    #clear APT::Update::Post-Invoke-Success;\n#clear Acquire::IndexTargets::deb::DEP-11;\n\
    Acquire::Languages \"none\";\nAcquire::Retries \"3\";\n";

/// `6.1.0-59-amd64` or `6.18.15+deb13-amd64`; not the cloud or real-time flavour, nor a metapackage.
fn is_standard(release: &str) -> bool {
    release.strip_suffix("-amd64").is_some_and(|version| {
        version.ends_with(|c: char| c.is_ascii_digit()) && version.matches('.').count() >= 2
    })
}

/// The main and security mirrors among the lines of `apt-get update --print-uris`.
fn mirrors(uris: &str) -> Option<(String, Option<String>)> {
    const CODENAMES: [&str; 9] = [
        "bullseye",
        "bookworm",
        "trixie",
        "forky",
        "oldstable",
        "stable",
        "testing",
        "sid",
        "unstable",
    ];
    let sources: Vec<_> = uris
        .lines()
        .filter_map(|line| {
            let (uri, rest) = line.split('\'').nth(1)?.split_once("/dists/")?;
            let (suite, index) = rest.split_once('/')?;
            let (codename, pocket) = suite.split_once('-').unwrap_or((suite, ""));
            (CODENAMES.contains(&codename) && index.starts_with("main/")).then_some((uri, pocket))
        })
        .collect();
    let with = |wanted| {
        sources
            .iter()
            .filter(move |&&(_, pocket)| pocket == wanted)
            .map(|&(uri, _)| uri.to_owned())
    };
    // Other vendors use Debian's suite names too, but have no -updates.
    let main = with("updates")
        .chain(with("").filter(|uri| uri.ends_with("/debian")))
        .chain(with(""))
        .next()?;
    Some((main, with("security").next()))
}

#[test]
fn finds_debian_among_other_sources() {
    let uris = "\
'https://vendor.example/debian/dists/bookworm/main/binary-amd64/Packages.xz' a 0
'http://mirror.example/d/dists/bookworm/main/binary-amd64/Packages.xz' b 0
'http://mirror.example/d/dists/bookworm-updates/main/binary-amd64/Packages.xz' c 0
'http://mirror.example/s/dists/bookworm-security/main/binary-amd64/Packages.xz' d 0";
    assert_eq!(
        mirrors(uris),
        Some((
            "http://mirror.example/d".into(),
            Some("http://mirror.example/s".into())
        ))
    );
    assert_eq!(
        mirrors("'http://mirror.example/u/dists/noble/main/binary-amd64/Packages.xz' a 0"),
        None
    );
}

#[test]
fn only_standard_flavours_count() {
    let releases = [
        "6.1.0-59-amd64",
        "6.18.15+deb13-amd64",
        "6.12-amd64",
        "6.1.0-59-rt-amd64",
        "amd64",
        "6.1.0-5-amd64-dbg",
    ];
    assert_eq!(
        releases.map(is_standard),
        [true, true, false, false, false, false]
    );
}
