//! Tests that need no guest. They measure through io_uring, and run in parallel.

#[path = "../common/mod.rs"]
mod common;

mod ab;
mod advice;
mod baseline;
mod cluster;
mod compare;
mod criterion;
mod defaults;
mod docs;
mod explain;
mod gate;
mod hidden_failures;
mod history;
mod interruptions;
mod losses;
mod memory;
mod offsets;
mod papers;
mod pictures;
mod ranks;
mod rates;
mod reading;
mod released;
mod repeatable;
mod rule;
mod scale;
mod snapshots;
mod startup;
mod sweep;
mod team;
mod terminal;
mod trace;
mod waits;
mod wrong_passes;
