//! A timeout for a blocking call that has none.
//!
//! Calling `poll` before each read of a completion event would also work, but makes a round trip 8% slower. Here another
//! thread checks regularly, and sends a signal only if the call is stuck.

use crate::model::{Context, Error, Result};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

const PERIOD: Duration = Duration::from_millis(200);

extern "C" fn do_nothing(_: libc::c_int) {}

/// Watches the thread that created it, and must stay on that thread.
pub struct Watchdog {
    /// Odd while a call is under way.
    calls: Arc<AtomicU64>,
    /// Dropping the sender ends the thread.
    watcher: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
    not_send: std::marker::PhantomData<*const ()>,
}

impl Watchdog {
    pub fn new() -> Result<Self> {
        // SAFETY: all zeros is a valid sigaction, and the handler does nothing. Without SA_RESTART,
        // the signal makes a blocked call return EINTR.
        let (status, watched) = unsafe {
            let action = libc::sigaction {
                sa_sigaction: do_nothing as *const () as usize,
                ..std::mem::zeroed()
            };
            (
                libc::sigaction(libc::SIGURG, &action, std::ptr::null_mut()),
                libc::pthread_self() as usize,
            )
        };
        if status != 0 {
            return Err(Error::os(
                "install a signal handler",
                &std::io::Error::last_os_error(),
            ));
        }
        let (calls, (stop, stopped)) = (Arc::new(AtomicU64::new(0)), mpsc::channel());
        let counter = calls.clone();
        let watch = move || {
            let mut seen = 0;
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                let now = counter.load(Ordering::Relaxed);
                if now % 2 == 1 && now == seen {
                    // SAFETY: the watched thread is alive: it joins this one when it drops the watchdog.
                    unsafe { libc::pthread_kill(watched as libc::pthread_t, libc::SIGURG) };
                }
                seen = now;
            }
        };
        let thread = thread::Builder::new()
            .spawn(watch)
            .tried("start a thread")?;
        Ok(Self {
            calls,
            watcher: Some((stop, thread)),
            not_send: Default::default(),
        })
    }

    /// If `call` blocks for a few tenths of a second, it is interrupted.
    #[inline]
    pub fn guard<T>(&self, call: impl FnOnce() -> T) -> T {
        self.calls.fetch_add(1, Ordering::Relaxed);
        let result = call();
        self.calls.fetch_add(1, Ordering::Relaxed);
        result
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.watcher.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}

#[test]
fn a_stuck_read_is_interrupted() {
    use std::io::Read;
    let (mut reader, _writer) = std::io::pipe().unwrap();
    let error = Watchdog::new()
        .unwrap()
        .guard(|| reader.read(&mut [0]))
        .unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::Interrupted);
}
