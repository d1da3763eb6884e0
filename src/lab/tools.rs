//! The host programs that the lab runs. None of them outlives mrbench.

use crate::model::{Context, Error, Result};
use crate::sys::{files, kernel_config, signals};
use std::ffi::{OsStr, OsString};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

pub const QEMU: &str = "qemu-system-x86_64";
/// The hidden subcommand that runs [`tether`].
pub const TETHER_COMMAND: &str = "internal-tether";

pub fn find(program: &str) -> Result<PathBuf> {
    files::program(program).ok_or_else(|| {
        let [debian, fedora] = match program {
            QEMU => ["qemu-system-x86"; 2],
            "busybox" => ["busybox-static", "busybox"],
            "rdma" => ["iproute2", "iproute"],
            "mkfs.ext4" => ["e2fsprogs"; 2],
            "xz" => ["xz-utils", "xz"],
            "dpkg-deb" => ["dpkg"; 2],
            "rpm2cpio" => ["rpm2cpio", "rpm"],
            "apt-get" | "apt-cache" => ["apt"; 2],
            other => [other; 2],
        };
        let error = Error::new(format!("the lab needs {program}, which is not on the PATH")).hint(
            format!("install it: apt-get install {debian}, or dnf install {fedora}"),
        );
        match program {
            QEMU => error
                .hint("RHEL and Rocky have only qemu-kvm, which cannot share files with the guest"),
            _ => error,
        }
    })
}

/// Adds to the error how this host can get a device without the lab. mrbench changes none of the host's settings itself.
pub fn without_the_lab(error: Error) -> Error {
    if kernel_config::running()
        .is_some_and(|config| kernel_config::setting(&config, "RDMA_RXE").is_none())
    {
        return error
            .hint("this kernel has no Soft-RoCE; if io_uring is turned off, root can turn it on with:")
            .hint("  sysctl kernel.io_uring_disabled=0");
    }
    error
        .hint("root can create a Soft-RoCE device on this host, until the next boot, with:")
        .hint("  modprobe rdma_rxe")
        .hint("  rdma link add rxe0 type rxe netdev lo")
}

/// The guest's shell and tools. It runs before any library is reachable, so it must be static.
pub fn busybox() -> Result<Vec<u8>> {
    let path = find("busybox")?;
    let program = std::fs::read(&path).tried_on("read", &path)?;
    if program.windows(4).take(4096).any(|bytes| bytes == b"/ld-") {
        return Err(Error::new(format!(
            "the lab needs a static busybox, and {} is not one",
            path.display()
        ))
        .hint("install it (Debian's package is busybox-static)"));
    }
    Ok(program)
}

pub fn check() -> Result<()> {
    if std::env::consts::ARCH != "x86_64" {
        return Err(without_the_lab(Error::new(
            "the lab runs the host's own programs, and needs an x86-64 host",
        )));
    }
    find(QEMU).and(find("rdma")).and(busybox()).map(drop)
}

/// As in "7.2.19".
pub fn qemu_version() -> Option<String> {
    let banner = output(QEMU, Path::new("/"), ["--version"]).ok()?;
    let banner = String::from_utf8_lossy(&banner);
    let mut words = banner
        .split_whitespace()
        .skip_while(|&word| word != "version");
    words.nth(1).map(String::from)
}

/// A command that the kernel kills when this process ends, even by SIGKILL.
pub fn tethered(program: &str) -> Result<Command> {
    let mut command = Command::new("/proc/self/exe");
    command
        .args([TETHER_COMMAND, &std::process::id().to_string(), "--"])
        .arg(find(program)?);
    Ok(command)
}

/// The child's half of [`tethered`]: ties this process to its parent, then becomes the command.
pub fn tether(parent: u32, command: &[OsString]) -> Result<u8> {
    signals::die_with(parent)?;
    Err(Error::os(
        format_args!("run {}", command[0].display()),
        &Command::new(&command[0]).args(&command[1..]).exec(),
    ))
}

/// Runs a program to its end and returns what it printed.
pub fn output<S: AsRef<OsStr>>(
    program: &str,
    folder: &Path,
    args: impl IntoIterator<Item = S>,
) -> Result<Vec<u8>> {
    let mut command = tethered(program)?;
    let done = command
        .args(args)
        .current_dir(folder)
        .env("LC_ALL", "C")
        .stdin(Stdio::null())
        .output();
    let done = done.tried(&format!("run {program}"))?;
    signals::checkpoint()?;
    if done.status.success() {
        return Ok(done.stdout);
    }
    let error = Error::new(format!("{program} failed ({})", done.status));
    Err(last_lines(&done.stderr, 6)
        .into_iter()
        .fold(error, Error::hint))
}

pub fn last_lines(text: &[u8], count: usize) -> Vec<String> {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .collect();
    lines[lines.len().saturating_sub(count)..]
        .iter()
        .map(|&line| line.into())
        .collect()
}
