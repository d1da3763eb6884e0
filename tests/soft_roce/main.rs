//! Tests on real verbs. They take turns in one guest, which is booted once.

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
mod sweep;
mod trace;
mod traffic;
mod watch;
