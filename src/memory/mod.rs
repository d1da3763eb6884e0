//! Buffers whose kind of memory is chosen, and then proven.
#![allow(unsafe_code)]

mod arena;
pub mod bytes;
mod choice;
pub mod cuda;
mod extent;
pub mod frames;
mod headroom;
mod kinds;
pub mod layout;
mod mapping;
mod page_sizes;
pub mod pattern;
pub mod placement;
mod pooled;
mod residency;
mod source;

pub use choice::{Memory, Options};
pub use extent::Extent;
pub use headroom::Headroom;
pub use kinds::{ALL, PLACE_OPTIONS, default_huge, source_of};
pub use mapping::Mapping;
pub use page_sizes::PageSizes;
pub use source::{Exporter, Reach, Source};
