//! Tests on real verbs. They take turns in one guest, which is booted once.

mod advice;
#[path = "../common/mod.rs"]
mod common;
mod diagnoses;
mod explain;
mod guest;

mod harm;
mod jobs;
mod layers;
mod limits;
mod memory;
mod pingpong;
mod scale;
mod stuck;
mod sweep;
mod trace;
mod traffic;
mod waits;
mod watch;
