//! Loading the runs that a command is to show side by side.

use crate::analysis::{Hosts, PooledRuns};
use crate::model::{Error, Result};
use crate::store::read::Detail;
use std::path::PathBuf;

/// All that each path holds, even if another path holds it too.
pub fn each(paths: &[PathBuf]) -> Result<Vec<Hosts>> {
    paths.iter().map(|path| Hosts::find(path)).collect()
}

/// BASE and NEW, if they are to be compared host by host.
pub fn cluster(sides: &[Hosts]) -> Result<Option<[&Hosts; 2]>> {
    match (sides.iter().find(|side| side.is_cluster()), sides) {
        (None, _) | (_, [_]) => Ok(None),
        (_, [base, new]) => Ok(Some([base, new])),
        (Some(side), _) => Err(Error::new(format!(
            "{} has several hosts, so it can be compared with only one other side",
            side.path.display()
        ))
        .hint("name two folders at a time, or one host's folder in each")),
    }
}

/// A side for each path, or several where a path holds several hosts, devices or kernels. No two share a name.
pub fn sides(found: &[Hosts], detail: Detail) -> Result<Vec<PooledRuns>> {
    let mut sides = Vec::new();
    for side in found {
        sides.extend(PooledRuns::split(&side.path, side.runs(detail)?));
    }
    let names: Vec<_> = sides.iter().map(|side| side.name.clone()).collect();
    for (side, number) in sides.iter_mut().zip(1..) {
        if names.iter().filter(|&name| *name == side.name).count() > 1 {
            side.name = format!("{} ({number})", side.name);
        }
    }
    Ok(sides)
}
