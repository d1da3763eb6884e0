//! libibverbs itself: whether it is there, the devices that it lists, and its version.

use super::{fork, sysfs};
use crate::device::backend::GET_VERBS;
use crate::model::{Environment, Error};
use crate::sys::files;
use itertools::Itertools;
use procfs::process::{MMapPath, MemoryMaps};
use std::ffi::{CStr, c_char};
use std::path::Path;

unsafe extern "C" {
    safe fn mrbench_load_verbs() -> *const c_char;
}

/// Why the library cannot be used, in the dynamic linker's words.
pub fn why_not_loaded() -> Option<String> {
    let problem = mrbench_load_verbs();
    // SAFETY: the text is static, and is not written again.
    (!problem.is_null()).then(|| unsafe { CStr::from_ptr(problem) }.to_string_lossy().into())
}

/// The devices in libibverbs's order. Empty if the kernel has no RDMA.
pub fn device_names() -> Vec<String> {
    let Ok(list) = ibverbs::devices() else {
        return Vec::new();
    };
    list.iter()
        .filter_map(|device| Some(device.name()?.to_string_lossy().into_owned()))
        .collect()
}

/// The kernel's index of the device, if it is there; -1 on kernels that keep none.
pub fn device_index(name: &str) -> Option<i32> {
    let list = ibverbs::devices().ok()?;
    let device = list.iter().find(|device| {
        device
            .name()
            .is_some_and(|own| own.to_bytes() == name.as_bytes())
    })?;
    Some(device.index().unwrap_or(-1))
}

/// Why libibverbs lists no device, or fewer than the kernel has. None if it lists them all.
pub fn why_missing() -> Option<Error> {
    if let Some(problem) = why_not_loaded() {
        return Some(Error::new(format!("libibverbs cannot be loaded ({problem})")).hint(
            "install rdma-core 28 or later: apt-get install ibverbs-providers, or dnf install libibverbs",
        ));
    }
    let listed = device_names();
    let names = files::entries(sysfs::DEVICES)
        .into_iter()
        .map(|path| files::name(&path));
    // Some devices, such as mlx5's SMI sub-devices, are for the kernel alone and have no node.
    let is_for_programs = |name: &String| {
        sysfs::user_node(name).is_some() || files::entries(sysfs::USER_NODES).is_empty()
    };
    let hidden: Vec<_> = names
        .filter(|name| !listed.contains(name))
        .filter(is_for_programs)
        .collect();
    if hidden.is_empty() {
        let why = if Path::new(sysfs::DEVICES).exists() {
            "no RDMA device"
        } else {
            "no RDMA support loaded"
        };
        return listed
            .is_empty()
            .then(|| Error::new(format!("this kernel has {why}")).hint(GET_VERBS));
    }
    let error = Error::new(format!("libibverbs cannot see {}", hidden.join(", ")));
    let causes = hidden.iter().map(|name| why_hidden(name)).unique();
    Some(causes.fold(error, Error::hint))
}

fn why_hidden(device: &str) -> String {
    match sysfs::user_node(device) {
        _ if files::entries(sysfs::USER_NODES).is_empty() => {
            "the user verbs module is not loaded: modprobe ib_uverbs".into()
        }
        _ if files::entries("/dev/infiniband").is_empty() => {
            "/dev/infiniband is missing; give a container --device /dev/infiniband".into()
        }
        Some(node) if !node.exists() => {
            format!(
                "{0} is missing; give a container --device {0}",
                node.display()
            )
        }
        _ => {
            "its provider library is missing: install ibverbs-providers, or your vendor's rdma-core"
                .into()
        }
    }
}

pub fn record(record: &mut Environment) {
    fork::record(record);
    let variables = std::env::vars_os().map(|(name, _)| name.to_string_lossy().into_owned());
    for name in variables.filter(|name| name.starts_with("MLX5_")).sorted() {
        record.set_variable(&name, std::env::var_os(&name));
    }
    record.set_or_empty("libibverbs", version());
}

/// The version in the loaded library's file name, such as `1.14.44.0` for rdma-core 44.
fn version() -> Option<String> {
    let maps: MemoryMaps = files::parsed("/proc/self/maps")?;
    maps.iter().find_map(|area| match &area.pathname {
        MMapPath::Path(path) => Some(files::name(path).strip_prefix("libibverbs.so.")?.into()),
        _ => None,
    })
}
