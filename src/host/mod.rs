//! What the machine is like, and what it allows. Everything here only reads the host's settings.

pub mod checkup;
pub mod cpus;
pub mod diagnose;
pub mod environment;
pub mod files;
pub mod limits;
