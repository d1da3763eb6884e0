//! libibverbs's fork protection, which adds an madvise to every pinned registration.

use super::library;
use crate::model::{Environment, Error};
use crate::sys::process::FORK_SWITCHES;
use ibverbs_sys as ffi;
use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

/// If this variable is set to anything, fork protection reads smaps to find each region's page size.
const HUGE_PAGES: &str = "RDMAV_HUGEPAGES_SAFE";

unsafe extern "C" {
    fn ibv_dontfork_range(start: *mut c_void, length: usize) -> c_int;
}

/// Whether fork protection is really on. The variables do not say: `0` means on before rdma-core 40, and from 51 they may
/// have no effect. So the library is asked to protect a page that is never mapped, which fails only if protection is on.
pub fn is_protected() -> bool {
    static PROTECTED: LazyLock<bool> = LazyLock::new(|| {
        // The library reads its variables when it first lists the devices.
        library::device_names();
        if library::why_not_loaded().is_some() {
            return false;
        }
        // SAFETY: the library is loaded, and the address is only handed to the kernel.
        unsafe { ibv_dontfork_range(std::ptr::without_provenance_mut(1), 1) != 0 }
    });
    *PROTECTED
}

pub fn knows_huge_pages() -> bool {
    is_set(HUGE_PAGES)
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

pub fn obstacles() -> Vec<Error> {
    let set = FORK_SWITCHES
        .into_iter()
        .chain([HUGE_PAGES])
        .filter(|name| is_set(name) && is_protected());
    set.map(|name| {
        Error::new(format!(
            "{name} is set, which adds work to every registration"
        ))
        .hint("unset it, unless your application runs with it too")
    })
    .collect()
}

pub fn record(record: &mut Environment) {
    // SAFETY: it takes no arguments, and answers even without the library.
    let state = match (is_protected(), unsafe { ffi::ibv_is_fork_initialized() }) {
        (true, _) => "enabled",
        (false, ffi::IBV_FORK_UNNEEDED) => "unneeded",
        (false, _) => "disabled",
    };
    record.set("fork_safety", state);
    for name in FORK_SWITCHES.into_iter().chain([HUGE_PAGES]) {
        record.set_variable(name, std::env::var_os(name));
    }
}
