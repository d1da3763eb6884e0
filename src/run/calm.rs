//! Waiting for a busy host. A neighbour on the same core slows every call down for seconds at a
//! time, and no statistic can remove that afterwards.

use crate::sys::signals;
use crate::workload::control::BUSY;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

/// A run waits for at most this multiple of the time that it spends measuring. A default sweep then takes about a minute at most.
pub const PATIENCE: f64 = 2.0;
/// The same limit for `cargo bench`, which measures for twice as long, and so also takes about a minute at most.
pub const PATIENCE_IN_BATCHES: f64 = 0.5;
/// This many quick loops in a row end a wait. Fewer are often just a gap in the neighbour's work.
const CALM_LOOPS: u32 = 16;

/// A run's history of control loops and waits. It is sent to the measuring process and back with each case.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Watch {
    /// The control loop's least time so far.
    pub least_ns: Option<u64>,
    is_busy: bool,
    pub measured: Duration,
    pub waited: Duration,
}

impl Watch {
    /// Records one time of the control loop.
    pub fn see(&mut self, ns: u64) {
        let least = *self.least_ns.insert(self.least_ns.unwrap_or(ns).min(ns));
        self.is_busy = ns as f64 > least as f64 * BUSY;
    }

    /// Waits until the control loop is fast again, or the patience is used up. The wait spins, because a CPU is slow after a sleep.
    pub fn await_calm(&mut self, patience: f64, mut time_loop: impl FnMut() -> u64) {
        if !self.is_busy {
            return;
        }
        let patience = self.measured.mul_f64(patience).saturating_sub(self.waited);
        let (started, mut in_a_row) = (Instant::now(), 0);
        while in_a_row < CALM_LOOPS && started.elapsed() < patience && signals::checkpoint().is_ok()
        {
            self.see(time_loop());
            in_a_row = if self.is_busy { 0 } else { in_a_row + 1 };
        }
        self.waited += started.elapsed();
    }

    /// A message for the user, if the run has waited long.
    pub fn note(&self) -> Option<String> {
        let seconds = self.waited.as_secs();
        (seconds > 0).then(|| {
            format!("waited {seconds} s for a busy host. --no-wait (cargo bench: MRBENCH_NO_WAIT=1) measures at once, and is noisier")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many loops a wait makes. `seen` are the earlier loops' times, and `coming` those during the wait, followed by 100 ns each.
    fn loops(measured: Duration, seen: &[u64], coming: &[u64]) -> usize {
        let mut watch = Watch {
            measured,
            ..Watch::default()
        };
        seen.iter().for_each(|&ns| watch.see(ns));
        let mut made = 0;
        watch.await_calm(PATIENCE, || {
            made += 1;
            coming.get(made - 1).copied().unwrap_or(100)
        });
        made
    }

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn a_calm_host_is_not_waited_for() {
        for seen in [&[][..], &[100, 114], &[100, 130, 100], &[130, 130], &[0, 0]] {
            assert_eq!(loops(HOUR, seen, &[]), 0);
        }
    }

    #[test]
    fn a_gap_in_a_busy_period_does_not_end_the_wait() {
        assert_eq!(loops(HOUR, &[100, 130], &[130, 100, 100, 130]), 4 + 16);
    }

    #[test]
    fn a_wait_learns_what_calm_is() {
        let coming = [[100].as_slice(), &[120; 20]].concat();
        assert_eq!(loops(HOUR, &[120, 150], &coming), 21 + 16);
    }

    #[test]
    fn only_a_long_wait_is_mentioned() {
        let note = |ms| {
            let watch = Watch {
                waited: Duration::from_millis(ms),
                ..Watch::default()
            };
            watch.note().unwrap_or_default()
        };
        assert_eq!(note(900), "");
        assert!(note(30_000).starts_with("waited 30 s for a busy host. --no-wait"));
    }

    #[test]
    fn a_host_that_stays_busy_uses_the_patience_up() {
        let mut watch = Watch {
            measured: Duration::from_millis(1),
            ..Watch::default()
        };
        [100, 130].into_iter().for_each(|ns| watch.see(ns));
        watch.await_calm(PATIENCE, || 130);
        assert!(watch.waited >= Duration::from_millis(2));
        watch.await_calm(PATIENCE, || unreachable!("no patience is left"));
    }
}
