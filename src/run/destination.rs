//! Choosing the folder for a new run.

use crate::model::{Context, Result};
use crate::store::Folder;
use crate::sys::{host, launcher};
use crate::workload::Plan;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Set by a lab that boots several kernels: the folder under `--out` for this one.
pub const LAB_SUBFOLDER_VARIABLE: &str = "MRBENCH_LAB_SUBFOLDER";
/// Set by the lab: a file in which to list the runs made, each path ended by NUL.
pub const LAB_RUNS_VARIABLE: &str = "MRBENCH_LAB_RUNS";

/// Claims a folder for each device, or none if one of them is taken.
pub fn claim(plan: &Plan) -> Result<Vec<Folder>> {
    let devices = plan.devices.iter().map(|device| component(&device.name));
    let folders: Vec<_> = match parent(plan.storage.out.clone()) {
        None => {
            let workload = plan.cases[0].workload.declaration().name;
            devices
                .map(|device| claim_dated(workload, &device))
                .collect::<Result<_>>()?
        }
        Some(parent) if plan.devices.len() == 1 => claim_all(&[parent], plan.storage.force)?,
        Some(parent) => claim_all(
            &devices
                .map(|device| parent.join(device))
                .collect::<Vec<_>>(),
            plan.storage.force,
        )?,
    };
    folders
        .iter()
        .try_for_each(|folder| tell_lab(&folder.path))?;
    Ok(folders)
}

/// Claims a folder of each name, side by side, or none if one of them is taken.
pub fn claim_sides(plan: &Plan, names: &[&str]) -> Result<Vec<Folder>> {
    let parent = parent(plan.storage.out.clone()).unwrap_or_else(|| {
        let mut paths = dated(&names.concat(), &component(&plan.devices[0].name));
        paths
            .find(|path| !path.exists())
            .expect("the names never end")
    });
    let paths: Vec<_> = names.iter().map(|name| parent.join(name)).collect();
    claim_all(&paths, plan.storage.force)
}

/// `--out` or the job's folder, and below that this kernel's and this rank's.
fn parent(out: Option<PathBuf>) -> Option<PathBuf> {
    let rank = launcher::rank();
    let job = rank
        .and(launcher::job())
        .map(|job| format!("results/job-{}", component(&job)).into());
    let mut parent = out.or(job)?;
    if let Ok(subfolder) = std::env::var(LAB_SUBFOLDER_VARIABLE) {
        parent.extend(subfolder.split('/').map(component));
    }
    parent.extend(rank.map(|rank| format!("{}-rank{rank}", component(&host::name()))));
    Some(parent)
}

fn claim_all(paths: &[PathBuf], force: bool) -> Result<Vec<Folder>> {
    if let Some(taken) = paths.iter().find(|path| !force && Folder::holds_run(path)) {
        return Err(Folder::occupied(taken));
    }
    paths
        .iter()
        .map(|path| Folder::claim(path, force)?.ok_or_else(|| Folder::occupied(path)))
        .collect()
}

/// `results/TIME-WORKLOAD-DEVICE`, and then the same with each number after it.
fn dated(workload: &str, device: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let time = host::now().strftime("%Y%m%d-%H%M%S");
    let stem = format!("results/{time}-{workload}-{device}");
    let copies = (2..).map(|copy| format!("-{copy}"));
    let endings = [String::new()].into_iter().chain(copies);
    endings.map(move |ending| format!("{stem}{ending}").into())
}

fn claim_dated(workload: &str, device: &str) -> Result<Folder> {
    let mut claims =
        dated(workload, device).filter_map(|path| Folder::claim(&path, false).transpose());
    claims.next().expect("the names never end")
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
