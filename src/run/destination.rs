//! Choosing the folder for a new run.

use super::launcher;
use crate::error::{Context, Result};
use crate::host::environment;
use crate::results::Folder;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Set by a lab that boots several kernels: the folder under `--out` for this one.
pub const LAB_SUBFOLDER_VARIABLE: &str = "MRBENCH_LAB_SUBFOLDER";
/// Set by the lab: a file in which to list the runs made, each path ended by NUL.
pub const LAB_RUNS_VARIABLE: &str = "MRBENCH_LAB_RUNS";

#[derive(Default)]
pub struct Destination {
    pub out: Option<PathBuf>,
    pub force: bool,
}

impl Destination {
    /// Claims a folder for each device, or none if one of them is taken.
    pub fn claim(&self, workload: &str, devices: &[&str]) -> Result<Vec<PathBuf>> {
        let paths = match self.parent() {
            None => devices
                .iter()
                .map(|device| dated(workload, device))
                .collect::<Result<_>>()?,
            Some(parent) => {
                let path = |device: &&str| {
                    if devices.len() > 1 {
                        parent.join(component(device))
                    } else {
                        parent.clone()
                    }
                };
                let paths: Vec<_> = devices.iter().map(path).collect();
                if let Some(taken) = paths
                    .iter()
                    .find(|path| !self.force && Folder::holds_run(path))
                {
                    return Err(Folder::occupied(taken));
                }
                for path in &paths {
                    Folder::claim(path, self.force)?
                        .then_some(())
                        .ok_or_else(|| Folder::occupied(path))?;
                }
                paths
            }
        };
        paths.iter().try_for_each(|path| tell_lab(path))?;
        Ok(paths)
    }

    fn parent(&self) -> Option<PathBuf> {
        let rank = launcher::rank();
        let job = || Some(format!("results/job-{}", component(&rank.and(launcher::job())?)).into());
        let mut parent = self.out.clone().or_else(job)?;
        parent.extend(std::env::var(LAB_SUBFOLDER_VARIABLE).map(|name| component(&name)));
        parent.extend(
            rank.map(|rank| format!("{}-rank{rank}", component(&environment::host_name()))),
        );
        Some(parent)
    }
}

/// Claims `results/TIME-WORKLOAD-DEVICE`, with a number after it if that is taken.
fn dated(workload: &str, device: &str) -> Result<PathBuf> {
    let stem = format!(
        "results/{}-{workload}-{}",
        environment::now().strftime("%Y%m%d-%H%M%S"),
        component(device)
    );
    let mut path = PathBuf::from(&stem);
    let mut copy = 1;
    while !Folder::claim(&path, false)? {
        copy += 1;
        path = format!("{stem}-{copy}").into();
    }
    Ok(path)
}

/// `text` as one harmless part of a path.
fn component(text: &str) -> String {
    let safe = text.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"+-._".contains(c),
        "_",
    );
    safe.trim_start_matches(['.', '-']).into()
}

fn tell_lab(run: &Path) -> Result<()> {
    let Some(list) = std::env::var_os(LAB_RUNS_VARIABLE) else {
        return Ok(());
    };
    let entry = [
        std::path::absolute(run)
            .tried_on("locate", run)?
            .as_os_str()
            .as_bytes(),
        b"\0",
    ]
    .concat();
    let file = std::fs::File::options().append(true).open(list);
    file.and_then(|mut file| file.write_all(&entry))
        .tried("tell the lab of this run")
}
