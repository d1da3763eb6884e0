//! The traced program's process. Its input, output, signals and exit status stay its own.

use super::signals::{self, Signals};
use crate::model::Error;
use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const MOMENT: Duration = Duration::from_millis(50);

pub struct Program {
    child: Child,
    signals: Signals,
    witness: Option<Witness>,
}

#[derive(Clone, Copy)]
pub struct Ending {
    /// As a shell would give it: 128 plus the signal, if there was one.
    pub code: u8,
    pub signal: Option<i32>,
}

impl Ending {
    /// Ends mrbench by the program's signal, if there was one. Otherwise returns the exit code.
    pub fn imitate(self) -> u8 {
        self.signal.into_iter().for_each(signals::die_by);
        self.code
    }
}

impl Program {
    /// An error comes with the exit code that a shell would give.
    pub fn start(
        command: &[OsString],
        library: &Path,
        setting: &OsStr,
        signals: Signals,
    ) -> Result<Self, (Ending, Error)> {
        let witness = Witness::start();
        let mut program = Command::new(&command[0]);
        program
            .args(&command[1..])
            .env("MRBENCH_TRACE", setting)
            .env(
                "LD_PRELOAD",
                after_own_value("LD_PRELOAD", library.as_os_str()),
            )
            // AddressSanitizer otherwise ends a program in which any library comes before it.
            .env(
                "ASAN_OPTIONS",
                after_own_value("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
            );
        signals.restore_in(&mut program);
        let child = program.spawn().map_err(|cause| {
            let code = match cause.kind() {
                ErrorKind::NotFound => 127,
                _ => 126,
            };
            (
                Ending { code, signal: None },
                Error::os(format_args!("run {}", command[0].display()), &cause),
            )
        })?;
        Ok(Self {
            child,
            signals,
            witness,
        })
    }

    /// Calls `each_moment` about 20 times a second until the program ends.
    pub fn wait(&mut self, mut each_moment: impl FnMut()) -> Ending {
        loop {
            if let Ok(Some(status)) = self.child.try_wait() {
                let signal = status.signal();
                let code = status.code().or(signal.map(|signal| 128 + signal));
                return Ending {
                    code: code.unwrap_or(1) as u8,
                    signal,
                };
            }
            each_moment();
            if let Some(signal) = self.signals.next(MOMENT).filter(is_for_the_program) {
                self.forward(signal);
            }
        }
    }

    fn forward(&mut self, first: i32) {
        // A batch system signals one process after another.
        std::thread::sleep(MOMENT);
        let more = std::iter::from_fn(|| self.signals.next(Duration::ZERO));
        let pending: Vec<_> = [first].into_iter().chain(more).collect();
        if self.witness.as_mut().is_some_and(Witness::has_died) {
            self.witness = Witness::start();
        } else {
            for signal in pending.into_iter().filter(is_for_the_program) {
                signals::send(self.child.id(), signal);
            }
        }
    }
}

fn is_for_the_program(signal: &i32) -> bool {
    *signal != libc::SIGCHLD
}

/// An idle process in mrbench's process group, which shows who else got a signal. A terminal or a batch system signals
/// the whole group, and so ends the witness. If the witness lives, the signal was for mrbench alone, and must be passed
/// on to the program.
struct Witness(Child);

impl Witness {
    /// Starts the witness. It ends when mrbench does, because its standard input then closes.
    fn start() -> Option<Self> {
        let mut shell = Command::new("/bin/sh");
        shell
            .args(["-c", "ulimit -c 0; while read -r _; do echo; done"])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        signals::reset_in(&mut shell);
        shell.spawn().ok().map(Self)
    }

    /// Sends the witness a byte and waits for the echo. On a busy host it may have a fatal signal pending, and not yet have run.
    fn has_died(&mut self) -> bool {
        let mut ask = || {
            self.0.stdin.as_mut()?.write_all(b"\n").ok()?;
            self.0.stdout.as_mut()?.read_exact(&mut [0]).ok()
        };
        ask().is_none() && self.0.wait().is_ok()
    }
}

fn after_own_value(variable: &str, addition: &OsStr) -> OsString {
    match std::env::var_os(variable).filter(|value| !value.is_empty()) {
        Some(value) => [&value, addition].join(OsStr::new(":")),
        None => addition.into(),
    }
}
