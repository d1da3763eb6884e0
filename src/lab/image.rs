//! The guest's initramfs: busybox, the kernel's modules, and three scripts.

use super::{Job, Kernel, tools};
use crate::error::{Context, Result};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

const FOLDER: u32 = 0o040_755;
const FILE: u32 = 0o100_755;

pub fn initramfs(kernel: &Kernel, job: &Job, counted: bool) -> Result<Vec<u8>> {
    let mut archive = Cpio::default();
    archive.add("bin", FOLDER, b"");
    archive.add("bin/busybox", FILE, &tools::busybox()?);
    archive.add("modules", FOLDER, b"");
    for (order, (name, contents)) in kernel.modules.iter().enumerate() {
        archive.add(&format!("modules/{order:03}-{name}.ko"), FILE, contents);
    }
    archive.add("init", FILE, include_bytes!("init.sh"));
    archive.add("settings.sh", FILE, &settings(job, counted)?);
    archive.add("job.sh", FILE, &job_script(job));
    archive.add("TRAILER!!!", 0, b"");
    Ok(archive.0)
}

pub fn share_tag(index: usize) -> String {
    format!("share{index}")
}

fn settings(job: &Job, counted: bool) -> Result<Vec<u8>> {
    let mut script = Vec::new();
    for (index, folder) in job.writable.iter().enumerate() {
        script.extend(format!("mount_9p {} /host", share_tag(index)).bytes());
        script.extend(quote(folder).into_iter().chain(*b" cache=mmap\n"));
    }
    let this = std::env::current_exe().tried("locate mrbench itself")?;
    for (name, value) in [
        ("rdma", tools::find("rdma")?),
        ("mrbench", this),
        ("counted", if counted { "yes" } else { "" }.into()),
    ] {
        script.extend([name.as_bytes(), b"=", &quote(value), b"\n"].concat());
    }
    Ok(script)
}

fn job_script(job: &Job) -> Vec<u8> {
    let assignment =
        |(name, value): (&OsString, &OsString)| OsString::from_iter([name, OsStr::new("="), value]);
    let mut words: Vec<OsString> = ["/usr/bin/env", "-i", "--"].map(Into::into).into();
    words.extend(job.variables.iter().map(assignment));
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
    let parts: Vec<_> = word
        .as_ref()
        .as_bytes()
        .split(|&byte| byte == b'\'')
        .collect();
    [b"'".as_slice(), &parts.join(br"'\''".as_slice()), b"'"].concat()
}

/// An archive in the kernel's "newc" format.
#[derive(Default)]
struct Cpio(Vec<u8>);

impl Cpio {
    fn add(&mut self, name: &str, mode: u32, contents: &[u8]) {
        let (inode, size, name_size) = (
            self.0.len() as u32,
            contents.len() as u32,
            name.len() as u32 + 1,
        );
        let fields = [inode, mode, 0, 0, 1, 0, size, 0, 0, 0, 0, name_size, 0];
        let header = format!(
            "070701{}{name}\0",
            fields.map(|field| format!("{field:08x}")).concat()
        );
        for part in [header.as_bytes(), contents] {
            self.0.extend_from_slice(part);
            self.0.resize(self.0.len().next_multiple_of(4), 0);
        }
    }
}
