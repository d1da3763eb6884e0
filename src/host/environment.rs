//! The record of the machine that goes with every run.

use super::{cpus, diagnose, files, limits};
use crate::device::{self, Info};
use crate::memory::{self, Pool};
use crate::results::{Clock, Environment};
use crate::units;

/// Set by the lab: a counted guest's own calendar runs ahead whenever the guest is idle.
pub const TIME_VARIABLE: &str = "MRBENCH_LAB_TIME";
/// How the lab tells the guest its clock. Unlike a variable, this survives `sudo` and `env -i`.
pub const CLOCK_PARAMETER: &str = "mrbench.clock=";

pub fn clock() -> Clock {
    let line = files::text("/proc/cmdline").unwrap_or_default();
    match line
        .split(' ')
        .find_map(|word| word.strip_prefix(CLOCK_PARAMETER))
    {
        Some("counted") => Clock::Counted,
        Some(_) => Clock::Emulated,
        None if cpu_model().is_some_and(|model| model.starts_with("QEMU TCG")) => Clock::Emulated,
        None => Clock::Native,
    }
}

pub fn kernel() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

pub fn host_name() -> String {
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

fn cpu_model() -> Option<String> {
    let info = files::text("/proc/cpuinfo")?;
    ["model name", "CPU part", "cpu"]
        .iter()
        .find_map(|key| Some(files::field_in(&info, key)?.into()))
}

fn command_line() -> String {
    let mut words: Vec<_> = std::env::args_os()
        .map(|w| w.to_string_lossy().into_owned())
        .collect();
    if let Some(program) = words.first_mut() {
        *program = files::name(program.as_ref());
    }
    shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
}

/// The version in the loaded library's file name, such as `1.14.44.0` for rdma-core 44.
pub fn libibverbs_version() -> Option<String> {
    let maps = files::text("/proc/self/maps")?;
    maps.lines()
        .find_map(|line| Some(line.rsplit_once("/libibverbs.so.")?.1.to_owned()))
}

fn iommu(device: &Info) -> Option<String> {
    if files::entries("/sys/class/iommu").is_empty() {
        return Some("off".into());
    }
    device
        .sysfs("device/iommu_group/type")
        .or(Some("on".into()))
}

pub fn record(device: &Info, cpu: Option<usize>) -> Environment {
    let mut record = Environment::default();
    let mut put = |key: &str, value: Option<String>| record.set(key, value.unwrap_or_default());
    let thp = |name: &str| files::choice(format!("{}/{name}", memory::THP_SETTINGS));
    let uname = rustix::system::uname();
    let governor = format!(
        "/sys/devices/system/cpu/cpu{}/cpufreq/scaling_governor",
        cpu.unwrap_or(0)
    );
    let clocksource = "/sys/devices/system/clocksource/clocksource0/current_clocksource";

    put("version", Some(env!("CARGO_PKG_VERSION").into()));
    put(
        "build",
        Some(
            if cfg!(debug_assertions) {
                "debug"
            } else {
                "release"
            }
            .into(),
        ),
    );
    put("command_line", Some(command_line()));
    put("time", Some(format!("{:.0}", now())));
    put("host", Some(host_name()));
    put("boot_id", files::text("/proc/sys/kernel/random/boot_id"));
    put("kernel", Some(kernel()));
    put(
        "kernel_build",
        Some(uname.version().to_string_lossy().into()),
    );
    // What follows `--` is for init, not for the kernel.
    let parameters =
        files::text("/proc/cmdline").and_then(|line| Some(line.split(" -- ").next()?.into()));
    put("kernel_command_line", parameters);
    put(
        "architecture",
        Some(uname.machine().to_string_lossy().into()),
    );
    put("cpu", cpu_model());
    put("cpus_online", files::text("/sys/devices/system/cpu/online"));
    put("cpus_allowed", cpus::allowed_list());
    put("governor", files::text(governor));
    put("numa_nodes", files::text("/sys/devices/system/node/online"));
    put(
        "numa_nodes_allowed",
        files::field("/proc/self/status", "Mems_allowed_list"),
    );
    put("page_size", Some(memory::page_size().to_string()));
    put("thp_enabled", thp("enabled"));
    put("thp_defrag", thp("defrag"));
    for pool in Pool::all() {
        let size = units::size(pool.page).replace(' ', "");
        put(
            &format!("hugetlb_pages_{size}"),
            Some(pool.total.to_string()),
        );
    }
    put("iommu", iommu(device));
    put(
        "memlock",
        Some(limits::memlock().map_or("unlimited".into(), |bytes| bytes.to_string())),
    );
    put("fork_safety", Some(device::fork_safety().into()));
    for name in diagnose::FORK_VARIABLES {
        // libibverbs looks only at whether these are set, so an empty one must show.
        put(
            name,
            std::env::var_os(name).map(|value| format!("set to '{}'", value.display())),
        );
    }
    put("libibverbs", libibverbs_version());
    put("device", Some(device.name.clone()));
    put("device_kind", Some(device.kind.name().into()));
    put("device_numa_node", device.sysfs("device/numa_node"));
    put("board", device.sysfs("board_id"));
    put("driver", device.driver.clone());
    put(
        "driver_version",
        device.sysfs("device/driver/module/version"),
    );
    put("firmware", device.firmware.clone());
    put("clock", Some(clock().name().into()));
    put("clock_source", files::text(clocksource));
    put(
        "clock_overhead_ns",
        Some(crate::workload::timed::clock_overhead().to_string()),
    );
    record
}
