//! Finding the kernel that `--kernel` names, or the default one. Kernels that are downloaded are cached.

use super::apt::Apt;
use super::dnf::Dnf;
use super::kernel::Kernel;
use super::packages::{self, Repository};
use crate::model::{Context, Error, Result};
use crate::sys::host::version;
use crate::sys::scratch::Scratch;
use crate::sys::{console, files, host, signals};
use itertools::Itertools;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// A long-term series whose Soft-RoCE has on-demand paging.
const DEFAULT_SERIES: &str = "6.18";

pub struct Finder {
    pub mirror: Option<String>,
    /// Ask the archive even if the cache has a kernel.
    pub refresh: bool,
    /// Whether the guest is to have a disk, which takes more modules.
    pub disk: bool,
}

type Source = fn(&Finder) -> Result<Kernel>;

impl Finder {
    /// The kernels to use without `--kernel`, the best first, each with its description. Each is looked for only when it is
    /// reached. A user who names a mirror wants Debian's.
    pub fn defaults(&self) -> impl Iterator<Item = (&'static str, Result<Kernel>)> {
        let sources: [(_, Source); 3] = [
            ("Debian's kernel", |finder| finder.debian(None)),
            ("the running kernel", Self::running),
            ("this system's packaged kernel", Self::of_the_system),
        ];
        let count = if self.mirror.is_some() {
            1
        } else {
            sources.len()
        };
        let sources = sources
            .into_iter()
            .take(count)
            .take_while(|_| !signals::interrupted());
        sources.map(|(name, find)| (name, find(self)))
    }

    pub fn default(&self) -> Result<Kernel> {
        let mut failures: Vec<(_, Error)> = Vec::new();
        for (name, found) in self.defaults() {
            match found {
                Ok(kernel) => {
                    let why = failures
                        .iter()
                        .map(|(name, error)| format!("not {name}: {}", error.lines[0]));
                    if !failures.is_empty() {
                        console::say(format!("lab: using {name} ({})", why.format("; ")));
                    }
                    return Ok(kernel);
                }
                Err(error) => failures.push((name, error)),
            }
        }
        let causes = failures
            .iter()
            .map(|(name, error)| format!("{name}: {}", error.one_line()));
        let error = causes.fold(Error::new("the lab has no kernel to boot"), Error::hint);
        Err(error.hint("name a .deb, an .rpm or a build tree with --kernel"))
    }

    pub fn find(&self, wanted: &str) -> Result<Kernel> {
        let path = Path::new(wanted);
        let is_version = wanted.starts_with(|c: char| c.is_ascii_digit()) && !wanted.contains('/');
        if wanted == "host" {
            self.running()
        } else if packages::is_package(path) && path.is_file() {
            Kernel::packaged(&packages::with_siblings(path)?, &cache()?, self.disk)
        } else if is_version && !packages::is_package(path) {
            self.debian(Some(wanted)).map_err(|error| {
                error.hint("or leave out --kernel, or name one that you have: host, a .deb, an .rpm or a build tree")
            })
        } else if path.is_dir() {
            Kernel::built(path, self.disk)
        } else {
            Err(Error::new(format!("there is no kernel '{wanted}'"))
                .hint("name a series such as 6.12, host, a kernel's .deb or .rpm, or a build tree"))
        }
    }

    fn running(&self) -> Result<Kernel> {
        Kernel::installed(Path::new("/"), &host::kernel(), self.disk).map_err(|error| {
            error.hint("the running kernel's files must be readable in /boot and /lib/modules")
        })
    }

    fn debian(&self, series: Option<&str>) -> Result<Kernel> {
        let in_series = |releases: &[String]| newest(releases, series.unwrap_or(DEFAULT_SERIES));
        // Once Debian has dropped the default series, this file names the release that took its place.
        let successor = cache()?.join("default");
        let can_succeed = |release: &String| series.is_none() && can_be_default(release);
        let choose = |cached: &[String]| {
            let noted =
                || files::text(&successor).filter(|it| cached.contains(it) && can_succeed(it));
            in_series(cached).or_else(noted)
        };
        self.cached("kernels", choose, |cache, trees| {
            let archive = Apt::of_debian(cache, self.mirror.as_deref())?;
            let mut releases = archive.releases()?;
            releases.retain(|release| packages::is_standard(release));
            releases.sort_by_key(|release| version(release));
            let latest = releases.last().cloned().filter(can_succeed);
            let release = in_series(&releases).or(latest).ok_or_else(|| {
                let known = releases
                    .iter()
                    .map(|release| release.split('.').take(2).join("."));
                let wanted = series.map_or(
                    format!("with on-demand paging ({DEFAULT_SERIES} or later)"),
                    String::from,
                );
                let error = Error::new(format!("Debian's archive has no kernel {wanted}"));
                let causes = archive
                    .failure
                    .iter()
                    .flat_map(|failure| failure.lines.clone());
                causes.fold(error, Error::hint).hint(format!(
                    "with --kernel, choose from: {}",
                    known.unique().join(", ")
                ))
            })?;
            if series.is_none() {
                fs::write(&successor, &release).tried_on("write in", cache)?;
            }
            download(&archive, &release, cache, trees)
        })
    }

    /// The running release from the system's own repositories or, if that will not do, their newest standard kernel.
    fn of_the_system(&self) -> Result<Kernel> {
        let running = host::kernel();
        let candidates = |releases: &[String]| {
            let standard = releases
                .iter()
                .filter(|release| packages::is_standard(release));
            let own = releases.iter().find(|&release| *release == running);
            let both = own
                .into_iter()
                .chain(standard.max_by_key(|release| version(release)));
            both.dedup().cloned().collect_vec()
        };
        let choose = |cached: &[String]| candidates(cached).into_iter().next();
        self.cached("system-kernels", choose, |cache, trees| {
            let repository: Box<dyn Repository> = match files::program(Dnf::PROGRAM) {
                // Debian can have dnf too, as a tool for building images.
                Some(_) if !Apt::has_sources() => Box::new(Dnf),
                _ => Box::new(Apt::of_the_system(cache)?),
            };
            let mut found = Err(Error::new("this system's repositories have no kernel"));
            for release in candidates(&repository.releases()?) {
                found = found.or_else(|_| download(&*repository, &release, cache, trees));
            }
            found
        })
    }

    /// The kernel that `choose` picks from this folder of the cache, or else the one that `fetch` puts there. `fetch` is
    /// given the cache and that folder, and returns the release.
    fn cached(
        &self,
        folder: &str,
        choose: impl Fn(&[String]) -> Option<String>,
        fetch: impl Fn(&Path, &Path) -> Result<String>,
    ) -> Result<Kernel> {
        let cache = cache()?;
        let trees = cache.join(folder);
        let cached = || {
            let names = files::entries(&trees)
                .into_iter()
                .map(|path| files::name(&path));
            choose(&names.filter(|name| !name.starts_with('.')).collect_vec())
                .filter(|_| !self.refresh)
        };
        if let Some(release) = cached() {
            return Kernel::built(&trees.join(release), self.disk);
        }
        let lock = File::create(cache.join("lock")).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.tried_on("lock", &cache)?;
        // Another lab may have fetched it while this one waited for the lock.
        let release = cached().map_or_else(|| fetch(&cache, &trees), Ok)?;
        Kernel::built(&trees.join(release), self.disk)
    }
}

/// Puts the release in the folder `trees` of the cache, unless it is there. Returns the release.
fn download(
    repository: &dyn Repository,
    release: &str,
    cache: &Path,
    trees: &Path,
) -> Result<String> {
    let tree = trees.join(release);
    if !tree.exists() {
        console::say(format!(
            "lab: downloading kernel {release} into {}",
            cache.display()
        ));
        let downloads = Scratch::inside(cache)?;
        repository.download(release, &downloads.path)?;
        Kernel::packaged(&files::entries(&downloads.path), cache, true)?.store(&tree)?;
    }
    Ok(release.into())
}

fn cache() -> Result<PathBuf> {
    let cache = files::cache_folder().ok_or_else(|| {
        Error::new("there is no folder to cache kernels in").hint("set XDG_CACHE_HOME")
    })?;
    fs::create_dir_all(&cache)
        .tried_on("create", &cache)
        .map_err(|error| error.hint("set XDG_CACHE_HOME to a writable folder"))?;
    Ok(cache)
}

/// Whether the release has ODP on Soft-RoCE. With an older default, that mode would silently be unsupported.
fn can_be_default(release: &str) -> bool {
    version(release) >= version(DEFAULT_SERIES)
}

/// The newest release in a series. 6.12 is not in the series 6.1.
fn newest(releases: &[String], series: &str) -> Option<String> {
    let belongs = |release: &&String| {
        release
            .strip_prefix(series)
            .is_some_and(|rest| !rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    releases
        .iter()
        .filter(belongs)
        .max_by_key(|release| version(release))
        .cloned()
}

#[test]
fn a_series_resolves_to_its_newest_release() {
    let releases = [
        "6.1.0-9-amd64",
        "6.1.0-59-amd64",
        "6.12.9+deb12-amd64",
        "6.12.122+deb12-amd64",
    ]
    .map(String::from);
    assert_eq!(newest(&releases, "6.1").unwrap(), "6.1.0-59-amd64");
    assert_eq!(newest(&releases, "6.12").unwrap(), "6.12.122+deb12-amd64");
    assert_eq!(newest(&releases, "6.12.9").unwrap(), "6.12.9+deb12-amd64");
    assert_eq!(newest(&releases, "6.2"), None);
}
