//! What /sys says of a verbs device. None of it needs the device to be opened.

use crate::device::info::{Hardware, PortLink};
use crate::sys::{files, pci};
use std::path::{Path, PathBuf};

pub const DEVICES: &str = "/sys/class/infiniband";
pub const USER_NODES: &str = "/sys/class/infiniband_verbs";

fn folder(device: &str) -> PathBuf {
    Path::new(DEVICES).join(device)
}

pub fn hardware(device: &str) -> Hardware {
    Hardware {
        board: files::text(folder(device).join("board_id")),
        link: best_link(device),
        ..Hardware::of_pci(&pci::Function(folder(device).join("device")))
    }
}

/// The link of the fastest active port or, if none is active, of the fastest port.
pub fn best_link(device: &str) -> Option<PortLink> {
    let ports = files::entries(folder(device).join("ports"));
    let links = ports.iter().rev().filter_map(|port| link(port));
    links.max_by_key(PortLink::merit)
}

fn link(port: &Path) -> Option<PortLink> {
    // As in "4: ACTIVE".
    let state = files::text(port.join("state"))?;
    Some(PortLink {
        port: files::name(port),
        state: state.split(' ').next_back()?.to_lowercase(),
        layer: files::text(port.join("link_layer")),
        rate: files::text(port.join("rate")),
    })
}

pub fn is_roce_v2(device: &str, port: u8, gid_index: u8) -> bool {
    let kind = folder(device).join(format!("ports/{port}/gid_attrs/types/{gid_index}"));
    files::text(kind).is_some_and(|kind| kind == "RoCE v2")
}

/// The driver of a software device, whatever the device's name. Soft-RoCE has a `parent` file, and siw has a known
/// description.
pub fn software_driver(device: &str) -> Option<&'static str> {
    match files::text(folder(device).join("node_desc")).as_deref() {
        Some("Software iWARP stack") => Some("siw"),
        Some("rxe") => Some("rdma_rxe"),
        _ => folder(device)
            .join("parent")
            .is_file()
            .then_some("rdma_rxe"),
    }
}

/// The file under /dev through which the device is opened, whether or not it is there.
pub fn user_node(device: &str) -> Option<PathBuf> {
    let node = files::entries(USER_NODES)
        .into_iter()
        .find(|node| files::text(node.join("ibdev")).is_some_and(|name| name == device))?;
    Some(Path::new("/dev/infiniband").join(node.file_name()?))
}
