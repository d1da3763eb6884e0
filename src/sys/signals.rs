//! Turns SIGINT, SIGTERM and SIGHUP into a flag that the loops check, so that results are saved before mrbench ends.

use super::files;
use crate::model::{Context, Error, Result};
use rustix::process::{self, Signal};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::{Duration, Instant};

static RECEIVED: LazyLock<Arc<AtomicUsize>> = LazyLock::new(Arc::default);
static HEARTBEAT: OnceLock<fn()> = OnceLock::new();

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

/// From now on each [`checkpoint`] calls `beat`. A measuring process uses that to show its parent that it is not stuck.
pub fn set_heartbeat(beat: fn()) {
    let _ = HEARTBEAT.set(beat);
}

pub fn interrupted() -> bool {
    exit_code().is_some()
}

/// Sends a heartbeat, and fails if a signal has arrived. Every long loop calls this.
pub fn checkpoint() -> Result<()> {
    HEARTBEAT.get().inspect(|beat| beat());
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

/// Sleeps, with a [`checkpoint`] every 100 ms. A signal ends the sleep.
pub fn sleep(duration: Duration) {
    let end = Instant::now() + duration;
    while let Some(left) = end
        .checked_duration_since(Instant::now())
        .filter(|_| checkpoint().is_ok())
    {
        std::thread::sleep(left.min(Duration::from_millis(100)));
    }
}
