//! What a verbs device is, from its own answers and from /sys.

use super::handles::{Domain, status};
use super::{region, sysfs};
use crate::device::backend::Backend;
use crate::device::info::{Capabilities, Class, Dmabuf, Hardware, Info, Kind, VERBS_CALLS};
use crate::model::{Context as _, Result};
use crate::sys::{files, host};
use ibverbs_sys as ffi;
use std::ffi::c_int;

unsafe extern "C" {
    fn mrbench_query_odp(context: *mut ffi::ibv_context, general: *mut u64, rc: *mut u32) -> c_int;
}

pub const CALL: &str = "mr = ibv_reg_mr(pd, START, LENGTH, ACCESS);";
pub const NIC: Kind = Kind {
    name: "nic",
    description: "a NIC",
    class: Class::Hardware,
    call: CALL,
    timed_calls: VERBS_CALLS,
    caveat: None,
    name_prefixes: &[],
};
pub const SOFTWARE: Kind = Kind {
    name: "software",
    description: "software RDMA, not a NIC",
    class: Class::Software,
    call: CALL,
    timed_calls: VERBS_CALLS,
    caveat: Some("a software device"),
    name_prefixes: &["rxe", "siw"],
};

// Bits of the capability words of `ibv_query_device_ex`.
const ODP_SUPPORT: u64 = 1;
const ODP_IMPLICIT: u64 = 2;
const ODP_SEND_AND_RECEIVE: u32 = 1 | 2;

pub fn info(domain: &Domain, name: &str, backend: &'static dyn Backend) -> Result<Info> {
    let context = &domain.context;
    let attributes = context.attributes()?;
    let (mut odp, mut rc_odp) = (0, 0);
    // SAFETY: the context is open and both outputs are ours to fill.
    status(unsafe { mrbench_query_odp(context.0.as_ptr(), &mut odp, &mut rc_odp) })
        .tried("query the device's ODP capabilities")?;
    let software = sysfs::software_driver(name);
    let hardware = sysfs::hardware(name);
    let driver = software.map(String::from).or(hardware.driver);
    let firmware = attributes
        .fw_ver
        .iter()
        .take_while(|&&c| c != 0)
        .map(|&c| char::from(c.to_ne_bytes()[0]));
    Ok(Info {
        name: name.into(),
        kind: if software.is_some() { &SOFTWARE } else { &NIC },
        backend,
        can: Capabilities {
            odp: odp & ODP_SUPPORT != 0,
            implicit_odp: odp & ODP_IMPLICIT != 0,
            odp_traffic: rc_odp & ODP_SEND_AND_RECEIVE == ODP_SEND_AND_RECEIVE,
            dmabuf: if region::takes_dmabuf(domain) {
                Dmabuf::Registers
            } else {
                Dmabuf::None
            },
            peer_memory: software.is_none(),
            queue_pairs: true,
            protection_domains: true,
            access_rights: true,
            ignores_relaxed_ordering: !driver.as_deref().is_some_and(|driver| {
                obeys_relaxed_ordering(driver, &host::kernel(), || files::text("/proc/kallsyms"))
            }),
            only_populates: false,
            why_no_traffic: why_no_traffic(context.transport()),
            max_mr_size: Some(attributes.max_mr_size).filter(|&max| max != 0 && max != u64::MAX),
            max_mr: u64::try_from(attributes.max_mr)
                .ok()
                .filter(|&max| max != 0),
            largest_buffer: None,
        },
        hardware: Hardware {
            driver,
            firmware: Some(firmware.collect()),
            ..hardware
        },
    })
}

/// `driver` is that of the PCI function, such as `mlx5_core`. libibverbs removes the flag unless the kernel says that it takes
/// optional flags. It says so in a method that came with Linux 5.6, and that RHEL 8 and NVIDIA's OFED have added to older ones.
fn obeys_relaxed_ordering(
    driver: &str,
    kernel: &str,
    symbols: impl Fn() -> Option<String>,
) -> bool {
    let is_from = |release: [u64; 2]| host::version(kernel)[..] >= release[..];
    let gets_the_flag = || {
        is_from([5, 6]) || symbols().is_some_and(|all| all.contains("UVERBS_METHOD_GET_CONTEXT"))
    };
    (driver.starts_with("mlx5") && gets_the_flag())
        || (driver.starts_with("bnxt") && is_from([6, 12]))
}

fn why_no_traffic(transport: ffi::ibv_transport_type) -> Option<&'static str> {
    match transport {
        ffi::IBV_TRANSPORT_IB => None,
        ffi::IBV_TRANSPORT_IWARP => {
            Some("is iWARP, and connects only through the RDMA connection manager")
        }
        _ => Some("has no reliable-connected queue pairs"),
    }
}

#[test]
fn an_old_kernel_obeys_relaxed_ordering_only_with_the_newer_method() {
    let obeys = |driver, kernel, symbols: &str| {
        obeys_relaxed_ordering(driver, kernel, || Some(symbols.into()))
    };
    assert!(obeys("mlx5_core", "5.6.0", "") && !obeys("mlx5_core", "5.4.0-150-generic", ""));
    assert!(obeys(
        "mlx5_core",
        "4.18.0-553.el8",
        "0 t ib_uverbs_handler_UVERBS_METHOD_GET_CONTEXT"
    ));
    assert!(
        obeys("bnxt_en", "6.12.1", "")
            && !obeys("bnxt_en", "6.8.0", "")
            && !obeys("efa", "7.3.0", "")
    );
}
