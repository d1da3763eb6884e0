//! Timing one call: read the clock, call, read the clock. Every figure of the benchmark is a difference of two [`now`]s.

use super::run_queue::RunQueue;
use super::sleeps::SleepMeter;
use crate::model::{Error, Op, Profile, Result, Sleeps};
use rustix::time::{ClockId, Timespec, clock_gettime};
use std::ops::Range;

/// A reading of CLOCK_MONOTONIC, left unconverted so that no arithmetic falls in the timed span.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(Timespec);

#[inline(always)]
pub fn now() -> Moment {
    Moment(clock_gettime(ClockId::Monotonic))
}

pub fn monotonic_ns() -> u64 {
    now().ns()
}

impl Moment {
    #[inline(always)]
    pub fn since(self, Self(start): Self) -> u64 {
        ((self.0.tv_sec - start.tv_sec) * 1_000_000_000 + (self.0.tv_nsec - start.tv_nsec)) as u64
    }

    fn ns(self) -> u64 {
        self.since(Self(Timespec::default()))
    }
}

#[inline(always)]
fn span<T>(call: impl FnOnce() -> T) -> (T, Range<Moment>) {
    let start = now();
    let result = call();
    let end = now();
    (result, start..end)
}

/// Times a call that no probe is to see.
#[inline(always)]
pub fn time<T>(call: impl FnOnce() -> T) -> (T, u64) {
    let (result, span) = span(call);
    (result, span.end.since(span.start))
}

/// The median time of an empty call. It is recorded, and not subtracted.
pub fn overhead_ns() -> u64 {
    let mut spans = [0; 1001].map(|_| time(|| ()).1);
    *spans.select_nth_unstable(500).1
}

/// Watches timed calls from just outside the two clock reads. The implementations are in `probe`.
pub trait Probe {
    fn before(&self, op: &Op);
    /// `span` has the two readings of the clock.
    fn after(&self, op: &Op, span: Range<u64>);

    /// Returns what it has seen since the last call of this method. That is called once for each case.
    fn take_findings(&self) -> Result<Findings>;
}

#[derive(Default)]
pub struct Findings {
    /// Notes for the case's rows.
    pub remarks: Vec<String>,
    pub profiles: Vec<(Op, Profile)>,
}

/// Times the ops of a case, with its probes looking on.
#[derive(Default)]
pub struct Stopwatch {
    pub probes: Vec<Box<dyn Probe>>,
    /// `None` if the calls' waits for a CPU are not counted.
    pub run_queue: Option<RunQueue>,
    /// With a meter, a call's time leaves out its sleep, which goes into `sleeps`.
    pub meter: Option<SleepMeter>,
    pub sleeps: Sleeps,
}

impl Stopwatch {
    #[inline(always)]
    pub fn time<T>(&self, op: &Op, call: impl FnOnce() -> T) -> (T, u64) {
        let before = self.meter.as_ref().map(|meter| (meter, meter.read()));
        let (result, mut ns) = self.time_transfer(op, call);
        if let Some((meter, before)) = before {
            let sleep = meter.since(&before, ns);
            ns -= sleep.asleep_ns + sleep.queued_ns;
            self.sleeps.add(op, sleep.asleep_ns);
        }
        (result, ns)
    }

    /// Like [`Self::time`], but no sleep is left out. While the thread waits for a completion, Soft-RoCE does the work in others.
    #[inline(always)]
    pub fn time_transfer<T>(&self, op: &Op, call: impl FnOnce() -> T) -> (T, u64) {
        self.run_queue.iter().for_each(RunQueue::before_call);
        self.probes.iter().for_each(|probe| probe.before(op));
        let (result, Range { start, end }) = span(call);
        for probe in self.probes.iter().rev() {
            probe.after(op, start.ns()..end.ns());
        }
        let ns = end.since(start);
        self.run_queue.iter().for_each(|it| it.after_call(op, ns));
        (result, ns)
    }

    /// How long the calls of the chosen ops have waited for a CPU, since this was last asked. `None` if that is not known.
    pub fn take_waits(&self, is_chosen: impl Fn(&Op) -> bool) -> Option<u64> {
        self.run_queue.as_ref()?.take(is_chosen)
    }

    /// Times a call that can fail. `what` completes "cannot ...".
    #[inline(always)]
    pub fn attempt<T>(
        &self,
        op: &Op,
        what: &str,
        call: impl FnOnce() -> std::io::Result<T>,
    ) -> Result<(T, u64)> {
        let (result, ns) = self.time(op, call);
        result
            .map(|value| (value, ns))
            .map_err(|cause| Error::os(what, &cause))
    }
}
