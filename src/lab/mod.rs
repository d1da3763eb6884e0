//! A throw-away virtual machine with a Soft-RoCE device, which sees the host's files.

mod apt;
mod dnf;
mod finder;
mod image;
mod kernel;
mod modules;
mod packages;
mod plugin;
mod qemu;
mod shares;
mod tools;

pub use finder::Finder;
pub use kernel::Kernel;
pub use qemu::{Boot, EXIT_BROKEN, Machine, parse_parameters};
pub use shares::Job;
pub use tools::{TETHER_COMMAND, check as check_tools, tether, without_the_lab};
