//! The guest's initramfs: busybox, the kernel's modules, and three scripts.

use super::kernel::Kernel;
use super::qemu::Machine;
use super::shares::Job;
use super::{plugin, tools};
use crate::model::{Context, Result};
use crate::run::environment::LAB_QEMU_VARIABLE;
use crate::sys::kernel_config;
use itertools::Itertools;
use std::ffi::{OsStr, OsString};
use std::io::Cursor;
use std::os::unix::ffi::OsStrExt;

const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_755;

pub fn initramfs(machine: &Machine, kernel: &Kernel, appended: &str, job: &Job) -> Result<Vec<u8>> {
    let mut entries = vec![
        ("bin".to_owned(), FOLDER, Vec::new()),
        ("bin/busybox".into(), FILE, tools::busybox()?),
        ("init".into(), FILE, include_bytes!("init.sh").into()),
        (
            "settings.sh".into(),
            FILE,
            settings(machine, job, appended)?,
        ),
        ("job.sh".into(), FILE, job_script(job, kernel)),
        ("modules".into(), FOLDER, Vec::new()),
    ];
    for (order, (name, contents)) in kernel.modules.iter().enumerate() {
        entries.push((
            format!("modules/{order:03}-{name}.ko"),
            FILE,
            contents.clone(),
        ));
    }
    let entries = entries.into_iter().map(|(name, mode, contents)| {
        (
            cpio::NewcBuilder::new(&name).mode(mode),
            Cursor::new(contents),
        )
    });
    cpio::write_cpio(entries, Vec::new()).tried("make the guest's boot archive")
}

pub fn share_tag(index: usize) -> String {
    format!("share{index}")
}

fn settings(machine: &Machine, job: &Job, appended: &str) -> Result<Vec<u8>> {
    let mut script = Vec::new();
    for (index, folder) in job.writable.iter().enumerate() {
        script.extend(format!("mount_9p {} /host", share_tag(index)).bytes());
        script.extend(quote(folder).into_iter().chain(*b" cache=mmap\n"));
    }
    let this = std::env::current_exe().tried("locate mrbench itself")?;
    for (name, value) in [
        ("rdma", tools::find("rdma")?),
        ("mrbench", this),
        ("appended", appended.into()),
        (
            "counted",
            if machine.clock.is_time() { "" } else { "yes" }.into(),
        ),
        (
            "calls",
            if machine.profiled {
                plugin::CALLS_IN_GUEST
            } else {
                ""
            }
            .into(),
        ),
        ("memory", machine.memory.to_string().into()),
        ("disk", machine.disk.iter().join("").into()),
        (
            "mkfs",
            machine
                .disk
                .map(|_| tools::find("mkfs.ext4"))
                .transpose()?
                .unwrap_or_default(),
        ),
    ] {
        script.extend([name.as_bytes(), b"=", &quote(value), b"\n"].concat());
    }
    Ok(script)
}

fn job_script(job: &Job, kernel: &Kernel) -> Vec<u8> {
    let assignment =
        |(name, value): (&OsString, &OsString)| OsString::from_iter([name, OsStr::new("="), value]);
    let mut words: Vec<OsString> = ["/usr/bin/env", "-i", "--"].map(Into::into).into();
    words.extend(job.variables.iter().map(assignment));
    let facts = [
        (
            kernel_config::LAB_VARIABLE,
            kernel_config::pinning_options(&kernel.config),
        ),
        (LAB_QEMU_VARIABLE, tools::qemu_version().unwrap_or_default()),
    ];
    words.extend(facts.map(|(name, value)| format!("{name}={value}").into()));
    // The inner shell looks the command up in the new PATH, and reports 127 if it is not there.
    words.extend(["/bin/sh", "-c", "exec \"$@\"", "mrbench lab"].map(Into::into));
    words.extend(job.command.iter().cloned());
    let line = words.iter().map(quote).collect::<Vec<_>>().join(&b' ');
    [
        b"cd ".as_slice(),
        &quote(&job.folder),
        b" && exec ",
        &line,
        if job.all_to_stderr { b" >&2\n" } else { b"\n" },
    ]
    .concat()
}

/// Any bytes as one word of a POSIX shell.
fn quote(word: impl AsRef<OsStr>) -> Vec<u8> {
    let quoted = shlex::bytes::try_quote(word.as_ref().as_bytes());
    quoted
        .expect("paths, arguments and variables hold no NUL")
        .into_owned()
}
