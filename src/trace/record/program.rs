//! The traced program's process. Its input, output, signals and exit code stay its own.

use crate::model::Error;
use crate::sys::signals;
use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::Signals;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

const FORWARDED: [i32; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
const MOMENT: Duration = Duration::from_millis(50);

pub struct Program {
    child: Child,
    signals: Signals,
    /// An idle process in the same group. A terminal or a batch system signals all processes, and so
    /// ends this one. Only if it lives was a signal sent to mrbench alone, and must be handed on.
    witness: Option<Child>,
}

impl Program {
    /// An error comes with the exit code that a shell would give.
    pub fn start(
        command: &[OsString],
        library: &Path,
        raw_file: &Path,
    ) -> Result<Self, (u8, Error)> {
        let failed = |cause: std::io::Error| {
            let code = if cause.kind() == ErrorKind::NotFound {
                127
            } else {
                126
            };
            (
                code,
                Error::os(format_args!("run {}", command[0].display()), &cause),
            )
        };
        // A signal that is ignored, as under nohup, must stay so for the program.
        let caught = FORWARDED
            .into_iter()
            .filter(|&signal| !signals::is_ignored(signal));
        let signals = Signals::new(caught.chain([SIGCHLD])).map_err(failed)?;
        let witness = witness();
        let child = Command::new(&command[0])
            .args(&command[1..])
            .env("MRBENCH_TRACE", raw_file)
            .env(
                "LD_PRELOAD",
                after_own_value("LD_PRELOAD", library.as_os_str()),
            )
            // AddressSanitizer otherwise ends a program in which any library comes before it.
            .env(
                "ASAN_OPTIONS",
                after_own_value("ASAN_OPTIONS", "verify_asan_link_order=0".as_ref()),
            )
            .spawn()
            .map_err(failed)?;
        Ok(Self {
            child,
            signals,
            witness,
        })
    }

    /// Returns when the condition holds, or the program has ended.
    pub fn wait_until(&mut self, condition: impl Fn() -> bool) {
        while !condition() && self.exit_code().is_none() {
            std::thread::sleep(MOMENT);
            let pending = self.signals.pending().collect();
            self.forward(pending);
        }
    }

    /// Returns its exit code, or 128 and its signal.
    pub fn wait(&mut self) -> u8 {
        loop {
            if let Some(code) = self.exit_code() {
                return code;
            }
            let pending = self.signals.wait().collect();
            self.forward(pending);
        }
    }

    fn exit_code(&mut self) -> Option<u8> {
        let status = self.child.try_wait().ok()??;
        Some(
            status
                .code()
                .or(status.signal().map(|signal| 128 + signal))? as u8,
        )
    }

    fn forward(&mut self, mut pending: Vec<i32>) {
        pending.retain(|&signal| signal != SIGCHLD);
        if pending.is_empty() {
            return;
        }
        std::thread::sleep(MOMENT);
        if self
            .witness
            .as_mut()
            .is_some_and(|witness| matches!(witness.try_wait(), Ok(Some(_))))
        {
            // Those that came in the meantime went to the whole group too.
            self.signals.pending().count();
            self.witness = witness();
        } else if self.exit_code().is_none() {
            for signal in pending.into_iter().filter_map(Signal::from_named_raw) {
                let _ = kill_process(Pid::from_child(&self.child), signal);
            }
        }
    }
}

/// It ends by itself when mrbench does, because its standard input then closes.
fn witness() -> Option<Child> {
    let mut shell = Command::new("/bin/sh");
    shell
        .args(["-c", "ulimit -c 0; read -r _"])
        .stdin(Stdio::piped());
    shell
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .ok()
}

fn after_own_value(variable: &str, addition: &OsStr) -> OsString {
    match std::env::var_os(variable).filter(|value| !value.is_empty()) {
        Some(value) => [&value, addition].join(OsStr::new(":")),
        None => addition.into(),
    }
}
