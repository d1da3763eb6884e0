//! Pinned threads that go through timed phases together.

use super::counted;
use crate::memory::placement;
use crate::model::{Context, Error, Op, Result, Sleeps};
use crate::sys::ranges::Set;
use crate::sys::sleeps::Sleep;
use crate::sys::stopwatch::{self, Moment};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread;

/// When one thread began and ended a phase.
#[derive(Clone, Copy)]
pub struct Span {
    start: Moment,
    end: Moment,
    sleep: Sleep,
}

/// Runs `work` on a thread for each task, pinned to the `cpus` in turn. Returns each phase's wall
/// time, from the first thread's start to the last one's end. Under the counted clock, the time in which no thread ran
/// because of a sleep is left out, and goes into `sleeps` under the phase's op.
pub fn run<T: Send, const PHASES: usize>(
    (sleeps, ops): (&Sleeps, [&Op; PHASES]),
    cpus: &Set,
    tasks: Vec<T>,
    work: impl Fn(T, &Gate) -> Result<[Span; PHASES]> + Sync,
) -> Result<[u64; PHASES]> {
    let (gate, work) = (&Gate::new(tasks.len()), &work);
    let outcomes = thread::scope(|scope| {
        let mut threads = Vec::new();
        for (task, &cpu) in tasks.into_iter().zip(cpus.iter().cycle()) {
            let member = Member(gate);
            let thread = thread::Builder::new().spawn_scoped(scope, move || {
                let _member = member;
                placement::run_on(&[cpu].into()).and_then(|()| work(task, gate))
            });
            threads.push(thread.tried("start the threads")?);
        }
        let joined = threads.into_iter().map(|thread| {
            thread
                .join()
                .unwrap_or_else(|_| Err(Error::new("a thread crashed")))
        });
        Ok::<_, Error>(joined.collect::<Vec<_>>())
    })?;
    // Report the first real error, and not that of a thread which stopped because another had failed.
    if let Some(cause) = outcomes
        .iter()
        .filter_map(|outcome| outcome.as_ref().err())
        .find(|&error| *error != left_behind())
    {
        return Err(cause.clone());
    }
    let spans: Vec<_> = outcomes.into_iter().collect::<Result<_>>()?;
    Ok(std::array::from_fn(|phase| {
        let start = spans.iter().map(|own| own[phase].start).min();
        let end = spans.iter().map(|own| own[phase].end).max();
        let wall = start.zip(end).map_or(0, |(start, end)| end.since(start));
        let own = spans.iter().map(|own| own[phase]);
        if own.clone().all(|it| it.sleep.asleep_ns == 0) {
            return wall;
        }
        let running =
            own.map(|it| it.end.since(it.start) - it.sleep.asleep_ns - it.sleep.queued_ns);
        let running = wall.min(running.sum());
        sleeps.add(ops[phase], wall - running);
        running
    }))
}

fn left_behind() -> Error {
    Error::new("another thread ended early")
}

/// A barrier that opens with an error once any thread has left, so that none waits for ever.
pub struct Gate {
    threads: usize,
    state: Mutex<GateState>,
    changed: Condvar,
    awake: AtomicUsize,
}

#[derive(Default)]
struct GateState {
    /// The number of arrivals at the barrier, over all phases.
    arrivals: usize,
    someone_left: bool,
}

impl Gate {
    fn new(threads: usize) -> Self {
        Self {
            threads,
            state: Mutex::default(),
            changed: Condvar::new(),
            awake: AtomicUsize::new(0),
        }
    }

    /// Runs `phase` once every thread is here.
    pub fn phase<T>(&self, phase: impl FnOnce() -> T) -> Result<(T, Span)> {
        let everyone = self.wait()?;
        // Sleepers are woken one by one, so they spin until all are awake.
        self.awake.fetch_add(1, Ordering::AcqRel);
        while self.awake.load(Ordering::Acquire) < everyone {
            thread::yield_now();
        }
        let meter = counted::sleep_meter().map(|meter| (meter.read(), meter));
        let start = stopwatch::now();
        let result = phase();
        let end = stopwatch::now();
        let sleep = meter.map(|(before, meter)| meter.since(&before, end.since(start)));
        let sleep = sleep.unwrap_or_default();
        Ok((result, Span { start, end, sleep }))
    }

    /// Returns the number of arrivals that completes this phase.
    fn wait(&self) -> Result<usize> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.arrivals += 1;
        let everyone = state.arrivals.next_multiple_of(self.threads);
        if state.arrivals == everyone {
            self.changed.notify_all();
        }
        let state = self.changed.wait_while(state, |state| {
            state.arrivals < everyone && !state.someone_left
        });
        let arrived = state.unwrap_or_else(PoisonError::into_inner).arrivals >= everyone;
        if arrived {
            Ok(everyone)
        } else {
            Err(left_behind())
        }
    }
}

/// Tells the gate when its thread ends, whether it returns, panics, or never starts.
struct Member<'a>(&'a Gate);

impl Drop for Member<'_> {
    fn drop(&mut self) {
        self.0
            .state
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .someone_left = true;
        self.0.changed.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs four threads, of which one calls `mishap` between two phases.
    fn with(mishap: fn() -> Result<()>) -> Result<[u64; 2]> {
        run(
            (&Sleeps::default(), [&Op::REG, &Op::DEREG]),
            &crate::sys::cpus::allowed()?,
            vec![false, false, true, false],
            |unlucky, gate| {
                let ((), first) = gate.phase(|| ())?;
                if unlucky {
                    mishap()?;
                }
                Ok([first, gate.phase(|| ())?.1])
            },
        )
    }

    #[test]
    fn a_thread_that_panics_or_fails_leaves_nobody_waiting() {
        assert!(with(|| Ok(())).is_ok());
        assert_eq!(
            with(|| panic!("on purpose")),
            Err(Error::new("a thread crashed"))
        );
        assert_eq!(
            with(|| Err(Error::new("the cause"))),
            Err(Error::new("the cause"))
        );
    }
}
