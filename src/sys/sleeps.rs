//! How long this thread sleeps during a call, which needs no privilege to know.
//!
//! It is asleep whenever it neither runs nor waits for a CPU. The kernel counts both of those.

use super::run_queue::RunQueue;
use super::stopwatch::{self, Moment};
use nix::sys::resource::{UsageWho, getrusage};
use rustix::time::{ClockId, clock_gettime};
use std::time::Duration;

/// Watches the thread that opened it.
pub struct SleepMeter(Option<RunQueue>);

pub struct Reading {
    sleeps: i64,
    queued_ns: u64,
    running_ns: u64,
    at: Moment,
}

/// A thread's time off the CPU during a call. If it never slept, `queued_ns` is left at 0 too.
#[derive(Clone, Copy, Default)]
pub struct Sleep {
    pub asleep_ns: u64,
    pub queued_ns: u64,
}

impl SleepMeter {
    pub fn open() -> Self {
        Self(RunQueue::open())
    }

    pub fn read(&self) -> Reading {
        let usage = getrusage(UsageWho::RUSAGE_THREAD);
        Reading {
            sleeps: usage.map_or(0, |it| it.voluntary_context_switches()),
            queued_ns: self.0.as_ref().and_then(RunQueue::total).unwrap_or(0),
            running_ns: Duration::try_from(clock_gettime(ClockId::ThreadCPUTime))
                .map_or(0, |it| it.as_nanos() as u64),
            at: stopwatch::now(),
        }
    }

    /// `before` was read just before a call, which has just ended and took `ns`.
    pub fn since(&self, before: &Reading, ns: u64) -> Sleep {
        let after = self.read();
        if after.sleeps == before.sleeps {
            return Sleep::default();
        }
        let running = after.running_ns - before.running_ns;
        let off_cpu = after.at.since(before.at).saturating_sub(running).min(ns);
        let queued_ns = after
            .queued_ns
            .saturating_sub(before.queued_ns)
            .min(off_cpu);
        Sleep {
            asleep_ns: off_cpu - queued_ns,
            queued_ns,
        }
    }
}

#[test]
fn only_a_sleep_is_a_sleep() {
    let meter = SleepMeter::open();
    let asleep = |call: fn()| {
        let before = meter.read();
        let ((), ns) = stopwatch::time(call);
        meter.since(&before, ns).asleep_ns
    };
    assert!(asleep(|| std::thread::sleep(Duration::from_millis(20))) > 0);
    assert!((0..9).any(|_| asleep(std::thread::yield_now) == 0));
}
