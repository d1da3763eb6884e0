//! What /proc and /sys say of NVIDIA's kernel modules.

use crate::sys::files;
use std::path::Path;

pub const DMABUF_NEEDS: &str =
    "that needs NVIDIA's open kernel module, a driver for CUDA 11.7 or later, and Linux 5.12";
pub const PEER_MEMORY_FIX: &str =
    "as root: modprobe nvidia_peermem, which needs NVIDIA's OFED; or use gpu+dmabuf";

pub fn driver_version() -> Option<String> {
    files::text("/sys/module/nvidia/version")
}

/// None where /proc does not say.
pub fn is_open_module() -> Option<bool> {
    files::text("/proc/driver/nvidia/version").map(|text| text.contains("Open Kernel Module"))
}

/// Whether a peer-memory module is loaded: NVIDIA's, under its present or its older name, or EFA's.
pub fn has_peer_memory() -> bool {
    let names = ["nvidia_peermem", "nv_peer_mem", "efa_nv_peermem"];
    names
        .iter()
        .any(|name| Path::new("/sys/module").join(name).exists())
}
