//! What a verbs device is, from its own answers and from /sys.

use super::handles::{Context, status};
use super::library;
use crate::device::backend::Backend;
use crate::device::info::{Capabilities, Hardware, Info, Kind, Realism};
use crate::model::{Context as _, Result};
use crate::sys::files;
use ibverbs_sys as ffi;
use std::ffi::c_int;
use std::path::Path;

unsafe extern "C" {
    fn mrbench_query_odp(context: *mut ffi::ibv_context, general: *mut u64, rc: *mut u32) -> c_int;
}

pub const NIC: Kind = Kind {
    name: "nic",
    description: "a NIC",
    realism: Realism::Hardware,
    caveat: None,
    name_prefixes: &[],
};
pub const SOFTWARE: Kind = Kind {
    name: "software",
    description: "software RDMA, not a NIC",
    realism: Realism::Software,
    caveat: Some("a software RDMA device"),
    name_prefixes: &["rxe", "siw"],
};

// Bits of the capability words of `ibv_query_device_ex`.
const ODP_SUPPORT: u64 = 1;
const ODP_IMPLICIT: u64 = 2;
const ODP_SEND_AND_RECEIVE: u32 = 1 | 2;

pub fn info(context: &Context, name: &str, backend: &'static dyn Backend) -> Result<Info> {
    let attributes = context.attributes()?;
    let (mut odp, mut rc_odp) = (0, 0);
    // SAFETY: the context is open and both outputs are ours to fill.
    status(unsafe { mrbench_query_odp(context.0.as_ptr(), &mut odp, &mut rc_odp) })
        .tried("query the device's ODP capabilities")?;
    let sysfs = Path::new(library::DEVICES).join(name);
    let software = software_driver(&sysfs, attributes.vendor_id);
    let bound_driver = std::fs::read_link(sysfs.join("device/driver"))
        .ok()
        .map(|link| files::name(&link));
    let firmware = attributes
        .fw_ver
        .iter()
        .take_while(|&&c| c != 0)
        .map(|&c| char::from(c.to_ne_bytes()[0]));
    Ok(Info {
        name: name.into(),
        kind: if software.is_some() { &SOFTWARE } else { &NIC },
        backend,
        hardware: Hardware {
            driver: software.map(String::from).or(bound_driver),
            driver_version: files::text(sysfs.join("device/driver/module/version")),
            firmware: Some(firmware.collect()),
            board: files::text(sysfs.join("board_id")),
            numa_node: files::text(sysfs.join("device/numa_node")),
            iommu_mode: files::text(sysfs.join("device/iommu_group/type")),
        },
        can: Capabilities {
            odp: odp & ODP_SUPPORT != 0,
            implicit_odp: odp & ODP_IMPLICIT != 0,
            odp_traffic: rc_odp & ODP_SEND_AND_RECEIVE == ODP_SEND_AND_RECEIVE,
            queue_pairs: true,
            protection_domains: true,
            access_rights: true,
            max_mr_size: Some(attributes.max_mr_size).filter(|&max| max != 0 && max != u64::MAX),
            max_mr: u64::try_from(attributes.max_mr)
                .ok()
                .filter(|&max| max != 0),
            largest_buffer: None,
        },
    })
}

/// Soft-RoCE is known by its `parent` file and siw by its description, whatever their names.
fn software_driver(sysfs: &Path, vendor: u32) -> Option<&'static str> {
    match files::text(sysfs.join("node_desc")).as_deref() {
        Some("Software iWARP stack") => Some("siw"),
        Some("rxe") => Some("rdma_rxe"),
        _ => (vendor == 0xff_ffff && sysfs.join("parent").exists()).then_some("rdma_rxe"),
    }
}
