//! The record of the machine that goes with every run.

use crate::device::{self, Info};
use crate::model::{Environment, units};
use crate::sys::pages::{self, Pool};
use crate::sys::process::Process;
use crate::sys::{
    cpus, files, host, kernel_config, launcher, limits, nodes, ranges, regions, stopwatch,
};
use crate::workload::{Plan, Settings};
use itertools::Itertools;

/// Set by the lab: the command line that started it, what it appended to the kernel's, this
/// boot's place among those that it compares, and QEMU's version.
pub const LAB_COMMAND_VARIABLE: &str = "MRBENCH_LAB_COMMAND";
pub const LAB_APPEND_VARIABLE: &str = "MRBENCH_LAB_APPEND";
pub const LAB_SIDE_VARIABLE: &str = "MRBENCH_LAB_SIDE";
pub const LAB_QEMU_VARIABLE: &str = "MRBENCH_LAB_QEMU";

pub fn record(plan: &Plan, device: &Info, record: &mut Environment) {
    program(record);
    system(record);
    let settings = plan.settings_for(device);
    processors(record, &settings);
    memory(record, Some(device));
    for mode in plan
        .cases
        .iter()
        .map(|case| &case.mode)
        .unique_by(|mode| &mode.memory)
    {
        if let Ok(memory) = settings.memory(mode) {
            memory.record(memory.options, record);
        }
    }
    sysctls(record);
    record.extend(&device::library_facts());
    hardware(record, device);
    add_other_regions(record);
    clock(record);
    job(record);
    record.set("seed", plan.seed);
    record.set("rounds", plan.rounds);
    settings.record(record);
    record.extend(&plan.facts);
}

/// Records the host alone. A traced program chooses its own devices and settings.
pub fn record_host(record: &mut Environment) {
    program(record);
    system(record);
    record.set_or_empty("cpu", host::cpu_model());
    memory(record, None);
    sysctls(record);
    clock(record);
    job(record);
}

/// Adds the present number of regions on the recorded device, if the kernel lists that device's. No measuring process may hold any.
pub fn add_other_regions(record: &mut Environment) {
    let device = record.get("underlying_device").or(record.get("device"));
    let now = device.and_then(regions::count_on).map(|it| it.to_string());
    let earlier = record.get(Environment::OTHER_REGIONS).map(String::from);
    record.set(
        Environment::OTHER_REGIONS,
        earlier.into_iter().chain(now).join(" "),
    );
}

fn job(record: &mut Environment) {
    let rank = launcher::rank();
    record.set_or_empty("rank", rank);
    record.set_or_empty("job", rank.and(launcher::job()));
    record.set_or_empty("job_ranks", rank.and(launcher::ranks()));
}

/// This process's command line, quoted for a shell.
pub fn command_line() -> String {
    let mut words: Vec<_> = std::env::args_os()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    if let Some(program) = words.first_mut() {
        *program = files::name(program.as_ref());
    }
    shlex::try_join(words.iter().map(String::as_str)).expect("arguments hold no NUL")
}

fn program(record: &mut Environment) {
    record.set("version", env!("CARGO_PKG_VERSION"));
    record.set(
        "build",
        if cfg!(debug_assertions) {
            "debug"
        } else {
            "release"
        },
    );
    record.set("command_line", command_line());
    for (key, variable) in [
        ("lab_command_line", LAB_COMMAND_VARIABLE),
        ("lab_append", LAB_APPEND_VARIABLE),
        ("lab_side", LAB_SIDE_VARIABLE),
        (Environment::QEMU, LAB_QEMU_VARIABLE),
    ] {
        if let Ok(value) = std::env::var(variable) {
            record.set(key, value);
        }
    }
    record.set("time", format!("{:.0}", host::now()));
}

fn system(record: &mut Environment) {
    let uname = rustix::system::uname();
    let command_line = files::text("/proc/cmdline").unwrap_or_default();
    record.set("host", host::name());
    record.set_or_empty("boot_id", files::text("/proc/sys/kernel/random/boot_id"));
    record.set("kernel", host::kernel());
    record.set("kernel_build", uname.version().to_string_lossy());
    record.set_or_empty(Environment::COMPILER, kernel_config::compiler());
    if let Some(options) = kernel_config::running_pinning_options() {
        record.set(Environment::CONFIG, options);
    }
    // What follows `--` is for init, not for the kernel.
    record.set_or_empty("kernel_command_line", command_line.split(" -- ").next());
    record.set("architecture", uname.machine().to_string_lossy());
}

fn processors(record: &mut Environment, settings: &Settings) {
    let chosen = cpus::choose(settings.cpu, settings.node()).unwrap_or_default();
    let cpu = chosen.first().copied().unwrap_or(0);
    record.set_or_empty("cpu", host::cpu_model());
    record.set_or_empty("cpus_online", files::text("/sys/devices/system/cpu/online"));
    record.set_or_empty(
        "cpus_allowed",
        cpus::allowed().as_ref().map(ranges::show).ok(),
    );
    record.set_or_empty("governor", cpus::governor(cpu));
    record.set("idle_states", cpus::idle_states(cpu));
    record.set_or_empty("numa_nodes", files::text("/sys/devices/system/node/online"));
    record.set("numa_nodes_allowed", ranges::show(&nodes::allowed()));
}

fn memory(record: &mut Environment, device: Option<&Info>) {
    record.set("page_size", pages::page_size());
    record.set_or_empty("thp_enabled", pages::thp_setting("enabled"));
    let sizes = pages::thp_sizes().into_iter();
    let mut sizes = sizes.map(|(size, setting)| format!("{}={setting}", units::compact_size(size)));
    record.set(Environment::THP_SIZES, sizes.join(" "));
    record.set_or_empty("thp_defrag", pages::thp_setting("defrag"));
    for pool in Pool::all() {
        record.set(
            &format!("hugetlb_pages_{}", units::compact_size(pool.page_size)),
            pool.total,
        );
    }
    let iommu = if files::entries("/sys/class/iommu").is_empty() {
        "off"
    } else {
        device
            .and_then(|device| device.hardware.iommu_mode.as_deref())
            .unwrap_or("on")
    };
    record.set("iommu", iommu);
    inherited_memlock(record);
    record.set(Environment::IPC_LOCK, Process::own().has_ipc_lock());
    record.set(
        "memlock",
        limits::memlock().map_or("unlimited".into(), |bytes| bytes.to_string()),
    );
}

/// mrbench raises its own soft limit, so `memlock` alone would hide what the user's programs get.
fn inherited_memlock(record: &mut Environment) {
    let limit = limits::inherited_memlock();
    record.set(
        "memlock_inherited",
        limit.map_or("unlimited".into(), |limit| limit.soft.to_string()),
    );
}

/// Records the sysctls that affect allocating, faulting and pinning pages.
fn sysctls(record: &mut Environment) {
    for name in [
        "kernel.numa_balancing",
        "vm.compact_unevictable_allowed",
        "vm.compaction_proactiveness",
        "vm.max_map_count",
        "vm.overcommit_memory",
        "vm.percpu_pagelist_high_fraction",
        "vm.swappiness",
        "vm.zone_reclaim_mode",
    ] {
        let value = files::text(format!("/proc/sys/{}", name.replace('.', "/")));
        record.set_or_empty(&format!("{}{name}", Environment::SYSCTL), value);
    }
}

pub fn hardware(record: &mut Environment, device: &Info) {
    let hardware = device.hardware.clone();
    record.set("device", &device.name);
    record.set("device_kind", device.kind.name);
    record.extend(&hardware.library);
    record.set_or_empty("device_numa_node", hardware.numa_node);
    record.set_or_empty("board", hardware.board);
    record.set("virtual_function", hardware.is_virtual_function);
    record.set_or_empty("driver", hardware.driver);
    record.set_or_empty("driver_version", hardware.driver_version);
    record.set_or_empty("firmware", hardware.firmware);
    record.set_or_empty("pcie_link", hardware.pcie_link);
    record.set_or_empty("pcie_link_max", hardware.pcie_link_max);
    let link = hardware.link.as_ref();
    record.set_or_empty("link_layer", link.and_then(|link| link.layer.as_ref()));
    record.set_or_empty("link_rate", link.and_then(|link| link.rate.as_ref()));
    record.set_or_empty("link_state", link.map(|link| &link.state));
}

fn clock(record: &mut Environment) {
    let source = "/sys/devices/system/clocksource/clocksource0/current_clocksource";
    record.set("clock", host::clock().name());
    record.set_or_empty("clock_source", files::text(source));
    record.set("clock_overhead_ns", stopwatch::overhead_ns());
}
