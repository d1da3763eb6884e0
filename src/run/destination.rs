//! Choosing the folder for a new run.

use crate::model::{Context, Error, Result};
use crate::store::{self, Contents, Folder, Vacancy};
use crate::sys::files::safe_name;
use crate::sys::{console, files, host, launcher};
use crate::workload::{Plan, Storage};
use itertools::Itertools;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// Set by a lab that boots several kernels: the folder under `--out` for this one.
pub const LAB_SUBFOLDER_VARIABLE: &str = "MRBENCH_LAB_SUBFOLDER";
/// Set by the lab: a file in which to list the runs made, each path ended by NUL.
pub const LAB_RUNS_VARIABLE: &str = "MRBENCH_LAB_RUNS";

/// Claims a folder for each device, or none if one of them is taken.
pub fn claim(plan: &Plan) -> Result<Vec<Folder>> {
    if let Some(out) = out(&plan.storage) {
        return claim_all(plan, &out, folders_under(&out, plan));
    }
    let folders = plan.devices.iter().map(|device| {
        let out = new_dated_folder(workload(plan), &safe_name(&device.name))?;
        claim_all(plan, &out, [out.clone()])
    });
    folders.flatten_ok().collect()
}

/// Claims the folder for a trace. `program` becomes part of the default name.
pub fn claim_trace(storage: &Storage, program: &str) -> Result<Folder> {
    let (out, path) = match out(storage) {
        Some(out) => (out.clone(), own_part(&out, storage)),
        None => {
            let out = new_dated_folder("trace", &safe_name(program))?;
            (out.clone(), out)
        }
    };
    let contents = Contents {
        is_trace: true,
        ..Contents::default()
    };
    Folder::claim(Vacancy::find(&out, &path, &contents, storage)?)
}

/// Chooses the folder for `--runs`, and checks now that every run can be stored there. The returned files are locks,
/// which keep other mrbench processes out.
pub fn prepare_series(plan: &mut Plan, runs: u64) -> Result<Vec<fs::File>> {
    let devices = plan
        .devices
        .iter()
        .map(|device| safe_name(&device.name))
        .join("+");
    let out = out(&plan.storage).map_or_else(|| new_dated_folder(workload(plan), &devices), Ok)?;
    plan.storage.out = Some(out.clone());
    for number in 1..=runs {
        plan.storage.run_number = Some(number);
        for path in folders_under(&out, plan) {
            Vacancy::find(&out, &path, &Contents::planned(plan), &plan.storage)?;
        }
    }
    let folders = folders_under(&out, plan);
    let around = folders.iter().filter_map(|run| run.parent());
    around.map(store::lock).collect()
}

fn workload(plan: &Plan) -> &'static str {
    plan.cases[0].workload.declaration().name
}

/// The run folder of each device.
fn folders_under(out: &Path, plan: &Plan) -> Vec<PathBuf> {
    let folders = plan.devices.iter().map(|device| {
        let mut path = own_part(out, &plan.storage);
        path.extend((plan.devices.len() > 1).then(|| safe_name(&device.name)));
        path.extend(plan.storage.run_number.map(|number| number.to_string()));
        path
    });
    folders.collect()
}

/// Claims a folder of each name, side by side, or none if one of them is taken.
pub fn claim_sides(plan: &Plan, names: &[&str]) -> Result<Vec<Folder>> {
    let (out, parent) = match out(&plan.storage) {
        Some(out) => (out.clone(), own_part(&out, &plan.storage)),
        None => {
            let out = new_dated_folder(&names.concat(), &safe_name(&plan.devices[0].name))?;
            (out.clone(), out)
        }
    };
    claim_all(plan, &out, names.iter().map(|name| parent.join(name)))
}

/// `--out`, or else the folder that the ranks of a job share.
fn out(storage: &Storage) -> Option<PathBuf> {
    let job = launcher::rank().and(launcher::job());
    let of_job = job.map(|job| format!("results/job-{}", safe_name(&job)).into());
    storage.out.clone().or(of_job)
}

/// The subfolder of `out` for this lab kernel and this rank, if there are several.
fn own_part(out: &Path, storage: &Storage) -> PathBuf {
    let mut path = out.to_owned();
    if let Ok(subfolder) = std::env::var(LAB_SUBFOLDER_VARIABLE) {
        path.extend(subfolder.split('/').map(safe_name));
    }
    let copy = storage
        .copy
        .map(|copy| format!("-{copy}"))
        .unwrap_or_default();
    path.extend(
        launcher::rank().map(|rank| format!("{}{rank}{copy}", store::start_of_rank_folders())),
    );
    path
}

/// Lets a rank add its runs to those that earlier jobs left in `--out`, and returns the folders of this host's earlier runs.
pub fn add_to_earlier_jobs(storage: &mut Storage) -> Vec<PathBuf> {
    let Some(out) = out(storage).filter(|_| !storage.force) else {
        return Vec::new();
    };
    let earlier = store::runs_of_earlier_jobs(&out);
    while earlier
        .iter()
        .any(|run| run.starts_with(own_part(&out, storage)))
    {
        storage.copy = Some(storage.copy.unwrap_or(1) + 1);
    }
    earlier
}

/// If `--out` holds a run of `cargo bench`, copies that to `results/`, and lets the new run replace it.
pub fn keep_earlier_bench(plan: &mut Plan) -> Result<()> {
    let Some(out) = plan.storage.out.as_ref().filter(|_| !plan.storage.force) else {
        return Ok(());
    };
    // Replacing a rank's or a kernel's run can remove other runs too.
    if own_part(out, &plan.storage) == *out && store::read::facts_of(out).made_by_cargo_bench {
        let copy = new_dated_folder("before", &safe_name(&files::name(out)))?;
        store::copy_run(out, &copy)?;
        console::say(format!(
            "the run that was in {} is now in {}",
            out.display(),
            copy.display()
        ));
        plan.storage.force = true;
    }
    Ok(())
}

fn claim_all(
    plan: &Plan,
    out: &Path,
    paths: impl IntoIterator<Item = PathBuf>,
) -> Result<Vec<Folder>> {
    let find = |path: PathBuf| Vacancy::find(out, &path, &Contents::planned(plan), &plan.storage);
    let vacancies: Vec<_> = paths.into_iter().map(find).try_collect()?;
    vacancies.into_iter().map(Folder::claim).collect()
}

/// Makes `results/TIME-WORKLOAD-DEVICE`, with a number after it if that exists.
fn new_dated_folder(workload: &str, device: &str) -> Result<PathBuf> {
    let time = host::now().strftime("%Y%m%d-%H%M%S");
    let stem = format!("results/{time}-{workload}-{device}");
    let mut path = PathBuf::from(&stem);
    for copy in 2.. {
        match fs::create_dir_all("results").and_then(|()| fs::create_dir(&path)) {
            Ok(()) => break,
            Err(_) if path.exists() => path = format!("{stem}-{copy}").into(),
            Err(cause) => {
                return Err(Error::os(format_args!("create {}", path.display()), &cause)
                    .hint("choose a writable folder with --out (cargo bench: MRBENCH_OUT)"));
            }
        }
    }
    Ok(path)
}

pub fn tell_lab(run: &Path) -> Result<()> {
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
    let file = fs::File::options().append(true).open(list);
    file.and_then(|mut file| file.write_all(&entry))
        .tried("tell the lab of this run")
}
