//! The QEMU plugin that counts instructions by call stack. Its source is `plugin.c`.

use super::tools;
use crate::model::{Context, Error, Result};
use std::path::Path;

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/plugin.so"));
/// As QEMU, which runs in the boot's folder, finds it.
pub const FILE: &str = "./plugin.so";
/// Where the guest finds what the plugin writes.
pub const CALLS_IN_GUEST: &str = "/run/mrbench/calls";

/// Puts the plugin in a boot's folder, and makes sure that this QEMU takes it.
pub fn install(folder: &Path) -> Result<()> {
    std::fs::write(folder.join(FILE), LIBRARY).tried_on("write in", folder)?;
    let trial = format!("{FILE},check=on");
    let arguments = ["-machine", "none", "-display", "none", "-plugin", &trial];
    tools::output(tools::QEMU, folder, arguments)
        .map(drop)
        .map_err(|cause| {
            let error = Error::new("this QEMU cannot load the plugin that counts instructions");
            let said = cause
                .lines
                .into_iter()
                .skip(1)
                .map(|line| format!("| {line}"));
            said.fold(error, Error::hint).hint(
                "use one built with --enable-plugins, as Debian 12's and 13's are, \
             and a TMPDIR that is not mounted noexec",
            )
        })
}
