//! The kernel's list of regions, through netlink. The numbers are those of `rdma/rdma_netlink.h`.

use super::files;
use super::process::Process;
use itertools::Itertools;
use netlink_packet_core::{
    DefaultNla, Emitable, NLM_F_DUMP, NLM_F_REQUEST, NetlinkBuffer, NlasIterator, parse_string,
    parse_u32, parse_u64,
};
use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink, socket_with};
use std::collections::HashMap;
use std::fs::File;
use std::io::{Read, Write};

const DEVICE_CLIENT: u16 = 5 << 10;
const GET_DEVICES: u16 = 1;
/// Each of these commands, and the attribute that has its list.
const REGIONS: (u16, u16) = (13, 40);
const DOMAINS: (u16, u16) = (14, 46);
const DEVICE_INDEX: u16 = 1;
const DEVICE_NAME: u16 = 2;
const THREAD: u16 = 28;
const KERNEL_MODULE: u16 = 29;
const LOCAL_KEY: u16 = 43;
const LENGTH: u16 = 45;
const DOMAIN: u16 = 60;
const INTEL: &str = "0x8086";

/// A region that a process has made.
pub struct Listed {
    pub device: String,
    /// None if every thread that made something in its domain has ended.
    pub pid: Option<u32>,
    /// 0 for a region that covers the whole address space.
    pub bytes: u64,
}

/// A region or a protection domain.
struct Entry {
    domain: Option<u32>,
    /// The thread that made it. There is none once that thread has ended.
    thread: Option<u32>,
    is_the_kernels: bool,
    /// Only root is told.
    key: Option<u32>,
    bytes: Option<u64>,
}

fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let mut all = NlasIterator::new(attributes).ok()?;
    Some(all.find(|it| it.kind_bare() == kind)?.value())
}

/// Asks for a list, and returns the attributes of each message of the answer.
fn dump(mut socket: &File, command: u16, device: Option<&[u8]>) -> Option<Vec<Vec<u8>>> {
    let mut request = vec![0; size_of::<libc::nlmsghdr>()];
    Vec::from_iter(device.map(|it| DefaultNla::new(DEVICE_INDEX, it.into())))
        .emit(&mut request)
        .ok()?;
    let length = request.len() as u32;
    request[..4].copy_from_slice(&length.to_ne_bytes());
    let mut header = NetlinkBuffer::new(&mut request).ok()?;
    header.set_message_type(DEVICE_CLIENT | command);
    header.set_flags(NLM_F_REQUEST | NLM_F_DUMP);
    socket.write_all(&request).ok()?;
    let (mut messages, mut packet) = (Vec::new(), vec![0; 1 << 16]);
    loop {
        let length = socket.read(&mut packet).ok()?;
        let mut rest = &packet[..length];
        while !rest.is_empty() {
            let message = NetlinkBuffer::new(rest).ok()?;
            match message.message_type().into() {
                // This one carries the error, if the list was cut short by one.
                libc::NLMSG_DONE => {
                    return message.payload().starts_with(&[0; 4]).then_some(messages);
                }
                libc::NLMSG_ERROR => return None,
                _ => messages.push(message.payload().into()),
            }
            rest = rest.get(message.length().next_multiple_of(4) as usize..)?;
        }
    }
}

fn entries(socket: &File, (command, list): (u16, u16), device: &[u8]) -> Option<Vec<Entry>> {
    let messages = dump(socket, command, Some(device))?;
    let lists = messages
        .iter()
        .filter_map(|it| NlasIterator::new(attribute(it, list)?).ok());
    let entries = lists.flatten().map(|entry| {
        let value = |kind| attribute(entry.value(), kind);
        let number = |kind| parse_u32(value(kind)?).ok();
        Entry {
            domain: number(DOMAIN),
            thread: number(THREAD),
            is_the_kernels: value(KERNEL_MODULE).is_some(),
            key: number(LOCAL_KEY),
            bytes: value(LENGTH).and_then(|it| parse_u64(it).ok()),
        }
    });
    Some(entries.collect())
}

/// A region whose thread has ended belongs to the process that made its domain, or another region of that domain.
fn of_device(socket: &File, device: &[u8]) -> Option<Vec<Listed>> {
    let index = attribute(device, DEVICE_INDEX)?;
    let name = parse_string(attribute(device, DEVICE_NAME)?).ok()?;
    // The regions are listed last, so that the list is as fresh as possible.
    let (domains, regions) = (
        entries(socket, DOMAINS, index)?,
        entries(socket, REGIONS, index)?,
    );
    let both = || regions.iter().chain(&domains);
    let processes: HashMap<_, _> = (both().filter_map(|it| it.thread).unique())
        .filter_map(|thread| Some((thread, Process::with_id(thread).status()?.tgid as u32)))
        .collect();
    let maker = |it: &Entry| processes.get(&it.thread?).copied();
    let owners: HashMap<_, _> = both()
        .filter_map(|it| Some((it.domain?, maker(it)?)))
        .collect();
    // irdma registers its queues as regions without a key.
    let vendor = files::text(format!("/sys/class/infiniband/{name}/device/vendor"));
    let is_a_queue = |it: &Entry| it.key == Some(0) && vendor.as_deref() == Some(INTEL);
    let listed = regions
        .iter()
        .filter(|it| !it.is_the_kernels && !is_a_queue(it))
        .map(|it| Listed {
            device: name.clone(),
            pid: maker(it).or_else(|| owners.get(&it.domain?).copied()),
            bytes: it.bytes.filter(|&bytes| bytes < 1 << 56).unwrap_or(0),
        });
    Some(listed.collect())
}

/// `None` if it is not a verbs device.
pub fn count_on(device: &str) -> Option<usize> {
    std::fs::metadata(format!("/sys/class/infiniband/{device}")).ok()?;
    Some(all()?.iter().filter(|it| it.device == device).count())
}

pub fn all() -> Option<Vec<Listed>> {
    // Opening the socket would load the kernel's RDMA core.
    std::fs::metadata("/sys/class/infiniband").ok()?;
    let socket = socket_with(
        AddressFamily::NETLINK,
        SocketType::RAW,
        SocketFlags::CLOEXEC,
        Some(netlink::RDMA),
    );
    let socket = File::from(socket.ok()?);
    let devices = dump(&socket, GET_DEVICES, None)?;
    let lists = devices.iter().map(|device| of_device(&socket, device));
    Some(
        lists
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect(),
    )
}
