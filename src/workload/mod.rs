//! What is measured: from a request to a plan of cases, and from a case to its times.
//!
//! `kinds/` has a file for each workload. The rest is what they share.

mod bench;
mod buffer;
mod bystander;
mod case;
pub mod control;
pub mod counted;
mod declaration;
pub mod kinds;
mod link;
pub mod modes;
mod plan;
mod remapping;
mod repetitions;
mod request;
mod retakes;
mod shares;
mod team;
pub mod timed;
mod transfer;

pub use bench::{Bench, Parent, Settings};
pub use bystander::BYSTANDER;
pub use case::Case;
pub use declaration::{Axis, Declaration, Ends, Faults, Figure, Finding, Role, Shortcut};
pub use kinds::{declared, gib_per_s, is_judged, is_judged_on};
pub use plan::{Overtime, Plan, Storage};
pub use repetitions::{Batch, Remaining, Repetitions};
pub use request::{Command, Request};
