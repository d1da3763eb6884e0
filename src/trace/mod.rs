//! The tracer: what a user's own program registers. It is built on the benchmark's layers, and none
//! of them uses it.
//!
//! A program's calls go from one of two recorders, [`record`] and [`watch`], through
//! [`files`] to [`findings`], which [`screens`] shows.

mod calls;
mod diagnosis;
pub mod files;
pub mod findings;
mod host;
pub mod record;
pub mod recording;
pub mod screens;
pub mod watch;

pub use calls::{
    Action, Call, Change, Earlier, Frame, Memory, Origin, Outcome, RegionFault, Trace,
    TracedProcess,
};
