//! Tests that need a boot of their own: of the lab itself, of other kernels, of the counted clock.
//! Each guest has one CPU, so they can run in parallel.

#[path = "../common/mod.rs"]
mod common;

mod counted;
mod explain;
mod kernels;
mod layout;
mod machine;
mod numa;
mod waits;
mod zones;
