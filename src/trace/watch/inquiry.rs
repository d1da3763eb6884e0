//! What the probes do not say about a call, from the copy of its stack and from /proc.
//!
//! The process runs on while mrbench reads /proc. So an answer is used only if the process has not
//! unmapped any of the range since the call.

use super::events::Hit;
use super::feed::Feed;
use super::points::{Point, Verb};
use super::processes::Watched;
use super::regions::{Region, Regions};
use super::threads::{Call, Request};
use crate::memory::Extent;
use crate::model::Error;
use crate::sys::files;
use crate::sys::pages::page_size;
use crate::sys::process::{Memlock, Process};
use crate::trace::RegionFault;
use crate::trace::diagnosis::{DMABUF, FailedCall, LOCAL_WRITE, NO_FILE, ON_DEMAND};
use procfs::process::{MMPermissions, MemoryMap};
use std::os::unix::fs::FileExt;

const FIRST_FAILURES: u32 = 32;

/// Limits how many failures of a process are diagnosed: the first few, and after those one each second.
#[derive(Default)]
pub struct Allowance {
    failures: u32,
    last_ns: u64,
}

/// Recovers the arguments of a call that failed before it reached the driver.
pub fn request_in(
    Call {
        verb,
        syscall,
        errno,
        ..
    }: &Call,
) -> Option<Request> {
    if *verb == Verb::RegDmabuf {
        // A driver without dma-bufs refuses a library's test before the descriptor is looked at.
        let access = if *errno == libc::EOPNOTSUPP {
            DMABUF | NO_FILE
        } else {
            DMABUF
        };
        return Some(Request {
            access,
            ..Request::default()
        });
    }
    let (address, length, access) = syscall.registration().filter(|_| *verb == Verb::Reg)?;
    Some(Request {
        domain: 0,
        address,
        length,
        access,
    })
}

fn is_alive(pid: u32) -> bool {
    Process::with_id(pid)
        .status()
        .is_some_and(|it| it.vmrss.is_some())
}

fn is_unchanged(request: &Request, pid: u32, feed: &Feed) -> bool {
    let end = request.address.saturating_add(request.length);
    is_alive(pid)
        && !feed.has_since(pid, |hit| {
            hit.point == Point::Unmap
                && hit.arguments[1] < end
                && hit.arguments[2] > request.address
        })
}

/// Diagnoses a failed call, as far as /proc still shows the cause.
pub fn failure(
    call: &Call,
    device: &str,
    process: &mut Watched,
    feed: &Feed,
    regions: &Regions,
) -> Option<Error> {
    let allowance = &mut process.notes.inquiries;
    let may_ask =
        allowance.failures < FIRST_FAILURES || call.start_ns > allowance.last_ns + 1_000_000_000;
    let request = call
        .request
        .or_else(|| request_in(call))
        .filter(|it| may_ask && it.access & NO_FILE == 0)?;
    *allowance = Allowance {
        failures: allowance.failures.saturating_add(1),
        last_ns: call.start_ns,
    };
    let failed = FailedCall {
        pid: call.pid,
        function: call.verb.function(),
        device,
        code: call.errno,
        access: request.access,
        extent: Extent {
            address: request.address,
            length: request.length,
        },
    };
    let own = Process::with_id(call.pid);
    let memlock = Some(own.memlock())
        .filter(|_| is_alive(call.pid))
        .unwrap_or(process.memlock);
    let pinned =
        regions.pinned_by(process.number) + process.earlier.map_or(0, |it| it.pinned_bytes);
    let from_proc = || Some(failed.diagnosis()).filter(|_| is_unchanged(&request, call.pid, feed));
    failed
        .fault_in_arguments()
        .or_else(|| failed.past_memlock(memlock.filter(Memlock::applies)?, pinned))
        .or_else(from_proc)
        .or(Some(
            Error::new("the process had ended or unmapped the range before mrbench could look")
                .hint("for the cause, run it under mrbench trace -- PROGRAM"),
        ))
}

fn areas_in(pid: u32, start: u64, end: u64) -> impl Iterator<Item = MemoryMap> {
    let all = Process::with_id(pid).areas(false).unwrap_or_default();
    all.into_iter()
        .filter(move |area| area.address.0 < end && area.address.1 > start)
}

/// Examines the first region of a call site, and returns a note if it is at fault.
pub fn first_call(
    Region { request, .. }: &Region,
    process: &Watched,
    feed: &Feed,
) -> Option<RegionFault> {
    let asks = request.access & (ON_DEMAND | LOCAL_WRITE) == ON_DEMAND | LOCAL_WRITE;
    let areas = asks.then(|| Process::with_id(process.pid).areas(false))??;
    RegionFault::of_writable_odp(&areas, request.address, request.length)
        .filter(|_| is_unchanged(request, process.pid, feed))
}

/// Whether a region is GPU memory. The kernel has pinned its range, so that is the case if the process has no page there.
pub fn is_gpu_memory(Region { request, .. }: &Region, process: &mut Watched, feed: &Feed) -> bool {
    let is_absent = |pid| {
        let (map, mut entry) = (Process::with_id(pid).page_map()?, [0; 8]);
        map.read_exact_at(&mut entry, request.address / page_size() * 8)
            .ok()?;
        Some(u64::from_ne_bytes(entry) >> 63 == 0)
    };
    process.code().has_library(&["libcuda.", "libamdhip"])
        && is_absent(process.pid) == Some(true)
        && is_unchanged(request, process.pid, feed)
}

/// Whether an unmapping separates a region from its pages. `MADV_FREE` cannot take a pinned page, and a shared mapping
/// gets the same pages back after `MADV_DONTNEED`.
pub fn loses_pages(hit: &Hit, pid: u32) -> bool {
    match hit.syscall.arguments[2] as i32 {
        _ if hit.point == Point::Unmap => true,
        libc::MADV_REMOVE => true,
        libc::MADV_FREE => false,
        _ => !areas_in(pid, hit.arguments[1], hit.arguments[2])
            .any(|area| area.perms.contains(MMPermissions::SHARED)),
    }
}

/// Whether the process has asked the kernel to report its unmappings, as libfabric's cache can.
pub fn hears_of_unmappings(pid: u32) -> bool {
    let open = files::entries(format!("/proc/{pid}/fd"))
        .into_iter()
        .filter_map(|it| it.read_link().ok());
    open.map(|it| files::name(&it))
        .any(|name| name.ends_with("[userfaultfd]") || name == "kdreg2")
}
