//! What a number is a measurement of: which clock, and which kind of device.

use crate::units;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Clock {
    Native,
    Emulated,
    /// One nanosecond is one instruction.
    Counted,
    /// Another tool's file that does not say.
    #[default]
    Unknown,
}

impl Clock {
    pub fn name(self) -> &'static str {
        match self {
            Self::Native => "native",
            Self::Emulated => "emulated",
            Self::Counted => "counted",
            Self::Unknown => "unknown",
        }
    }

    pub(super) fn named(name: &str) -> Option<Self> {
        [Self::Native, Self::Emulated, Self::Counted, Self::Unknown]
            .into_iter()
            .find(|clock| name.eq_ignore_ascii_case(clock.name()))
    }

    /// A stored `ns` value in the unit that it really has.
    pub fn show(self, ns: f64) -> String {
        match self {
            Self::Counted => format!("{} instr", units::count(ns)),
            _ => units::duration(ns),
        }
    }

    /// The unit of [`super::Row::rate`].
    pub fn rate_unit(self) -> &'static str {
        if self == Self::Counted {
            "bytes per instruction"
        } else {
            "GiB/s"
        }
    }

    pub fn quantity(self) -> &'static str {
        if self == Self::Counted {
            "instructions"
        } else {
            "time"
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Nic,
    /// Soft-RoCE or soft-iWARP.
    Software,
    IoUring,
}

impl DeviceKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nic => "nic",
            Self::Software => "software",
            Self::IoUring => "io_uring",
        }
    }

    /// The kind recorded, or for a bare summary the kind that the device's name suggests.
    pub(super) fn of(recorded: Option<&str>, device: &str) -> Self {
        let known = [Self::Nic, Self::Software, Self::IoUring];
        known
            .into_iter()
            .find(|kind| recorded == Some(kind.name()))
            .unwrap_or(match device {
                "io_uring" => Self::IoUring,
                _ if device.starts_with("rxe") || device.starts_with("siw") => Self::Software,
                _ => Self::Nic,
            })
    }
}

pub(super) fn describe(device: &str, kernel: &str, clock: Clock) -> String {
    let device = if device.is_empty() {
        "unknown device"
    } else {
        device
    };
    let kernel = if kernel.is_empty() { "unknown" } else { kernel };
    format!("{device}, kernel {kernel}, {} clock", clock.name())
}

pub(super) fn caveat(kind: DeviceKind, clock: Clock) -> Option<String> {
    let device = match kind {
        DeviceKind::Nic => None,
        DeviceKind::Software => Some("a software RDMA device"),
        DeviceKind::IoUring => Some("io_uring's page pinning"),
    };
    let clock = match clock {
        Clock::Native | Clock::Unknown => None,
        Clock::Emulated => Some("times in a virtual machine"),
        Clock::Counted => Some("instruction counts in an emulator"),
    };
    let parts: Vec<_> = device.into_iter().chain(clock).collect();
    (!parts.is_empty()).then(|| format!("Not a NIC's figures: {}.", parts.join(", ")))
}
