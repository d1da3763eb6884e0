//! Where this thread runs and takes its memory from, and where pages really are.

use super::extent::Extent;
use crate::model::{Context, Error, Result};
use crate::sys::nodes;
use crate::sys::pages::page_size;
use crate::sys::ranges::Set;
use libc::{c_int, c_long, c_ulong};
use std::io;
use std::ptr::null;

const BITS: usize = c_ulong::BITS as usize;
/// No kernel can be built for more.
const MOST_NODES: usize = 1024;

fn mask(members: &Set) -> Vec<c_ulong> {
    let mut words = vec![0; members.last().map_or(0, |last| last / BITS) + 1];
    for member in members {
        words[member / BITS] |= 1 << (member % BITS);
    }
    words
}

fn status(code: c_long) -> io::Result<()> {
    if code < 0 {
        Err(io::Error::last_os_error())
    } else {
        Ok(())
    }
}

/// Confines the calling thread to `cpus`.
pub fn run_on(cpus: &Set) -> Result<()> {
    let mask = mask(cpus);
    // SAFETY: the kernel reads as many bytes as `mask` has.
    status(unsafe {
        libc::syscall(
            libc::SYS_sched_setaffinity,
            0,
            size_of_val(&*mask),
            mask.as_ptr(),
        )
    })
    .tried("set the CPU affinity")
}

fn set_policy(policy: c_int, node: usize) -> io::Result<()> {
    let mask = mask(&[node].into());
    // SAFETY: the kernel reads one bit fewer than it is told, which is all of `mask`.
    status(unsafe {
        libc::syscall(
            libc::SYS_set_mempolicy,
            policy,
            mask.as_ptr(),
            mask.len() * BITS + 1,
        )
    })
}

/// Takes all further memory of this thread, and of threads that it starts, from `node`.
pub fn bind_to_node(node: usize) -> Result<()> {
    set_policy(libc::MPOL_BIND, node).map_err(|cause| {
        Error::os(format_args!("bind memory to NUMA node {node}"), &cause)
            .hint("a container needs CAP_SYS_NICE for this, and the node must be in its cpuset")
    })
}

/// Like [`bind_to_node`], but falls back to other nodes, and does nothing if a policy was inherited.
pub fn prefer_node(node: usize) {
    if policy().is_some_and(|(policy, _)| policy == libc::MPOL_DEFAULT) {
        // Refused for a node that has no memory or is not allowed. The record shows where pages went.
        let _ = set_policy(libc::MPOL_PREFERRED, node);
    }
}

/// The thread's memory policy and its nodes. `None` if a container forbids the call.
fn policy() -> Option<(c_int, Set)> {
    let (mut policy, mut mask): (c_int, [c_ulong; MOST_NODES / BITS]) = Default::default();
    // SAFETY: both outputs are ours to fill, and `mask` has room for as many bits as are asked for.
    status(unsafe {
        libc::syscall(
            libc::SYS_get_mempolicy,
            &mut policy,
            mask.as_mut_ptr(),
            MOST_NODES,
            0usize,
            0usize,
        )
    })
    .ok()?;
    let nodes = (0..MOST_NODES).filter(|node| mask[node / BITS] >> (node % BITS) & 1 == 1);
    // The upper bits are flags.
    Some((policy & 0xff, nodes.collect()))
}

/// Whether the memory policy spreads a buffer's pages over several nodes, as `numactl --interleave` does.
pub fn interleaves() -> bool {
    const WEIGHTED_INTERLEAVE: c_int = 6;
    policy().is_some_and(|(policy, nodes)| {
        [libc::MPOL_INTERLEAVE, WEIGHTED_INTERLEAVE].contains(&policy) && nodes.len() > 1
    })
}

/// The nodes that the cpuset and the memory policy, our own or inherited, leave to this thread.
pub fn usable_nodes() -> Set {
    let allowed = nodes::allowed();
    match policy() {
        Some((libc::MPOL_BIND, bound)) if !bound.is_disjoint(&allowed) => &bound & &allowed,
        _ => allowed,
    }
}

/// The nodes of up to 64 pages spread over the range. Empty where a container forbids asking. A `pid` of 0 is this process.
pub fn nodes_of(pid: u32, range: Extent) -> Set {
    let step = range.length.div_ceil(64).next_multiple_of(page_size());
    let pages: Vec<_> = range
        .pieces(step)
        .map(|piece| piece.address as usize)
        .collect();
    let mut nodes: Vec<c_int> = vec![-1; pages.len()];
    // SAFETY: with no nodes to move them to, the kernel only writes each page's node or error.
    unsafe {
        libc::syscall(
            libc::SYS_move_pages,
            pid,
            pages.len(),
            pages.as_ptr(),
            null::<c_int>(),
            nodes.as_mut_ptr(),
            0,
        )
    };
    nodes
        .into_iter()
        .filter_map(|node| node.try_into().ok())
        .collect()
}
