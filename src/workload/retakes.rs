//! Making a call again if it waited for a CPU, so that an average is of the call and not of the scheduler.

use super::bench::Bench;
use crate::model::{Measurement, Op, Result, Row};
use crate::sys::run_queue::{BRIEF_NS, RunQueue};
use crate::sys::signals;
use std::time::Instant;

/// A call may be made this many times, even when the run's time for more tries (`Settings::patience`) is used up. A call that is shorter than a time slice
/// seldom needs more.
const TRIES: u32 = 6;

/// Decides which of a case's calls are kept.
pub struct Retakes<'a> {
    bench: &'a Bench,
    /// For each op: its wait in the latest try, and the least time that it has taken without its wait.
    ops: Vec<(Option<u64>, u64)>,
    /// When the first call ended, and how long the thread had waited by then.
    began: Option<(Instant, u64)>,
    /// How often the current call has been thrown away, and when the last of those tries ended.
    thrown_away: Option<(u32, Instant)>,
}

impl<'a> Retakes<'a> {
    pub fn new(bench: &'a Bench) -> Self {
        Self {
            bench,
            ops: Vec::new(),
            began: None,
            thrown_away: None,
        }
    }

    /// Takes the times of the calls that have just been made, one for each op. Adds them to `out` and returns true, or
    /// returns false if they should be made again.
    pub fn keep(&mut self, times: &[(Op, u64)], out: &mut Measurement) -> Result<bool> {
        // The first call on a buffer cannot be made again.
        let is_first = self.ops.is_empty();
        self.ops.resize(times.len(), (None, u64::MAX));
        let (mut has_waited, mut is_slow) = (false, false);
        for ((op, ns), (waited, least)) in times.iter().zip(&mut self.ops) {
            *waited = self.bench.stopwatch.take_waits(|timed| timed.row() == op);
            let waited = waited.unwrap_or(0).min(*ns);
            *least = (ns - waited).min(*least);
            has_waited |= 100.0 * waited as f64 > Row::MOST_QUEUED_PERCENT * *ns as f64;
            // A long call is the likeliest to be preempted. Throwing those away would hide a driver's stalls.
            is_slow |= ns - waited > 2 * *least + BRIEF_NS;
        }
        self.record_the_rounds_wait(out);
        let tries = self.charge(out);
        let has_time = |patience| tries < TRIES || self.bench.retaken.get() < patience;
        let may_repeat = !is_first && self.bench.settings.patience.is_some_and(has_time);
        if has_waited && !is_slow && may_repeat {
            self.thrown_away = Some((tries, Instant::now()));
            return signals::checkpoint().map(|()| false);
        }
        for ((op, _), (waited, _)) in times.iter().zip(&self.ops).filter(|_| !is_first) {
            out.series_mut(op)?.add_wait(*waited);
        }
        out.add(times).map(|()| true)
    }

    /// Other work on the CPU also empties its caches, which slows even the calls that did not wait.
    fn record_the_rounds_wait(&mut self, out: &mut Measurement) {
        let Some(waited) = self
            .bench
            .stopwatch
            .run_queue
            .as_ref()
            .map(RunQueue::all_waits)
        else {
            return;
        };
        let (since, earlier) = *self.began.get_or_insert((Instant::now(), waited));
        let share = (waited - earlier) as f64 / since.elapsed().as_nanos().max(1) as f64;
        out.queued_percent = Some(100.0 * share.min(1.0));
    }

    /// Charges the latest try to the run's patience, if it was past the first [`TRIES`]. Returns the number of tries so far.
    fn charge(&mut self, out: &mut Measurement) -> u32 {
        let Some((tries, since)) = self.thrown_away.take() else {
            return 1;
        };
        if tries >= TRIES {
            let spent = since.elapsed();
            self.bench.retaken.update(|all| all + spent);
            out.retaken += spent;
        }
        tries + 1
    }
}
