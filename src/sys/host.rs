//! Which machine this is, and which clock it has.

use super::files;
use crate::model::Clock;
use std::sync::LazyLock;

/// Set by the lab: a counted guest's own calendar runs ahead whenever the guest is idle.
pub const TIME_VARIABLE: &str = "MRBENCH_LAB_TIME";
/// How the lab tells the guest its clock. Unlike a variable, this survives `sudo` and `env -i`.
pub const CLOCK_PARAMETER: &str = "mrbench.clock=";

pub fn clock() -> Clock {
    static CLOCK: LazyLock<Clock> = LazyLock::new(|| {
        let parameters = procfs::cmdline().unwrap_or_default();
        match parameters
            .iter()
            .find_map(|word| word.trim().strip_prefix(CLOCK_PARAMETER))
        {
            Some(name) => Clock::named(name)
                .filter(|clock| !clock.is_time())
                .unwrap_or(Clock::Emulated),
            None if cpu_model().is_some_and(|model| model.starts_with("QEMU TCG")) => {
                Clock::Emulated
            }
            None => Clock::Native,
        }
    });
    *CLOCK
}

pub fn kernel() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

/// The numbers in a kernel's release, by which releases can be ordered.
pub fn version(release: &str) -> Vec<u64> {
    release
        .split(|c: char| !c.is_ascii_digit())
        .filter_map(|part| part.parse().ok())
        .collect()
}

pub fn name() -> String {
    rustix::system::uname()
        .nodename()
        .to_string_lossy()
        .into_owned()
}

pub fn now() -> jiff::Timestamp {
    let given = std::env::var(TIME_VARIABLE)
        .ok()
        .and_then(|time| time.parse().ok());
    given.unwrap_or_else(jiff::Timestamp::now)
}

pub fn cpu_model() -> Option<String> {
    let info: procfs::CpuInfo = files::parsed("/proc/cpuinfo")?;
    ["model name", "CPU part", "cpu"]
        .iter()
        .find_map(|key| Some(info.get_field(0, key)?.into()))
}

/// Whether the kernel is this release or a later one.
pub fn is_at_least(major: u8, minor: u8) -> bool {
    procfs::KernelVersion::current().is_ok_and(|own| (own.major, own.minor) >= (major, minor))
}
