//! libibverbs itself: the devices that it lists, its version, and the variables that it heeds.

use crate::device::backend::GET_VERBS;
use crate::model::{Environment, Error};
use crate::sys::files;
use ibverbs_sys as ffi;
use procfs::process::{MMapPath, MemoryMaps};
use std::path::Path;

pub const DEVICES: &str = "/sys/class/infiniband";
/// The variables that make libibverbs do extra work in each registration.
const FORK_VARIABLES: [&str; 3] = ["RDMAV_FORK_SAFE", "IBV_FORK_SAFE", "RDMAV_HUGEPAGES_SAFE"];

/// In libibverbs's order. A kernel without RDMA has none.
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
    let listed = device_names();
    let names = files::entries(DEVICES)
        .into_iter()
        .map(|path| files::name(&path));
    let hidden: Vec<_> = names.filter(|name| !listed.contains(name)).collect();
    if hidden.is_empty() {
        let why = if Path::new(DEVICES).exists() {
            "no RDMA device"
        } else {
            "no RDMA support loaded"
        };
        return listed
            .is_empty()
            .then(|| Error::new(format!("this kernel has {why}")).hint(GET_VERBS));
    }
    let error = Error::new(format!("libibverbs cannot see {}", hidden.join(", ")));
    Some(error.hint(
        if files::entries("/sys/class/infiniband_verbs").is_empty() {
            "the user verbs module is not loaded: modprobe ib_uverbs"
        } else if files::entries("/dev/infiniband").is_empty() {
            "/dev/infiniband is missing; give a container --device /dev/infiniband"
        } else {
            "its provider library is missing: install ibverbs-providers, or your vendor's rdma-core"
        },
    ))
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

pub fn is_fork_protected() -> bool {
    FORK_VARIABLES[..2].iter().any(|name| is_set(name))
}

pub fn obstacles() -> Vec<Error> {
    let set = FORK_VARIABLES.iter().filter(|name| is_set(name));
    set.map(|name| {
        Error::new(format!(
            "{name} is set, which adds work to every registration"
        ))
        .hint("unset it, unless your application runs with it too")
    })
    .collect()
}

pub fn record(record: &mut Environment) {
    // SAFETY: takes no arguments and only reads library and kernel state.
    let fork_safety = match unsafe { ffi::ibv_is_fork_initialized() } {
        ffi::IBV_FORK_ENABLED => "enabled",
        ffi::IBV_FORK_UNNEEDED => "unneeded",
        _ => "disabled",
    };
    record.set("fork_safety", fork_safety);
    for name in FORK_VARIABLES {
        // An empty value can count as set, so it must show.
        let value = std::env::var_os(name).map(|value| format!("set to '{}'", value.display()));
        record.set_or_empty(name, value);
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
