//! This machine and this process: /proc, /sys, limits, signals, the terminal and the clock.
//! Nothing here changes the host's settings.

pub mod cgroup;
pub mod console;
pub mod cpus;
pub mod files;
pub mod host;
pub mod kernel_config;
pub mod launcher;
pub mod limits;
pub mod mounts;
pub mod nodes;
pub mod pages;
pub mod pci;
pub mod process;
pub mod ranges;
pub mod regions;
pub mod run_queue;
pub mod scratch;
pub mod signals;
pub mod sleeps;
pub mod stopwatch;
