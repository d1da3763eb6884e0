//! What can be measured on this host, what is in the way, and the fix.

mod calls;
mod checkup;
mod gpu;
mod holders;
mod limits;
mod self_test;
mod text;
mod trial;

pub use checkup::Checkup;
pub use self_test::SelfTest;
pub use text::document;
