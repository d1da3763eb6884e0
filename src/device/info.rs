//! What a device is and what it says it can do.

use crate::error::{Error, Result};
use crate::host::files;
use crate::mode::Mode;
use crate::results::DeviceKind;

#[derive(Clone, Debug)]
pub struct Info {
    pub name: String,
    pub kind: DeviceKind,
    pub driver: Option<String>,
    pub firmware: Option<String>,
    pub max_mr_size: Option<u64>,
    pub max_mr: Option<u64>,
    pub(super) odp: Odp,
}

/// The capability words of `ibv_query_device_ex`.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Odp {
    pub general: u64,
    pub rc: u32,
}

impl Odp {
    const SUPPORT: u64 = 1;
    const IMPLICIT: u64 = 2;
    const SEND_AND_RECEIVE: u32 = 1 | 2;
}

impl Info {
    pub fn is_verbs(&self) -> bool {
        self.kind != DeviceKind::IoUring
    }

    pub fn sysfs(&self, file: &str) -> Option<String> {
        files::text(format!("/sys/class/infiniband/{}/{file}", self.name))
    }

    pub(super) fn no_queue_pairs(&self) -> Error {
        Error::unsupported(format!(
            "{} has no queue pairs, so it cannot move data",
            self.name
        ))
        .hint("use a verbs device; without one, put `mrbench lab --` before this command")
    }

    /// Whether regions of this mode can be sent from and received into.
    pub fn check_traffic(&self, mode: Mode) -> Result<()> {
        if !self.is_verbs() {
            return Err(self.no_queue_pairs());
        }
        self.check_mode(mode)?;
        if mode.on_demand() && self.odp.rc & Odp::SEND_AND_RECEIVE != Odp::SEND_AND_RECEIVE {
            return Err(Error::unsupported(format!(
                "{} has no on-demand paging for RC send and receive",
                self.name
            )));
        }
        Ok(())
    }

    /// Judges by the capability bits: the errno for missing ODP differs between kernels.
    pub fn check_mode(&self, mode: Mode) -> Result<()> {
        let name = &self.name;
        if mode.on_demand() && self.odp.general & Odp::SUPPORT == 0 {
            return Err(Error::unsupported(format!("{name} has no on-demand paging"))
                .hint("mlx5 has it, and Soft-RoCE from Linux 6.15, as in: mrbench lab -- mrbench sweep"));
        }
        if mode == Mode::OdpImplicit && self.odp.general & Odp::IMPLICIT == 0 {
            return Err(
                Error::unsupported(format!("{name} has no implicit on-demand paging"))
                    .hint("mlx5 has it; Soft-RoCE does not"),
            );
        }
        Ok(())
    }
}
