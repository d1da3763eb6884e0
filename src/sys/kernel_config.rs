//! How a kernel was built: its compiler, and the options that change what pinning costs.

use super::{files, host};
use itertools::Itertools;

/// Set by the lab to the [`pinning_options`] of the kernel that it boots.
pub const LAB_VARIABLE: &str = "MRBENCH_LAB_CONFIG";

const PINNING_OPTIONS: [&str; 24] = [
    "CMA",
    "DEBUG_LIST",
    "DEBUG_PAGE_REF",
    "DEBUG_SG",
    "DEBUG_VM",
    "DMA_API_DEBUG",
    "FORTIFY_SOURCE",
    "FUNCTION_TRACER",
    "HARDENED_USERCOPY",
    "HUGETLB_PAGE_OPTIMIZE_VMEMMAP",
    "INFINIBAND_ON_DEMAND_PAGING",
    "INIT_ON_ALLOC_DEFAULT_ON",
    "INIT_ON_FREE_DEFAULT_ON",
    "INIT_STACK_ALL_ZERO",
    "KASAN",
    "LIST_HARDENED",
    "LOCKDEP",
    "MEMCG",
    "MEM_ALLOC_PROFILING",
    "PAGE_OWNER",
    "PREEMPTION",
    "PREEMPT_RT",
    "SECRETMEM",
    "TRANSPARENT_HUGEPAGE",
];

/// An option's value in the text of a configuration, if it is set.
pub fn setting<'a>(config: &'a str, option: &str) -> Option<&'a str> {
    let prefix = format!("CONFIG_{option}=");
    config.lines().find_map(|line| line.strip_prefix(&prefix))
}

/// Those that are set, with spaces between them.
pub fn pinning_options(config: &str) -> String {
    let all = PINNING_OPTIONS.iter();
    all.filter(|option| setting(config, option).is_some())
        .join(" ")
}

/// The running kernel's configuration, if its package has installed it.
pub fn running() -> Option<String> {
    let release = host::kernel();
    files::text(format!("/usr/lib/modules/{release}/config"))
        .or_else(|| files::text(format!("/boot/config-{release}")))
}

pub fn running_pinning_options() -> Option<String> {
    let given = std::env::var(LAB_VARIABLE).ok();
    given.or_else(|| Some(pinning_options(&running()?)))
}

pub fn compiler() -> Option<String> {
    compiler_in(&files::text("/proc/version")?).map(String::from)
}

/// `version` is "Linux version RELEASE (USER@HOST) (COMPILER, LINKER) #BUILD". Older kernels name no linker.
fn compiler_in(version: &str) -> Option<&str> {
    let (tools, _) = version.split_once(") (")?.1.split_once(") #")?;
    tools.split(", ").next()
}

#[test]
fn the_compiler_is_found_with_or_without_a_linker() {
    for (tools, compiler) in [
        (
            "gcc-12 (Debian 12.2.0-14) 12.2.0, GNU ld (GNU Binutils for Debian) 2.40",
            "gcc-12 (Debian 12.2.0-14) 12.2.0",
        ),
        (
            "gcc version 8.5.0 (Red Hat 8.5.0-22) (GCC)",
            "gcc version 8.5.0 (Red Hat 8.5.0-22) (GCC)",
        ),
    ] {
        let version = format!("Linux version 6.1.0 (root@builder) ({tools}) #1 SMP (2026-01-31)");
        assert_eq!(compiler_in(&version), Some(compiler));
    }
    assert_eq!(compiler_in("Linux version 4.4.0"), None);
}
