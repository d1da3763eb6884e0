//! This process's NUMA memory policy.

use crate::model::{Error, Result};
use std::io;
use std::sync::OnceLock;

static BOUND: OnceLock<u32> = OnceLock::new();

/// Takes all further memory of this thread, and of threads that it starts, from `node`.
pub fn bind_to_node(node: u32) -> Result<()> {
    let bits = libc::c_ulong::BITS;
    let mut mask: Vec<libc::c_ulong> = vec![0; (node / bits + 1) as usize];
    mask[(node / bits) as usize] = 1 << (node % bits);
    let count = mask.len() * bits as usize + 1;
    // SAFETY: the kernel reads `count - 1` bits, which is the length of `mask`.
    if unsafe {
        libc::syscall(
            libc::SYS_set_mempolicy,
            libc::MPOL_BIND,
            mask.as_ptr(),
            count,
        )
    } != 0
    {
        return Err(Error::os(
            format_args!("bind memory to NUMA node {node}"),
            &io::Error::last_os_error(),
        )
        .hint("a container needs CAP_SYS_NICE for this, and the node must be in its cpuset"));
    }
    BOUND.get_or_init(|| node);
    Ok(())
}

pub fn bound_node() -> Option<u32> {
    BOUND.get().copied()
}
