//! Signals, handled so that the program cannot tell that mrbench stands between it and its caller.
//!
//! mrbench installs no handler. It blocks the signals and takes them one at a time. So every signal
//! that its caller ignored is still ignored when the program starts.
#![allow(unsafe_code)]

use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGPIPE, sigset_t};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

/// These stop, continue or resize a whole job, and act on mrbench as usual.
const LEFT_ALONE: [i32; 6] = [
    libc::SIGTSTP,
    libc::SIGTTIN,
    libc::SIGTTOU,
    libc::SIGCONT,
    libc::SIGWINCH,
    libc::SIGURG,
];

static SIGPIPE_AT_START: AtomicUsize = AtomicUsize::new(SIG_DFL);
static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Before `main` starts, Rust ignores SIGPIPE and opens any closed standard stream. So the caller's choices are read even earlier.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note_the_choices() {
        let action = set_action(SIGPIPE, SIG_IGN);
        set_action(SIGPIPE, action);
        SIGPIPE_AT_START.store(action, Relaxed);
        for (stream, was_closed) in (0..).zip(&STREAM_WAS_CLOSED) {
            // SAFETY: the call takes only numbers, and changes nothing.
            was_closed.store(unsafe { libc::fcntl(stream, libc::F_GETFD) } < 0, Relaxed);
        }
    }
    note_the_choices
};

/// `action` is `SIG_DFL` or `SIG_IGN`. Returns the earlier action.
fn set_action(signal: i32, action: usize) -> usize {
    // SAFETY: neither action runs any code of this process.
    unsafe { libc::signal(signal, action) }
}

fn all_except(signals: &[i32]) -> sigset_t {
    // SAFETY: a sigset_t is plain numbers, and the calls write only to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigfillset(&mut set);
        for &signal in signals {
            libc::sigdelset(&mut set, signal);
        }
        set
    }
}

/// Returns the earlier mask.
fn change_mask(how: i32, set: sigset_t) -> sigset_t {
    let mut earlier = set;
    // SAFETY: both pointers are to live sets.
    unsafe { libc::pthread_sigmask(how, &set, &mut earlier) };
    earlier
}

/// What mrbench's caller had chosen, and mrbench has had to change.
#[derive(Clone, Copy)]
pub struct Signals {
    mask: sigset_t,
    on_child: usize,
}

impl Signals {
    /// Call this before starting any thread, because only later threads inherit the mask.
    pub fn block() -> Self {
        Self {
            mask: change_mask(libc::SIG_BLOCK, all_except(&LEFT_ALONE)),
            // With SIGCHLD ignored, the kernel would discard the program's exit status.
            on_child: set_action(SIGCHLD, SIG_DFL),
        }
    }

    /// The command starts as it would have from mrbench's caller. As from a shell, a script needs no `#!`.
    pub fn restore_in(self, command: &mut Command) {
        let restore = move || {
            set_action(SIGCHLD, self.on_child);
            set_action(SIGPIPE, SIGPIPE_AT_START.load(Relaxed));
            change_mask(libc::SIG_SETMASK, self.mask);
            for (stream, _) in (0..)
                .zip(&STREAM_WAS_CLOSED)
                .filter(|(_, it)| it.load(Relaxed))
            {
                // SAFETY: this is the child, which is about to become the program.
                unsafe { libc::close(stream) };
            }
            Ok(())
        };
        // SAFETY: these calls are safe between fork and exec.
        unsafe { command.pre_exec(restore) };
    }

    /// Waits for a signal that was sent to this process, and that did not come from its own writes.
    pub fn next(&self, patience: Duration) -> Option<i32> {
        let patience = libc::timespec {
            tv_sec: patience.as_secs() as _,
            tv_nsec: patience.subsec_nanos().into(),
        };
        // SAFETY: the pointers are to live values, and a siginfo_t is plain numbers.
        let (signal, sender) = unsafe {
            let mut details = std::mem::zeroed();
            let signal = libc::sigtimedwait(&all_except(&LEFT_ALONE), &mut details, &patience);
            (signal, details.si_pid())
        };
        let is_own =
            [SIGPIPE, libc::SIGXFSZ].contains(&signal) && sender as u32 == std::process::id();
        (signal > 0 && !is_own).then_some(signal)
    }
}

/// Makes every signal take its default action in the command, as if nobody had changed any.
pub fn reset_in(command: &mut Command) {
    let reset = || {
        for signal in 1..=libc::SIGRTMAX() {
            set_action(signal, SIG_DFL);
        }
        change_mask(libc::SIG_UNBLOCK, all_except(&[]));
        Ok(())
    };
    // SAFETY: these calls are safe between fork and exec.
    unsafe { command.pre_exec(reset) };
}

pub fn send(pid: u32, signal: i32) {
    // SAFETY: the call takes only numbers.
    unsafe { libc::kill(pid as i32, signal) };
}

/// Ends this process by the signal, with no core dump. This returns in a container's first process, which ignores the signal.
pub fn die_by(signal: i32) {
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    set_action(signal, SIG_DFL);
    send(std::process::id(), signal);
    change_mask(libc::SIG_SETMASK, all_except(&[signal]));
}
