//! A trace on disk: the recorder's own file, and the CSV files that it becomes.

pub mod decoder;
pub mod raw;
mod read;
mod write;

use super::Trace;
use crate::model::{Error, Result};
use crate::store::read::trace_folders;
use itertools::Itertools;
use std::path::PathBuf;

/// The traces at or below these paths, such as one for each rank. Never empty.
pub fn load(paths: &[PathBuf]) -> Result<Vec<Trace>> {
    let traces: Vec<_> = trace_folders(paths)?
        .iter()
        .map(|folder| read::trace(folder))
        .try_collect()?;
    if !traces.iter().map(Trace::clock).all_equal() {
        return Err(Error::new(
            "these traces have different clocks, so their times cannot be added up",
        )
        .hint("name the folder of one job"));
    }
    Ok(traces)
}
