//! What a verbs device is, from its own answers and from /sys.

use super::handles::{Domain, status};
use super::{region, sysfs};
use crate::device::backend::Backend;
use crate::device::info::{Capabilities, Class, Dmabuf, Hardware, Info, Kind, VERBS_CALLS};
use crate::model::{Context as _, Result};
use crate::sys::host;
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
            ignores_relaxed_ordering: !driver.as_deref().is_some_and(obeys_relaxed_ordering),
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

/// `driver` is that of the PCI function, such as `mlx5_core`.
fn obeys_relaxed_ordering(driver: &str) -> bool {
    driver.starts_with("mlx5")
        || (driver.starts_with("bnxt") && host::version(&host::kernel()) >= vec![6, 12])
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
