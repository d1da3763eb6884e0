//! A kernel that the lab can boot: its image and its modules, from any of the layouts in use.

use super::modules::{self, Module};
use super::packages;
use crate::model::{Context, Error, Result};
use crate::sys::scratch::Scratch;
use crate::sys::{console, files};
use std::fs;
use std::path::{Path, PathBuf};

const MODULES: [&str; 2] = ["usr/lib/modules", "lib/modules"];

pub struct Kernel {
    pub release: String,
    pub(super) image: Vec<u8>,
    pub(super) modules: Vec<Module>,
    pub(super) config: String,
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
        let image = fs::read(image).tried_on("read the kernel image", image)?;
        let modules = modules::collect(modules, &config, disk)?;
        let optional = modules::optional_missing(&config);
        if !optional.is_empty() {
            console::warn(format!(
                "kernel {release} lacks {}, which some modes need",
                optional.join(", ")
            ));
        }
        Ok(Self {
            release: release.into(),
            image,
            modules,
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
    pub(super) fn installed(root: &Path, release: &str, disk: bool) -> Result<Self> {
        let file = |name| installed_file(root, release, name);
        Self::load(
            release,
            &file("vmlinuz"),
            &file("config"),
            &modules_folder(root, release),
            disk,
        )
    }

    pub(super) fn built(tree: &Path, disk: bool) -> Result<Self> {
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

    pub(super) fn packaged(files: &[PathBuf], scratch: &Path, disk: bool) -> Result<Self> {
        let root = Scratch::inside(scratch)?;
        for package in files {
            packages::unpack(package, &root.path)?;
        }
        let names = |folder| {
            files::entries(root.path.join(folder))
                .into_iter()
                .map(|path| files::name(&path))
        };
        let images =
            names("boot").filter_map(|name| Some(name.strip_prefix("vmlinuz-")?.to_owned()));
        let release = images
            .chain(MODULES.into_iter().flat_map(names))
            .next()
            .ok_or_else(|| {
                Error::new(format!("{} holds no kernel", files.first().map_or("the download".into(), |it| it.display().to_string()))).hint(
                    "name a linux-image or kernel-core package; if it is split, put its other packages beside it",
                )
            })?;
        Self::installed(&root.path, &release, disk)
    }

    /// Keeps the few files that the lab uses, laid out as a build tree.
    pub(super) fn store(&self, tree: &Path) -> Result<()> {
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

fn modules_folder(root: &Path, release: &str) -> PathBuf {
    let [usual, older] = MODULES.map(|folder| root.join(folder).join(release));
    if usual.exists() { usual } else { older }
}

/// A file such as `config`, which lies beside the modules or in /boot.
pub(super) fn installed_file(root: &Path, release: &str, name: &str) -> PathBuf {
    let beside_modules =
        Some(modules_folder(root, release).join(name)).filter(|file| file.exists());
    beside_modules.unwrap_or_else(|| root.join(format!("boot/{name}-{release}")))
}
