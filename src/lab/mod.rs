//! A throw-away virtual machine with a Soft-RoCE device, which sees the host's files.

mod archive;
mod image;
mod kernel;
mod modules;
mod plugin;
mod qemu;
mod shares;
mod tools;

pub use kernel::{Finder, Kernel};
pub use qemu::{Boot, EXIT_BROKEN, Machine, parse_parameters};
pub use shares::Job;
pub use tools::{TETHER_COMMAND, check as check_tools, tether};
