//! What the guest is to run, and which of the host's folders it may write in.

use super::plugin;
use super::qemu::Machine;
use crate::model::{Context, Error, Result};
use crate::probe::CALLS_VARIABLE;
use crate::run::{LAB_COMMAND_VARIABLE, LAB_RUNS_VARIABLE, command_line};
use crate::sys::{console, files, host};
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub struct Job {
    pub(super) command: Vec<OsString>,
    pub(super) folder: PathBuf,
    pub variables: BTreeMap<OsString, OsString>,
    pub all_to_stderr: bool,
    /// Absolute, and none inside another.
    pub(super) writable: Vec<PathBuf>,
}

impl Job {
    /// Runs `command` in this folder with this process's variables.
    pub fn new(command: Vec<OsString>, shared: &[PathBuf], machine: &Machine) -> Result<Self> {
        let folder = std::env::current_dir().tried("find the current folder")?;
        let mut variables: BTreeMap<_, _> = std::env::vars_os().collect();
        let mut writable = vec![folder.clone(), "/tmp".into()];
        for path in shared {
            writable.push(path.canonicalize().tried_on("share", path)?);
        }
        if let Some(hidden) = writable
            .iter()
            .find(|path| is_reserved(path) || path.is_file())
        {
            return Err(
                Error::new(format!("the lab cannot share {}", hidden.display()))
                    .hint("work in, or --share, an ordinary folder other than /"),
            );
        }

        let mut outputs = out_folders(&command);
        outputs.extend(
            ["MRBENCH_OUT", "CRITERION_HOME", "TMPDIR"]
                .iter()
                .filter_map(|name| Some(PathBuf::from(variables.get(OsStr::new(name))?))),
        );
        // When the lab is cargo's runner, criterion gets a folder for each clock, so that their baselines do not mix.
        let is_target = |folder: &&Path| folder.join("CACHEDIR.TAG").exists();
        if let Some(target) = folder.join(&command[0]).ancestors().find(is_target) {
            let home = target.join(format!("criterion-{}", machine.clock.name()));
            variables
                .entry("CRITERION_HOME".into())
                .or_insert(home.into());
            outputs.push(target.into());
        }
        let existing = |path: &PathBuf| {
            folder
                .join(path)
                .ancestors()
                .filter(|path| path.is_dir())
                .find_map(|path| path.canonicalize().ok())
        };
        writable.extend(
            outputs
                .iter()
                .filter_map(existing)
                .filter(|path| !is_reserved(path)),
        );
        writable.sort();
        writable.dedup_by(|inner, outer| inner.starts_with(outer));

        let mut path = OsString::from("/run/mrbench/bin:");
        path.push(
            variables
                .get(OsStr::new("PATH"))
                .map_or(OsStr::new("/usr/bin:/bin"), |path| path),
        );
        variables.insert("PATH".into(), path);
        variables.insert(LAB_RUNS_VARIABLE.into(), "/run/mrbench/runs".into());
        variables.extend(
            console::known_width().map(|width| ("COLUMNS".into(), width.to_string().into())),
        );
        variables.insert(LAB_COMMAND_VARIABLE.into(), command_line().into());
        if machine.profiled {
            variables.insert(CALLS_VARIABLE.into(), plugin::CALLS_IN_GUEST.into());
        }
        variables.insert(host::TIME_VARIABLE.into(), host::now().to_string().into());
        Ok(Self {
            command,
            folder,
            variables,
            all_to_stderr: false,
            writable,
        })
    }
}

/// Whether the guest has its own contents for this folder, as for /proc.
fn is_reserved(path: &Path) -> bool {
    let own = ["/proc", "/sys", "/dev"]
        .iter()
        .any(|own| path.starts_with(own))
        && !path.starts_with("/dev/shm");
    own || path == Path::new("/") || path == Path::new("/run")
}

/// The `--out` folders of a mrbench command.
fn out_folders(command: &[OsString]) -> Vec<PathBuf> {
    if files::name(command[0].as_ref()) != "mrbench" {
        return Vec::new();
    }
    let apart = command
        .windows(2)
        .filter(|pair| pair[0] == "-o" || pair[0] == "--out")
        .map(|pair| PathBuf::from(&pair[1]));
    apart
        .chain(
            command
                .iter()
                .filter_map(|word| Some(word.to_str()?.strip_prefix("--out=")?.into())),
        )
        .collect()
}
