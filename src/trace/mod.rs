//! The tracer: what a user's own program registers. It is built on the benchmark's layers, and none
//! of them uses it.
//!
//! A program's calls go from [`record`] through [`files`] to [`findings`], which [`screens`] shows.

mod calls;
mod diagnosis;
pub mod files;
pub mod findings;
pub mod record;
pub mod screens;

pub use calls::{
    Action, Call, Change, Frame, Memory, Origin, Outcome, RegionFault, Trace, TracedProcess,
};
