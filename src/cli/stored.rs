//! Loading the runs that a command is to show side by side.

use crate::analysis::PooledRuns;
use crate::model::Result;
use crate::store::read::{self, Detail};
use std::path::PathBuf;

/// A side for each path, or several where a path holds several devices or kernels. No two share a name.
pub fn sides(paths: &[PathBuf], detail: Detail) -> Result<Vec<PooledRuns>> {
    let mut sides = Vec::new();
    for path in paths {
        sides.extend(PooledRuns::split(path, read::load(path, detail)?));
    }
    let names: Vec<_> = sides.iter().map(|side| side.name.clone()).collect();
    for (side, number) in sides.iter_mut().zip(1..) {
        if names.iter().filter(|&name| *name == side.name).count() > 1 {
            side.name = format!("{} ({number})", side.name);
        }
    }
    Ok(sides)
}
