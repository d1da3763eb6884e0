//! mrbench measures what RDMA memory registration costs.
//!
//! The interface is the `mrbench` command and the files that it writes. This library exists so
//! that the command and `cargo bench` share one timed loop and one writer: [`main`] is the first,
//! and [`harness`] serves the second.

mod analysis;
mod cli;
mod console;
mod device;
mod error;
pub mod harness;
mod host;
mod lab;
mod memory;
mod mode;
mod render;
mod results;
mod run;
mod signals;
mod units;
mod workload;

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
