//! Buffers whose page backing is chosen, and then proven.
#![allow(unsafe_code)]

mod backing;
mod cache;
mod layout;
mod mapping;
mod numa;
mod pattern;
mod proof;

pub use backing::{Backing, Pool, THP_SETTINGS};
pub use layout::fix_layout;
pub use mapping::{Extent, Mapping};
pub use numa::{bind_to_node, bound_node};

pub fn page_size() -> u64 {
    rustix::param::page_size() as u64
}
