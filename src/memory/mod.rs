//! Buffers whose kind of memory is chosen, and then proven.
#![allow(unsafe_code)]

pub mod bytes;
mod extent;
mod headroom;
mod kinds;
mod mapping;
pub mod pattern;
pub mod placement;
mod pooled;
mod source;

pub use extent::Extent;
pub use headroom::{Headroom, has_room};
pub use kinds::{ALL, default_huge, source_of};
pub use mapping::Mapping;
pub use source::Source;
