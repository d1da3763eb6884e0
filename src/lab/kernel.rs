//! Finding the kernel that `--kernel` names: its image and its modules.

use super::archive::Archive;
use super::modules::{self, Module};
use super::tools;
use crate::model::{Context, Error, Result};
use crate::sys::host::version;
use crate::sys::scratch::Scratch;
use crate::sys::{console, files, host};
use itertools::Itertools;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// A long-term series whose Soft-RoCE has on-demand paging.
const DEFAULT_SERIES: &str = "6.18";

pub struct Kernel {
    pub release: String,
    pub(super) image: Vec<u8>,
    pub(super) modules: Vec<Module>,
    config: String,
}

impl Kernel {
    fn load(
        release: &str,
        image: &Path,
        config: &Path,
        modules: &Path,
        disk: bool,
    ) -> Result<Self> {
        let config =
            fs::read_to_string(config).tried_on("read the kernel's configuration,", config)?;
        modules::check_config(&config, release, disk)?;
        let optional = modules::optional_missing(&config);
        if !optional.is_empty() {
            console::warn(format!(
                "kernel {release} lacks {}, which some modes need",
                optional.join(", ")
            ));
        }
        let image = fs::read(image).tried_on("read the kernel image", image)?;
        Ok(Self {
            release: release.into(),
            image,
            modules: modules::collect(modules, &config, disk)?,
            config,
        })
    }

    /// Fails if the kernel lacks the symbol table that a profile needs.
    pub fn check_symbols(&self) -> Result<()> {
        if self.config.lines().any(|line| line == "CONFIG_KALLSYMS=y") {
            return Ok(());
        }
        Err(Error::new(format!(
            "kernel {} does not know the names of its functions",
            self.release
        ))
        .hint("in its tree, run scripts/config -e KALLSYMS, and build it again"))
    }

    /// A kernel as a package installs it under `root`, in any of the layouts in use.
    fn installed(root: &Path, release: &str, disk: bool) -> Result<Self> {
        let modules =
            ["usr/lib/modules", "lib/modules"].map(|folder| root.join(folder).join(release));
        let modules = modules
            .iter()
            .find(|folder| folder.exists())
            .unwrap_or(&modules[1]);
        let file = |name: &str| {
            let beside_modules = Some(modules.join(name)).filter(|file| file.exists());
            beside_modules.unwrap_or_else(|| root.join(format!("boot/{name}-{release}")))
        };
        Self::load(release, &file("vmlinuz"), &file("config"), modules, disk)
    }

    fn built(tree: &Path, disk: bool) -> Result<Self> {
        let release = files::text(tree.join("include/config/kernel.release")).ok_or_else(|| {
            Error::new(format!("{} is not a built kernel tree", tree.display()))
                .hint("run make there first; after make O=DIR, name DIR")
        })?;
        Self::load(
            &release,
            &tree.join("arch/x86/boot/bzImage"),
            &tree.join(".config"),
            tree,
            disk,
        )
    }

    fn packaged(packages: &[PathBuf], scratch: &Path, disk: bool) -> Result<Self> {
        let root = Scratch::inside(scratch)?;
        for package in packages {
            tools::output(
                "dpkg-deb",
                Path::new("."),
                ["-x".as_ref(), package.as_os_str(), root.path.as_os_str()],
            )?;
        }
        let names = |folder| {
            files::entries(root.path.join(folder))
                .into_iter()
                .map(|path| files::name(&path))
        };
        let images =
            names("boot").filter_map(|name| Some(name.strip_prefix("vmlinuz-")?.to_owned()));
        let release = images
            .chain(names("usr/lib/modules"))
            .next()
            .ok_or_else(|| {
                Error::new(format!("{} holds no kernel", packages[0].display())).hint(
                    "name a linux-image package; if it is split, put its other packages beside it",
                )
            })?;
        Self::installed(&root.path, &release, disk)
    }

    /// Keeps the few files that the lab uses, laid out as a build tree.
    fn store(&self, tree: &Path) -> Result<()> {
        let draft = tree.with_file_name(".draft");
        let write = |name: &str, contents: &[u8]| {
            let path = draft.join(name);
            path.parent()
                .map_or(Ok(()), fs::create_dir_all)
                .and_then(|()| fs::write(path, contents))
        };
        let all = || {
            let _ = fs::remove_dir_all(&draft);
            write("arch/x86/boot/bzImage", &self.image)?;
            write(".config", self.config.as_bytes())?;
            write("include/config/kernel.release", self.release.as_bytes())?;
            self.modules
                .iter()
                .try_for_each(|(name, contents)| write(&format!("{name}.ko"), contents))?;
            fs::rename(&draft, tree)
        };
        all().tried_on("write", tree)
    }
}

pub struct Finder {
    pub mirror: Option<String>,
    /// Ask the archive even if the cache has the series.
    pub refresh: bool,
    /// Whether the guest is to have a disk, which takes more modules.
    pub disk: bool,
}

impl Finder {
    pub fn find(&self, wanted: Option<&str>) -> Result<Kernel> {
        let Some(wanted) = wanted else {
            return self.debian(None);
        };
        let path = Path::new(wanted);
        let is_version = wanted.starts_with(|c: char| c.is_ascii_digit()) && !wanted.contains('/');
        if wanted == "host" {
            Kernel::installed(Path::new("/"), &host::kernel(), self.disk).map_err(|error| {
                error.hint(
                    "--kernel host boots the running kernel's files from /boot and /lib/modules",
                )
            })
        } else if wanted.ends_with(".deb") && path.is_file() {
            Kernel::packaged(&with_siblings(path)?, &cache()?, self.disk)
        } else if is_version && !wanted.ends_with(".deb") {
            self.debian(Some(wanted))
        } else if path.is_dir() {
            Kernel::built(path, self.disk)
        } else {
            Err(Error::new(format!("there is no kernel '{wanted}'"))
                .hint("name a series such as 6.12, host, a linux-image .deb, or a build tree"))
        }
    }

    fn debian(&self, series: Option<&str>) -> Result<Kernel> {
        let cache = cache()?;
        let kernels = cache.join("kernels");
        let cached = || {
            let releases: Vec<_> = files::entries(&kernels)
                .iter()
                .map(|path| files::name(path))
                .collect();
            let fallback = || {
                files::text(cache.join("default")).filter(|release| {
                    series.is_none() && releases.contains(release) && can_be_default(release)
                })
            };
            newest(&releases, series.unwrap_or(DEFAULT_SERIES))
                .or_else(fallback)
                .filter(|_| !self.refresh)
        };
        if let Some(release) = cached() {
            return Kernel::built(&kernels.join(release), self.disk);
        }
        let lock = File::create(cache.join("lock")).and_then(|file| file.lock().map(|()| file));
        let _lock = lock.tried_on("lock", &cache)?;
        // Another lab may have fetched it while this one waited for the lock.
        let release = cached().map_or_else(|| self.fetch(series, &cache), Ok)?;
        Kernel::built(&kernels.join(release), self.disk)
    }

    fn fetch(&self, series: Option<&str>, cache: &Path) -> Result<String> {
        console::say("lab: reading Debian's package lists");
        let archive = Archive::open(cache.join("apt"), self.mirror.as_deref())?;
        let mut releases = archive.releases()?;
        releases.sort_by_key(|release| version(release));
        let fallback = || {
            releases
                .last()
                .filter(|release| series.is_none() && can_be_default(release))
                .cloned()
        };
        let release = newest(&releases, series.unwrap_or(DEFAULT_SERIES))
            .or_else(fallback)
            .ok_or_else(|| {
                let known: Vec<_> = releases
                    .iter()
                    .map(|release| release.split('.').take(2).join("."))
                    .unique()
                    .collect();
                let wanted = series.map_or(
                    format!("with on-demand paging ({DEFAULT_SERIES} or later)"),
                    String::from,
                );
                let error = Error::new(format!("Debian's archive has no kernel {wanted}"));
                let causes = archive
                    .failure
                    .iter()
                    .flat_map(|failure| failure.lines.clone());
                causes
                    .fold(error, Error::hint)
                    .hint(format!("with --kernel, choose from: {}", known.join(", ")))
            })?;
        let tree = cache.join("kernels").join(&release);
        if !tree.exists() {
            console::say(format!(
                "lab: downloading kernel {release} into {}",
                cache.display()
            ));
            let downloads = Scratch::inside(cache)?;
            Kernel::packaged(&archive.download(&release, &downloads.path)?, cache, true)?
                .store(&tree)?;
        }
        if series.is_none() {
            fs::write(cache.join("default"), &release).tried_on("write in", cache)?;
        }
        Ok(release)
    }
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

/// The package, and the other parts of a split kernel if they lie beside it.
fn with_siblings(package: &Path) -> Result<Vec<PathBuf>> {
    let package = std::path::absolute(package).tried_on("locate", package)?;
    let name = files::name(&package);
    let parts = [
        // Ubuntu has the first two. A name must come before any shorter one that it starts with.
        "linux-image-unsigned-",
        "linux-modules-extra-",
        "linux-image-",
        "linux-binary-",
        "linux-modules-",
        "linux-base-",
    ];
    let rest = parts.iter().find_map(|part| name.strip_prefix(part));
    let siblings = rest
        .iter()
        .flat_map(|rest| parts.map(|part| package.with_file_name(format!("{part}{rest}"))));
    let present = siblings.filter(|sibling| sibling.is_file());
    Ok([package.clone()]
        .into_iter()
        .chain(present)
        .unique()
        .collect())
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
