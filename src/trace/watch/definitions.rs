//! The probes' definitions in tracefs. Each is defined once, and then opened on every CPU.
//!
//! The kernel refuses to remove a definition that is open. So a watch tries to remove all of mrbench's, and only those
//! that a killed watch has left go. A lock keeps it from removing those that another watch has yet to open.

use super::points::{Point, Probe};
use crate::model::{Context, Error, Result};
use crate::sys::files;
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags, fsconfig_create, fsmount, fsopen};
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

const MOUNTED: &str = "/sys/kernel/tracing";
const LIST: &str = "kprobe_events";
const GROUP: &str = "mrbench_";
/// A return probe can follow at least this many calls at a time.
const CALLS_UNDER_WAY: usize = 512;

pub struct Definitions {
    /// Open for appending. Truncating it would remove everyone's probes.
    list: File,
    folder: PathBuf,
    /// The mount that `folder` leads into, if the host has none.
    _mount: Option<OwnedFd>,
    group: String,
    count: usize,
}

/// A mount that is in no mount table, and ends with its descriptor.
fn private_mount() -> io::Result<OwnedFd> {
    let context = fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&context)?;
    Ok(fsmount(
        &context,
        FsMountFlags::FSMOUNT_CLOEXEC,
        MountAttrFlags::empty(),
    )?)
}

impl Definitions {
    /// No other watch can begin until [`Self::are_open`].
    pub fn begin() -> Result<Self> {
        let is_mounted = Path::new(MOUNTED)
            .join("trace")
            .try_exists()
            .unwrap_or(true);
        let mount = (!is_mounted)
            .then(private_mount)
            .transpose()
            .map_err(|cause| {
                Error::os("reach tracefs, which is not mounted", &cause).hint(format!(
                    "run mrbench as root, or have root run: mount -t tracefs none {MOUNTED}"
                ))
            })?;
        let folder = mount.as_ref().map_or(MOUNTED.into(), |it| {
            PathBuf::from(format!("/proc/self/fd/{}", it.as_raw_fd()))
        });
        let list = File::options().append(true).open(folder.join(LIST)).map_err(|cause| {
            Error::os(format_args!("open {LIST} in tracefs"), &cause).hint(match cause.kind() {
                ErrorKind::NotFound => "use a kernel with CONFIG_KPROBE_EVENTS",
                _ => "run mrbench as root, or give it CAP_DAC_OVERRIDE; a kernel with lockdown=confidentiality forbids probes",
            })
        })?;
        list.lock().tried("wait for another watch to begin")?;
        let own = Self {
            list,
            folder,
            _mount: mount,
            group: format!("{GROUP}{:08x}", fastrand::u32(..)),
            count: 0,
        };
        own.remove(GROUP);
        Ok(own)
    }

    /// Returns the number by which perf opens the probe.
    pub fn add(&mut self, probe: &Probe, cpus: usize) -> io::Result<u64> {
        let name = format!("{}/p{}", self.group, self.count);
        self.count += 1;
        self.write(&definition(probe, &name, cpus))?;
        files::number(self.folder.join(format!("events/{name}/id")))
            .ok_or(ErrorKind::NotFound.into())
    }

    pub fn are_open(&self) {
        let _ = self.list.unlock();
    }

    fn write(&self, line: &str) -> io::Result<()> {
        (&self.list).write_all(format!("{line}\n").as_bytes())
    }

    /// Removes each definition that is not open, and whose group's name has this start.
    fn remove(&self, start: &str) {
        let all = files::text(self.folder.join(LIST)).unwrap_or_default();
        let names = all
            .lines()
            .filter_map(|line| Some(line.split(' ').next()?.split_once(':')?.1));
        for name in names.filter(|name| name.starts_with(start)) {
            let _ = self.write(&format!("-:{name}"));
        }
    }
}

impl Drop for Definitions {
    fn drop(&mut self) {
        self.remove(&self.group);
    }
}

/// If a definition names the function's module, the kernel places the probe again whenever that module is reloaded.
fn definition(probe: &Probe, name: &str, cpus: usize) -> String {
    let kind = match probe.point.is_return() {
        true => format!("r{}", (2 * cpus).clamp(CALLS_UNDER_WAY, 4096)),
        false => "p".into(),
    };
    let module = probe
        .module
        .as_ref()
        .map_or(String::new(), |it| format!("{it}:"));
    // The local key is the third member of struct ib_mr.
    let key = if probe.point == Point::LeaveWithoutKey {
        " key=+16($retval):u32"
    } else {
        ""
    };
    format!("{kind}:{name} {module}{}{key}", probe.function)
}
