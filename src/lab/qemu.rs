//! One boot: start QEMU, pass the job's output on, and collect its exit code.

use super::kernel::Kernel;
use super::shares::Job;
use super::{image, plugin, tools};
use crate::model::Clock;
use crate::model::units::MIB;
use crate::model::{Context, Error, Result};
use crate::sys::scratch::Scratch;
use crate::sys::{console, cpus, files, host, signals};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

/// The exit code that the `timeout` command uses.
const EXIT_TIMEOUT: u8 = 124;
/// The guest did not come up, or died. `git bisect run` skips a commit on this code.
pub const EXIT_BROKEN: u8 = 125;
/// With several emulated CPUs, a booting kernel sometimes crashes in code that it is patching. The command has not started
/// by then, so it is safe to boot again.
const MOST_BOOTS: u32 = 3;
/// How long a job that was told to stop has to save its results.
const GRACE: Duration = Duration::from_secs(10);

pub struct Machine {
    pub clock: Clock,
    /// Whether the plugin counts the marked calls by call stack.
    pub profiled: bool,
    pub kvm: bool,
    pub cpus: u32,
    pub memory: u64,
    pub disk: Option<u64>,
    pub boot_timeout: Duration,
    pub timeout: Option<Duration>,
}

pub struct Boot {
    pub code: u8,
    /// Whether the guest came up, and began the job.
    pub has_started: bool,
    /// The run folders that the job made.
    pub runs: Vec<PathBuf>,
}

/// Checks what a user wants to add to the kernel's command line.
pub fn parse_parameters(text: &str) -> Result<String> {
    let own = ["--", "init=", "rdinit=", "console=", host::CLOCK_PARAMETER];
    let mut words = text.split_whitespace();
    match words.find(|word| own.iter().any(|start| word.starts_with(start))) {
        Some(word) => Err(Error::new(format!(
            "the lab needs '{word}' for itself; leave it out"
        ))),
        // The kernel silently cuts its command line off at 2048 bytes.
        None if text.len() > 1900 => Err(Error::new("give at most 1900 bytes")),
        None => Ok(text.trim().into()),
    }
}

impl Machine {
    /// `appended` goes at the end of the kernel's command line.
    pub fn run(&self, kernel: &Kernel, appended: &str, job: &Job) -> Result<Boot> {
        // Private, because the initramfs holds the user's variables.
        let scratch = Scratch::inside(&std::env::temp_dir())?;
        let control = scratch.path.as_path();
        if self.profiled {
            plugin::install(control)?;
        }
        let initramfs = image::initramfs(self, kernel, appended, job)?;
        for (name, contents) in [
            ("kernel", &kernel.image[..]),
            ("initramfs", &initramfs),
            ("stdout", &[]),
            ("stderr", &[]),
        ] {
            fs::write(control.join(name), contents).tried_on("write in", control)?;
        }
        let mut boots = 0;
        let outcome = loop {
            let mut qemu = Qemu(self.start(control, appended, job)?);
            let outcome = self.watch(&mut qemu.0, control);
            let died_early =
                !control.join("started").exists() && matches!(qemu.0.try_wait(), Ok(Some(_)));
            boots += 1;
            if !died_early || boots == MOST_BOOTS || signals::interrupted() {
                break outcome;
            }
            console::say("lab: the guest died while booting; trying again");
        };
        let code = outcome.unwrap_or_else(|(code, error)| {
            console::say(format!("error: {error}"));
            code
        });
        let runs = fs::read(control.join("runs")).unwrap_or_default();
        let runs = runs
            .split(|&byte| byte == 0)
            .filter(|path| !path.is_empty());
        Ok(Boot {
            code,
            has_started: control.join("started").exists(),
            runs: runs.map(|path| OsStr::from_bytes(path).into()).collect(),
        })
    }

    fn start(&self, control: &Path, appended: &str, job: &Job) -> Result<Child> {
        // At random addresses, QEMU would translate each new process's code again.
        let mut parameters = format!(
            "console=ttyS0 quiet panic=-1 norandmaps {}{}",
            host::CLOCK_PARAMETER,
            self.clock.name()
        );
        let mut qemu = tools::tethered(tools::QEMU)?;
        qemu.args([
            "-nodefaults",
            "-no-user-config",
            "-no-reboot",
            "-display",
            "none",
            "-nic",
            "none",
            "-serial",
            "stdio",
        ]);
        qemu.args([
            "-accel",
            if self.kvm { "kvm" } else { "tcg" },
            "-cpu",
            "max",
        ]);
        qemu.args([
            "-smp",
            &self.cpus.to_string(),
            "-m",
            &(self.memory / MIB).to_string(),
        ]);
        if !self.clock.is_time() {
            qemu.args(["-icount", "shift=0,sleep=off"]);
            // With small slabs, it would vary from boot to boot whether a call finds its objects in the current slab.
            parameters += " tsc=reliable nokaslr slub_min_order=3";
        }
        qemu.args([
            "-kernel",
            "kernel",
            "-initrd",
            "initramfs",
            "-append",
            format!("{parameters} {appended}").trim_end(),
        ]);
        qemu.arg("-virtfs")
            .arg(virtfs(Path::new("/"), "host,readonly=on"));
        qemu.arg("-virtfs").arg(virtfs(Path::new("."), "control"));
        if self.profiled {
            qemu.args(["-plugin", plugin::FILE]);
        }
        for (index, folder) in job.writable.iter().enumerate() {
            qemu.arg("-virtfs")
                .arg(virtfs(folder, &image::share_tag(index)));
        }
        let log =
            File::create(control.join("console")).and_then(|file| Ok((file.try_clone()?, file)));
        let (out, err) = log.tried_on("write in", control)?;
        // In a process group of its own, QEMU does not get Ctrl-C. So the job can be stopped cleanly.
        qemu.current_dir(control)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(out)
            .stderr(err)
            .spawn()
            .tried("start QEMU")
    }

    fn watch(&self, qemu: &mut Child, control: &Path) -> Result<u8, (u8, Error)> {
        let broken = |error: Error| {
            let console = fs::read(control.join("console")).unwrap_or_default();
            (
                EXIT_BROKEN,
                tools::last_lines(&console, 25)
                    .into_iter()
                    .fold(error, |error, line| error.hint(format!("| {line}"))),
            )
        };
        let open = |name| {
            File::open(control.join(name))
                .tried_on("read in", control)
                .map_err(broken)
        };
        let (mut stdout, mut stderr) = (open("stdout")?, open("stderr")?);
        let launched = Instant::now();
        let mut started: Option<Instant> = None;
        let mut stopping: Option<(Instant, u8, Error)> = None;
        loop {
            let gone = !matches!(qemu.try_wait(), Ok(None));
            let code = files::number(control.join("exit"));
            pass_on(&mut stdout, |bytes| console::print(bytes))
                .map_err(|error| (EXIT_BROKEN, error))?;
            let _ = pass_on(&mut stderr, |bytes| {
                io::stderr().write_all(bytes).tried("write")
            });
            started = started.or_else(|| control.join("started").exists().then(Instant::now));

            if stopping.is_none() && code.is_none() {
                stopping = self
                    .reason_to_stop(started)
                    .map(|(code, error)| (Instant::now(), code, error));
                if let (Some(_), Some(console)) = (&stopping, &mut qemu.stdin) {
                    let _ = console.write_all(b"stop\n");
                }
            }
            let over = gone || code.is_some() || started.is_none();
            if let Some((_, code, error)) =
                stopping.take_if(|(since, ..)| over || since.elapsed() > GRACE)
            {
                return Err((code, error));
            } else if let Some(code) = code {
                return Ok(code as u8);
            } else if gone {
                let when = if started.is_some() {
                    "the command ended"
                } else {
                    "the command began"
                };
                return Err(broken(Error::new(format!(
                    "the guest stopped before {when}; its console ends:"
                ))));
            } else if started.is_none()
                && launched.elapsed() > self.boot_timeout + cpus::time_starved(qemu.id())
            {
                let fix = if self.kvm {
                    "KVM hangs on some nested hosts: try without --kvm"
                } else {
                    "allow longer with --boot-timeout"
                };
                return Err(broken(
                    Error::new(format!(
                        "the guest did not come up in {:?}",
                        self.boot_timeout
                    ))
                    .hint(fix),
                ));
            }
            std::thread::sleep(Duration::from_millis(25));
        }
    }

    fn reason_to_stop(&self, started: Option<Instant>) -> Option<(u8, Error)> {
        if let Some(code) = signals::exit_code() {
            return Some((code, Error::new("interrupted")));
        }
        let limit = self
            .timeout
            .filter(|&limit| started.is_some_and(|started| started.elapsed() > limit))?;
        Some((
            EXIT_TIMEOUT,
            Error::new(format!("the command was stopped after {limit:?}"))
                .hint("allow longer with --timeout"),
        ))
    }
}

/// Hands `write` whatever has been appended to `file` since the last call.
fn pass_on(file: &mut File, write: impl Fn(&[u8]) -> Result<()>) -> Result<()> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)
        .tried("read the guest's output")?;
    write(&bytes)
}

fn virtfs(folder: &Path, tag: &str) -> std::ffi::OsString {
    // QEMU reads a doubled comma as a comma.
    let path = folder
        .as_os_str()
        .as_bytes()
        .split(|&byte| byte == b',')
        .collect::<Vec<_>>()
        .join(b",,".as_slice());
    let mut option = std::ffi::OsString::from(format!(
        "local,security_model=none,multidevs=remap,mount_tag={tag},path="
    ));
    option.push(OsStr::from_bytes(&path));
    option
}

struct Qemu(Child);

impl Drop for Qemu {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
