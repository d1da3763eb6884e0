//! Tests of NICs and hosts that neither this machine nor the lab can be. `verbs.c` plays the NICs,
//! `cuda.c` the GPUs, and `overlay.c` the host's /sys and /proc. No figure here means anything.

#[path = "../common/mod.rs"]
mod common;
mod host;

mod devices;
mod gpu;
mod lab;
mod machines;
mod recorder;
mod self_test;
mod systems;
mod trace;
