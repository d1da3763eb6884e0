//! The driver's error codes, each with its likely cause and fix.

use crate::model::Error;
use std::ffi::c_int;
use std::{fmt, io};

/// A `CUresult` other than success.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Status(pub c_int);

/// The code, its name after `CUDA_ERROR_`, and the diagnosis.
const KNOWN: &[(c_int, &str, &str)] = &[
    (
        1,
        "INVALID_VALUE",
        "the driver refused this range: it pins only writable memory, and no file that needs write-back",
    ),
    (
        2,
        "OUT_OF_MEMORY",
        "the GPU, or the driver's room for pinned host pages, is full; see nvidia-smi, or choose smaller sizes",
    ),
    (
        34,
        "STUB_LIBRARY",
        "this libcuda is the toolkit's stub; take its folder off LD_LIBRARY_PATH",
    ),
    (
        46,
        "DEVICE_UNAVAILABLE",
        "another process has the GPU in exclusive mode; see nvidia-smi",
    ),
    (
        100,
        "NO_DEVICE",
        "no GPU is visible; check nvidia-smi and CUDA_VISIBLE_DEVICES",
    ),
    (
        304,
        "OPERATING_SYSTEM",
        "a system call of the driver failed: the pages cannot be pinned, or ulimit -n is reached; see dmesg",
    ),
    (
        712,
        "HOST_MEMORY_ALREADY_REGISTERED",
        "the range overlaps one that is registered; make regions whole pages",
    ),
    (
        800,
        "NOT_PERMITTED",
        "the driver does not let this user or container do that",
    ),
    (
        801,
        "NOT_SUPPORTED",
        "this GPU or this release of the driver cannot do that",
    ),
    (802, "SYSTEM_NOT_READY", "start nvidia-fabricmanager"),
    (
        803,
        "SYSTEM_DRIVER_MISMATCH",
        "libcuda and the kernel module are of different releases; reboot, or reinstall the driver",
    ),
    (999, "UNKNOWN", "see dmesg; often nvidia_uvm is not loaded"),
];

impl Status {
    pub(super) const NO_DEVICE: Self = Self(100);
    pub(super) const NOT_SUPPORTED: Self = Self(801);

    #[inline(always)]
    pub(super) fn check(code: c_int) -> Result<(), Self> {
        if code == 0 { Ok(()) } else { Err(Self(code)) }
    }

    /// The status that `cause` wraps, if it wraps one.
    pub fn inside(cause: &io::Error) -> Option<Self> {
        cause.get_ref()?.downcast_ref().copied()
    }

    fn known(self) -> Option<&'static (c_int, &'static str, &'static str)> {
        KNOWN.iter().find(|(code, ..)| *code == self.0)
    }

    pub fn diagnosis(self) -> &'static str {
        self.known()
            .map_or("see dmesg and nvidia-smi", |(.., diagnosis)| diagnosis)
    }

    pub fn error(self, tried: impl fmt::Display) -> Error {
        Error::new(format!("cannot {tried}: {self}")).hint(self.diagnosis())
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.known() {
            Some((_, name, _)) => write!(f, "CUDA_ERROR_{name}"),
            None => write!(f, "CUDA error {}", self.0),
        }
    }
}

impl std::error::Error for Status {}
