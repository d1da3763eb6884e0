//! What the flags and the error codes of a traced program's calls mean.

use crate::device::verbs::Verbs;
use crate::device::{Attempt, Backend, Limit};
use crate::memory::Extent;
use crate::memory::cuda::Status;
use crate::model::{Cause, Error, errno_text};
use crate::sys::pages::page_size;
use crate::sys::process::{Memlock, Process};
use crate::trace::{Memory, Origin, Outcome};
use itertools::Itertools;
use std::io;

pub const LOCAL_WRITE: u32 = 1;
const REMOTE_WRITE: u32 = 1 << 1;
const REMOTE_ATOMIC: u32 = 1 << 3;
pub const ON_DEMAND: u32 = 1 << 6;
const CUDA_READ_ONLY: u32 = 1 << 3;
/// Flags that the recorder adds to those of libibverbs.
pub const DMABUF: u32 = 1 << 31;
pub const NO_FILE: u32 = 1 << 30;
pub const GPU_MEMORY: u32 = 1 << 29;
pub const SAME_ACCESS: u32 = u32::MAX;

const VERBS_FLAGS: &[(u32, &str)] = &[
    (LOCAL_WRITE, "local-write"),
    (REMOTE_WRITE, "remote-write"),
    (1 << 2, "remote-read"),
    (REMOTE_ATOMIC, "remote-atomic"),
    (1 << 4, "mw-bind"),
    (1 << 5, "zero-based"),
    (ON_DEMAND, Origin::ON_DEMAND),
    (1 << 7, "hugetlb"),
    (1 << 20, "relaxed-ordering"),
    (DMABUF, Origin::DMABUF),
];

fn is_cuda(function: &str) -> bool {
    function.starts_with("cu")
}

/// Completes a site's origin from a call's flags and result.
pub fn origin(mut site: Origin, access: u32, result: u32) -> Origin {
    let own_flags = if access == SAME_ACCESS {
        0
    } else {
        access & (DMABUF | NO_FILE | GPU_MEMORY)
    };
    let name = (result != 0).then(|| failure_name(&site.function, result as i32));
    site.seen.note = name
        .into_iter()
        .chain([site.seen.note])
        .filter(|it| !it.is_empty())
        .join("; ");
    Origin {
        access: access_names(&site.function, access & !(own_flags & !DMABUF)),
        memory: match (own_flags & DMABUF, own_flags & GPU_MEMORY) {
            (0, 0) => Memory::Host,
            (0, _) => Memory::Gpu,
            _ => Memory::Dmabuf,
        },
        outcome: match (result, own_flags & NO_FILE) {
            (0, _) => site.outcome,
            (_, 0) => Outcome::Failed,
            _ => Outcome::Probe,
        },
        error: result,
        ..site
    }
}

/// As in `local-write|remote-read`. A flag without a name is shown as a number.
fn access_names(function: &str, access: u32) -> String {
    let third = if function.contains("Alloc") {
        "write-combined"
    } else {
        "io-memory"
    };
    let of_cuda = [
        (1, "portable"),
        (2, "device-map"),
        (4, third),
        (CUDA_READ_ONLY, "read-only"),
    ];
    let known = if is_cuda(function) {
        &of_cuda
    } else {
        VERBS_FLAGS
    };
    if access == SAME_ACCESS {
        return Origin::SAME_ACCESS.into();
    }
    let flags = (0..u32::BITS)
        .map(|bit| 1 << bit)
        .filter(|flag| access & flag != 0);
    let name = |flag| match known.iter().find(|(own, _)| *own == flag) {
        Some(&(_, name)) => name.into(),
        None => format!("{flag:#x}"),
    };
    flags.map(name).join("|")
}

/// As in `ENOMEM (Cannot allocate memory)`.
fn failure_name(function: &str, code: i32) -> String {
    if is_cuda(function) {
        Status(code).to_string()
    } else {
        errno_text(&io::Error::from_raw_os_error(code))
    }
}

fn explained(limit: Limit) -> Error {
    let mut error = limit.explain(Error::new(""));
    error.lines.remove(0);
    error
}

/// A call that has just failed.
pub struct FailedCall<'a> {
    pub pid: u32,
    pub function: &'a str,
    pub device: &'a str,
    pub code: i32,
    pub access: u32,
    pub extent: Extent,
}

impl FailedCall<'_> {
    /// The bytes that the call counts against memlock. `None` if it pins nothing.
    fn memlock_charge(&self) -> Option<u64> {
        let pins = self.access & (ON_DEMAND | DMABUF) == 0 || self.access == SAME_ACCESS;
        let pages = (self.extent.address % page_size())
            .saturating_add(self.extent.length)
            .div_ceil(page_size());
        pins.then(|| pages.saturating_mul(page_size()))
    }

    /// The cause and the fix. This reads the state of the process.
    pub fn diagnosis(&self) -> Error {
        let attempt = Attempt {
            process: Process::with_id(self.pid),
            device: self.device,
            extent: self.extent,
            errno: self.code,
            writes: self.access & LOCAL_WRITE != 0 && self.access != SAME_ACCESS,
            memlock_charge: self.memlock_charge(),
            may_protect_forks: true,
        };
        if is_cuda(self.function) {
            self.of_cuda(attempt)
        } else if let Some(limit) = attempt.limit() {
            explained(limit)
        } else if let Some(fault) = self.fault_in_arguments() {
            fault
        } else if let Some(fault) = attempt
            .memlock_charge
            .and_then(|_| attempt.fault_in_range())
        {
            fault
        } else if self.code == libc::EOPNOTSUPP {
            Error::new("the device or its library does not support this call with these flags")
        } else {
            let guess =
                Verbs.diagnose(&io::Error::from_raw_os_error(self.code), self.extent.length);
            let pages = attempt.memlock_charge.and_then(|_| attempt.small_pages());
            pages.into_iter().fold(Error::new(guess), Error::hint)
        }
    }

    pub fn fault_in_arguments(&self) -> Option<Error> {
        let lacks_local_write =
            self.access & (REMOTE_WRITE | REMOTE_ATOMIC) != 0 && self.access & LOCAL_WRITE == 0;
        let fault = match self.code {
            libc::EINVAL if self.extent.length == 0 => "the length is 0",
            libc::EINVAL if lacks_local_write => {
                "remote-write and remote-atomic need local-write as well; add IBV_ACCESS_LOCAL_WRITE"
            }
            _ => return None,
        };
        Some(Error::new(fault).because(Cause::Arguments))
    }

    /// A diagnosis if the call went past the memlock limit. `pinned` is what the process had pinned at the time.
    pub fn past_memlock(&self, limit: Memlock, pinned: u64) -> Option<Error> {
        let is_past =
            self.code == libc::ENOMEM && pinned.saturating_add(self.memlock_charge()?) > limit.soft;
        is_past.then(|| {
            explained(Limit::Memlock {
                limit,
                pinned,
                wanted: self.extent.length,
            })
        })
    }

    fn of_cuda(&self, attempt: Attempt) -> Error {
        let of_pages = Attempt {
            errno: 0,
            writes: self.access & CUDA_READ_ONLY == 0,
            ..attempt
        };
        let fault = self
            .function
            .contains("Register")
            .then(|| of_pages.fault_in_range())
            .flatten();
        fault.unwrap_or(Error::new(Status(self.code).diagnosis()))
    }
}
