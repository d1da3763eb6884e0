//! mrbench measures what RDMA memory registration costs.
//!
//! The interface is the `mrbench` command and the files that it writes. This library exists so that the command and `cargo
//! bench` share one sweep. [`main`] is the command, and [`harness`] serves `cargo bench`.
//!
//! The modules are layers, which docs/development.md describes.

mod analysis;
mod cli;
mod device;
mod doctor;
pub mod harness;
mod lab;
mod memory;
mod model;
mod probe;
mod recheck;
mod render;
mod run;
mod stacks;
mod store;
mod sys;
mod trace;
mod workload;

#[cfg(test)]
mod architecture;

pub use cli::main;

/// Property tests are quick, and the same on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases: 128,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
