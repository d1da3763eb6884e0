//! What a stored nanosecond is, and how to show it.

use super::units::{self, GIB};
use serde::Serialize;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Clock {
    Native,
    Emulated,
    /// One nanosecond is one instruction.
    Counted,
    /// Another tool's file that does not name its clock.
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

    pub fn named(name: &str) -> Option<Self> {
        [Self::Native, Self::Emulated, Self::Counted, Self::Unknown]
            .into_iter()
            .find(|clock| name.eq_ignore_ascii_case(clock.name()))
    }

    /// False for instruction counts, which have no noise and cannot be turned into seconds.
    pub fn is_time(self) -> bool {
        self != Self::Counted
    }

    /// A stored `ns` value in the unit that it really has.
    pub fn show(self, ns: f64) -> String {
        if self.is_time() {
            units::duration(ns)
        } else {
            format!("{} instr", units::count(ns))
        }
    }

    /// Like [`Self::show`], but shorter, for a table whose caption names the quantity.
    pub fn figure(self, ns: f64) -> String {
        if self.is_time() {
            units::duration(ns)
        } else {
            units::count(ns)
        }
    }

    /// The unit of one stored nanosecond.
    pub fn unit(self) -> &'static str {
        if self.is_time() { "ns" } else { "instr" }
    }

    pub fn quantity(self) -> &'static str {
        if self.is_time() {
            "time"
        } else {
            "instructions"
        }
    }

    /// A stored `gib_per_s` in the unit that [`Self::rate_unit`] names.
    pub fn rate(self, gib_per_s: f64) -> f64 {
        if self.is_time() {
            gib_per_s
        } else {
            gib_per_s * (GIB as f64 * 1e-9)
        }
    }

    pub fn rate_unit(self) -> &'static str {
        if self.is_time() {
            "GiB/s"
        } else {
            "bytes per instruction"
        }
    }

    /// Why figures on this clock are not hardware's, if they are not.
    pub fn caveat(self) -> Option<&'static str> {
        match self {
            Self::Native | Self::Unknown => None,
            Self::Emulated => Some("times in a virtual machine"),
            Self::Counted => Some("instruction counts in an emulator"),
        }
    }
}
