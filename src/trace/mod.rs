//! The tracer: what a user's own program registers. It is built on the benchmark's layers, and none
//! of them uses it.
//!
//! A program's calls go from one of two recorders, [`record`] and [`watch`], through
//! [`files`] to [`findings`], which [`screens`] shows.

mod calls;
mod diagnosis;
mod facts;
pub mod files;
pub mod findings;
mod host;
mod inspected;
pub mod record;
pub mod recording;
pub mod screens;
pub mod watch;

use crate::stacks::Frame;
pub use calls::{Action, Call, Change, Earlier, Memory, Origin, Outcome, Trace, TracedProcess};
use inspected::{Inspected, RegionFault};
