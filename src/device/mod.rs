//! What registers memory.
//!
//! A [`Backend`] opens a [`Device`], which prepares a [`Region`]. Preparing does all the work that
//! can be done ahead, so that a timed step is little more than the call itself.
#![allow(unsafe_code)]

mod attempt;
mod backend;
mod backends;
mod backing;
mod info;
mod refusal;
mod region;
mod selection;

pub use attempt::{Attempt, Limit};
pub use backend::{Backend, Device, GET_VERBS, Lifecycle};
pub use backends::{ALL, verbs};
pub use backing::Backing;
pub use info::{Access, Class, Dmabuf, Info, Kind, VERBS_CALLS};

pub use region::Region;
pub use selection::{
    check_mode, choose, default_device, has_cache, incarnation, kind_named, kind_of, library_facts,
    open, open_for, working_default,
};
