//! From a raw call stack to a tidy one, and to the stage of a registration that it belongs to.
//!
//! Only the functions that begin a stage are named here. The innermost of those decides, so a
//! helper such as memset is charged to whoever called it.

use crate::model::{StackCost, stage};
use itertools::Itertools;

/// Frames that are not functions. The plugin also uses them.
pub const USER_SPACE_FRAME: &str = "[user space]";
pub const OTHER_TASKS_FRAME: &str = "[other tasks]";
pub const OFF_CPU_FRAME: &str = "[off the CPU]";

/// A stage, and the names of the functions that begin it. A `*` at either end of a name matches anything, and leading
/// underscores are ignored. The first rule that matches is used.
type Rule = (&'static str, &'static [&'static str]);

/// These stages include everything that they call. An interrupt inside one of them is still counted as an interrupt.
const ENCLOSING: &[Rule] = &[
    (stage::OTHER_TASKS, &[OTHER_TASKS_FRAME]),
    (stage::OFF_CPU, &[OFF_CPU_FRAME]),
    (
        stage::INTERRUPTS,
        &[
            "asm_sysvec_*",
            "asm_common_interrupt",
            "*_entries_start",
            "handle_softirqs",
            "do_softirq",
            "el1h_64_irq",
            "el0t_64_irq",
        ],
    ),
    (
        stage::PAGE_FAULTS,
        &["handle_mm_fault", "asm_exc_page_fault", "do_mem_abort"],
    ),
    (stage::MADVISE, &["*_sys_madvise", "do_madvise"]),
    // A GPU's driver does this work, in its own functions.
    (
        stage::DMA_MAPPING,
        &["nvidia_p2p_dma_*", "nv_dma_buf_map", "nv_dma_buf_unmap"],
    ),
    (stage::PINNING, &["nvidia_p2p_get_pages*"]),
    (stage::UNPINNING, &["nvidia_p2p_put_pages*"]),
];

const NESTING: &[Rule] = &[
    (
        stage::UNPINNING,
        &[
            "ib_umem_release",
            "unpin_user_*",
            "io_release_ubuf",
            "io_buffer_unmap",
            "os_unlock_user_pages",
        ],
    ),
    (
        stage::PINNING,
        &[
            "ib_umem_get",
            "ib_umem_get_va",
            "pin_user_pages*",
            "get_user_pages*",
            "internal_get_user_pages_fast",
            "gup_fast*",
            "io_pin_pages",
            "os_lock_user_pages",
        ],
    ),
    (
        stage::DMA_MAPPING,
        &[
            "ib_dma_*",
            "dma_map_*",
            "dma_unmap_*",
            "dma_buf_map_*",
            "dma_buf_unmap_*",
            "dma_direct_*",
            "dma_iova_*",
            "hmm_dma_*",
            "iommu_dma_*",
        ],
    ),
    (
        stage::ON_DEMAND,
        &["ib_umem_odp_*", "ib_init_umem_odp", "hmm_range_fault"],
    ),
    (stage::SCATTER_LIST, &["sg_alloc_*", "sg_free_*"]),
    (
        stage::SYSTEM_CALL,
        &[
            "entry_SYSCALL_64",
            "el0t_64_sync",
            "*_sys_ioctl",
            "*_sys_write",
            "*_sys_close",
            "*_sys_io_uring_register",
            "x64_sys_call",
            "ib_uverbs_*",
        ],
    ),
    (stage::OTHER, &["x64_sys_*", "arm64_sys_*"]),
    (
        stage::DRIVER,
        &[
            "*_reg_user_mr",
            "*_reg_user_mr_dmabuf",
            "*_dereg_mr",
            "*_advise_mr",
            "rxe_*",
            "siw_*",
            "mlx4_*",
            "mlx5_*",
            "mlx5r_*",
            "efa_*",
            "bnxt_*",
            "irdma_*",
            "io_sqe_buffer*",
            "io_register_rsrc*",
            "io_rsrc_*",
            "io_free_rsrc_node",
            "nvidia_*",
            "uvm_*",
        ],
    ),
];

fn fits(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix('*'), pattern.strip_suffix('*')) {
        (Some(end), _) => name.ends_with(end),
        (_, Some(start)) => name.trim_start_matches('_').starts_with(start),
        _ => name.trim_start_matches('_') == pattern,
    }
}

fn begins((_, patterns): &Rule, name: &str) -> bool {
    patterns.iter().any(|pattern| fits(pattern, name))
}

fn stage_of(frames: &[&str]) -> &'static str {
    let mut enclosing = ENCLOSING.iter();
    let enclosing = enclosing.find(|rule| frames.iter().any(|name| begins(rule, name)));
    let innermost = || {
        frames
            .iter()
            .rev()
            .find_map(|name| NESTING.iter().find(|rule| begins(rule, name)))
    };
    match enclosing.or_else(innermost) {
        Some((stage, _)) => stage,
        None if frames == [USER_SPACE_FRAME] => stage::USER_SPACE,
        None => stage::OTHER,
    }
}

/// The name without a suffix from the compiler, such as `.isra.0` or `.cold`. All labels inside the system call's entry get
/// one name.
fn plain_name(name: &str) -> &str {
    if name.starts_with("entry_SYSCALL_64") {
        return "entry_SYSCALL_64";
    }
    name.split_once('.').map_or(name, |(plain, _)| plain)
}

/// Whether the function only passes a call on. It is then shown for its own instructions, and not as a caller.
fn is_trampoline(name: &str) -> bool {
    name.starts_with("__x86_indirect_") || name.starts_with("__SCT__")
}

/// `frames` are outermost first.
pub fn cost<'a>(frames: impl IntoIterator<Item = &'a str>, ns: f64) -> StackCost {
    let mut frames = frames.into_iter().map(plain_name).collect_vec();
    let innermost = frames.pop();
    frames.retain(|name| !is_trampoline(name));
    if innermost == Some(OFF_CPU_FRAME) {
        // Every sleep ends in the scheduler.
        let scheduler = frames.iter().position(|name| fits("schedule", name));
        frames.truncate(scheduler.unwrap_or(frames.len()));
    }
    frames.extend(innermost);
    frames.dedup();
    StackCost {
        stage: stage_of(&frames).into(),
        stack: frames.join(";"),
        ns,
    }
}

#[test]
fn a_helper_is_charged_to_its_caller_and_an_interrupt_to_nobody() {
    let stage = |calls: &str| {
        let stack =
            format!("{USER_SPACE_FRAME};entry_SYSCALL_64_after_hwframe;do_syscall_64;{calls}");
        cost(stack.split(';'), 1.0).stage
    };
    for (calls, expected) in [
        ("__x64_sys_ioctl;ib_uverbs_ioctl;memset", "system call"),
        (
            "ib_uverbs_reg_mr;mlx5_ib_reg_user_mr;reg_create;memset",
            "driver",
        ),
        (
            "new_reg_user_mr;ib_umem_get;pin_user_pages_fast;memset",
            "pinning",
        ),
        (
            "ib_umem_get;sg_alloc_append_table_from_pages;memset",
            "scatter list",
        ),
        ("ib_umem_get;dma_map_sgtable;iommu_map_sg", "DMA mapping"),
        (
            "ib_umem_get;__get_user_pages;handle_mm_fault;rxe_free",
            "page faults",
        ),
        (
            "ib_umem_get;handle_mm_fault;asm_sysvec_apic_timer_interrupt;memset",
            "interrupts",
        ),
        ("efa_dereg_mr;__ib_umem_release.isra.0;sg_next", "unpinning"),
        ("__ib_umem_release;dma_direct_unmap_sg", "DMA mapping"),
        (
            "mlx5_ib_reg_user_mr;nvidia_p2p_get_pages;nvidia_dev_get",
            "pinning",
        ),
        (
            "mlx5_ib_dereg_mr;nvidia_p2p_put_pages_persistent;nvidia_dev_put",
            "unpinning",
        ),
        ("__x64_sys_madvise;split_vma", "madvise"),
        ("__x64_sys_brk;memset", "other"),
    ] {
        assert_eq!(stage(calls), expected, "{calls}");
    }
    let tidy = cost(
        "a;a.part.0;__x86_indirect_thunk_rax;b.cold;__SCT__c".split(';'),
        1.0,
    );
    assert_eq!(tidy.stack, "a;b;__SCT__c");
}
