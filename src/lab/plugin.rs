//! The QEMU plugin that counts instructions by call stack. Its source is `plugin.c`.

use super::tools;
use crate::model::{Context, Error, Result};
use std::path::Path;

/// Two builds of the plugin: for QEMU before 11.1, and for version 7 of the plugin interface.
const LIBRARIES: [&[u8]; 2] = [
    include_bytes!(concat!(env!("OUT_DIR"), "/plugin.so")),
    include_bytes!(concat!(env!("OUT_DIR"), "/plugin-7.so")),
];
/// The plugin's path from the boot's folder, in which QEMU runs.
pub const FILE: &str = "./plugin.so";
/// Where the guest finds what the plugin writes.
pub const CALLS_IN_GUEST: &str = "/run/mrbench/calls";

/// Puts the plugin in a boot's folder, and makes sure that this QEMU takes it.
pub fn install(folder: &Path) -> Result<()> {
    let trial = format!("{FILE},check=on");
    let arguments = ["-machine", "none", "-display", "none", "-plugin", &trial];
    let try_one = |library| {
        std::fs::write(folder.join(FILE), library).tried_on("write in", folder)?;
        tools::output(tools::QEMU, folder, arguments).map(drop)
    };
    try_one(LIBRARIES[0]).or_else(|_| try_one(LIBRARIES[1])).map_err(|cause| {
            let fix = if cause.one_line().contains("API version") {
                "its plugin interface is newer than this mrbench knows; use QEMU 7.2 to 11.1"
            } else {
                "use one built with --enable-plugins, as Debian's are, and a TMPDIR that is not mounted noexec"
            };
            let error = Error::new("this QEMU cannot load the plugin that counts instructions");
            let said = cause
                .lines
                .into_iter()
                .skip(1)
                .map(|line| format!("| {line}"));
            said.fold(error, Error::hint).hint(fix)
        })
}
