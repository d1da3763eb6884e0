//! What the guest needs from a kernel: its config options, and the modules that provide them.

use super::tools;
use crate::model::{Context, Error, Result};
use crate::sys::files;
use crate::sys::kernel_config::setting;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Each config option, with the name of its module if it can be built as one.
const NEEDED: [(&str, Option<&str>); 21] = [
    ("X86_64", None),
    ("BLK_DEV_INITRD", None),
    ("BINFMT_ELF", None),
    ("BINFMT_SCRIPT", None),
    ("DEVTMPFS", None),
    ("TMPFS", None),
    ("PROC_FS", None),
    ("PROC_PAGE_MONITOR", None),
    ("SYSFS", None),
    ("SERIAL_8250_CONSOLE", None),
    ("ADVISE_SYSCALLS", None),
    ("INET", None),
    ("UNIX", Some("unix")),
    ("VIRTIO_PCI", Some("virtio_pci")),
    ("NET_9P", Some("9pnet")),
    ("NET_9P_VIRTIO", Some("9pnet_virtio")),
    ("9P_FS", Some("9p")),
    ("DUMMY", Some("dummy")),
    ("INFINIBAND", Some("ib_core")),
    ("INFINIBAND_USER_ACCESS", Some("ib_uverbs")),
    ("RDMA_RXE", Some("rdma_rxe")),
];
/// The further options that `--disk` needs.
const FOR_DISK: [(&str, Option<&str>); 2] =
    [("BLK_DEV_LOOP", Some("loop")), ("EXT4_FS", Some("ext4"))];
/// Older Soft-RoCE and ext4 load these by name at run time, so no dependency lists them.
const CRC: &str = "crc32_generic";
const DISK_CRC: &str = "crc32c_generic";
/// With `--disk` and `memmap=SIZE!START` on its command line, the guest also gets /dev/pmem0, for DAX.
const PMEM: [&str; 2] = ["nd_pmem", "nd_e820"];

/// Every real RDMA driver calls this function.
const REGISTER: &[u8] = b"ib_register_device";

/// Most RDMA programs connect through rdma_cm. mrbench does not, so a kernel may lack it.
const CM: &str = "rdma_ucm";

fn needed(disk: bool) -> impl Iterator<Item = (&'static str, Option<&'static str>)> {
    NEEDED
        .into_iter()
        .chain(FOR_DISK.into_iter().filter(move |_| disk))
}

pub fn check_config(config: &str, release: &str, disk: bool) -> Result<()> {
    let lacks = |&(option, module): &(&str, Option<&str>)| match setting(config, option) {
        Some("y") => false,
        Some("m") => module.is_none(),
        _ => true,
    };
    let missing: Vec<_> = needed(disk)
        .filter(lacks)
        .map(|(option, _)| option)
        .collect();
    if missing.is_empty() {
        return Ok(());
    }
    Err(Error::new(format!(
        "kernel {release} lacks what the lab needs: CONFIG_{}",
        missing.join(", CONFIG_")
    ))
    .hint(format!(
        "in its build tree: scripts/config -e {} && make olddefconfig && make",
        missing.join(" -e ")
    )))
}

/// The options without which some mode is unsupported.
pub fn optional_missing(config: &str) -> Vec<String> {
    let options = [
        "TRANSPARENT_HUGEPAGE",
        "HUGETLBFS",
        "INFINIBAND_ON_DEMAND_PAGING",
    ];
    options
        .iter()
        .filter(|option| setting(config, option).is_none())
        .map(|option| format!("CONFIG_{option}"))
        .collect()
}

/// A module's name and uncompressed contents.
pub type Module = (String, Vec<u8>);

/// The modules under `root` that the guest must load, each after those it depends on.
pub fn collect(root: &Path, config: &str, disk: bool) -> Result<Vec<Module>> {
    let modular = needed(disk).filter(|(option, _)| setting(config, option) == Some("m"));
    let wanted = modular.filter_map(|(_, module)| module);
    let mut index = HashMap::new();
    if setting(config, "MODULES").is_some() {
        // As with modprobe, updates/ overrides the kernel's own modules, and those come before any others.
        add_to_index(&root.join("updates"), &mut index);
        index.retain(|name, path| !is_of_ofed(name, path));
        add_to_index(&root.join("kernel"), &mut index);
        add_to_index(root, &mut index);
    }
    let mut loaded = Vec::new();
    let for_disk = [DISK_CRC].into_iter().chain(PMEM).filter(|_| disk);
    let unlisted = [CRC].into_iter().chain(for_disk);
    for name in unlisted
        .filter(|&name| index.contains_key(name))
        .chain(wanted)
        .chain(index.contains_key(CM).then_some(CM))
    {
        load(name, &index, &mut loaded, 0)?;
    }
    Ok(loaded)
}

/// Adds the modules below `folder` whose names the index lacks.
fn add_to_index(folder: &Path, index: &mut HashMap<String, PathBuf>) {
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), files::name(&entry.path()));
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            // A build tree's packaging folder holds copies from earlier builds. updates/ is read by itself.
            if !name.starts_with('.') && name != "debian" && name != "updates" {
                add_to_index(&path, index);
            }
        } else if let Some((stem, "" | ".xz" | ".zst" | ".gz")) = name.rsplit_once(".ko") {
            index.entry(stem.replace('-', "_")).or_insert(path);
        }
    }
}

/// NVIDIA's OFED replaces Soft-RoCE with an empty module, and the RDMA core with one that the real Soft-RoCE cannot use.
fn is_of_ofed(name: &str, path: &Path) -> bool {
    let is_rdma = ["ib_", "iw_", "rdma_"]
        .iter()
        .any(|start| name.starts_with(start));
    is_rdma
        && contents(path).is_ok_and(|module| {
            let is_empty =
                name == "rdma_rxe" && !module.windows(REGISTER.len()).any(|it| it == REGISTER);
            is_empty || dependencies(&module).iter().any(|it| it == "mlx_compat")
        })
}

fn contents(path: &Path) -> Result<Vec<u8>> {
    let unpack =
        |program| tools::output(program, Path::new("."), ["-dc".as_ref(), path.as_os_str()]);
    match path.extension().and_then(|extension| extension.to_str()) {
        Some("xz") => unpack("xz"),
        Some("zst") => unpack("zstd"),
        Some("gz") => unpack("gzip"),
        _ => std::fs::read(path).tried_on("read", path),
    }
}

fn dependencies(module: &[u8]) -> Vec<String> {
    let mut texts = module.split(|&byte| byte == 0);
    let names = texts
        .find_map(|text| text.strip_prefix(b"depends="))
        .unwrap_or_default();
    let names = String::from_utf8_lossy(names).replace('-', "_");
    names.split_terminator(',').map(String::from).collect()
}

fn load(
    name: &str,
    index: &HashMap<String, PathBuf>,
    loaded: &mut Vec<Module>,
    depth: usize,
) -> Result<()> {
    if depth > 16 || loaded.iter().any(|(known, _)| known == name) {
        return Ok(());
    }
    let path = index.get(name).ok_or_else(|| {
        Error::new(format!("the kernel's module {name} is missing"))
            .hint("in a build tree, run make modules")
            .hint("a packaged kernel needs all its packages of modules, which on some systems include one that ends in modules-extra")
    })?;
    let contents = contents(path)?;
    for other in dependencies(&contents) {
        load(&other, index, loaded, depth + 1)?;
    }
    loaded.push((name.into(), contents));
    Ok(())
}
