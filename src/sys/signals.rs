//! Ctrl-C and its kin become a flag that the loops check, so that results are saved first.

use super::files;
use crate::model::{Context, Error, Result};
use rustix::process::{self, Signal};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static ON_CHECK: OnceLock<fn()> = OnceLock::new();

pub fn catch() -> Result<()> {
    let mut signals = vec![libc::SIGINT, libc::SIGTERM];
    // A handler would undo the choice of `nohup`.
    if !is_ignored(libc::SIGHUP) {
        signals.push(libc::SIGHUP);
    }
    for signal in signals {
        signal_hook::flag::register_usize(signal, RECEIVED.clone(), signal as usize)
            .tried("install a signal handler")?;
    }
    Ok(())
}

pub fn is_ignored(signal: i32) -> bool {
    files::own_status().is_some_and(|status| status.sigign & (1 << (signal - 1)) != 0)
}

/// The exit code that a shell would report for the signal received, if one was.
pub fn exit_code() -> Option<u8> {
    match RECEIVED.load(Ordering::Relaxed) {
        0 => None,
        signal => Some(128 + signal as u8),
    }
}

/// Has `report` called whenever a loop checks for a signal, which shows that the loop is not stuck.
pub fn on_every_check(report: fn()) {
    let _ = ON_CHECK.set(report);
}

pub fn interrupted() -> bool {
    ON_CHECK.get().inspect(|report| report());
    exit_code().is_some()
}

pub fn check() -> Result<()> {
    if interrupted() {
        Err(Error::new("interrupted"))
    } else {
        Ok(())
    }
}

/// Has the kernel kill this process when `parent` ends, however it ends. Survives `exec`.
pub fn die_with(parent: u32) -> Result<()> {
    process::set_parent_process_death_signal(Some(Signal::KILL)).tried("watch the parent")?;
    if std::os::unix::process::parent_id() == parent {
        Ok(())
    } else {
        Err(Error::new("the parent process has already ended"))
    }
}

/// A sleep that an interruption cuts short.
pub fn sleep(duration: Duration) {
    let end = Instant::now() + duration;
    while let Some(left) = end
        .checked_duration_since(Instant::now())
        .filter(|_| !interrupted())
    {
        std::thread::sleep(left.min(Duration::from_millis(100)));
    }
}
