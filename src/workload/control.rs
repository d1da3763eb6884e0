//! A fixed userspace loop that is timed after each case. No kernel or NIC can change its cost, so a
//! change in it shows that the host itself became slower or faster.

use crate::sys::stopwatch::time;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering};

/// The loop's name in control.csv.
pub const NAME: &str = "atomics";

static COUNTERS: [AtomicU64; 8192] = [const { AtomicU64::new(0) }; 8192];

/// Times the loop. It increments one atomic counter in each cache line, much as pinning does for each page.
pub fn time_loop() -> u64 {
    let count = || {
        for counter in black_box(&COUNTERS).iter().step_by(8) {
            counter.fetch_add(1, Ordering::SeqCst);
        }
    };
    let mut times = [(); 15].map(|()| time(count).1);
    *times.select_nth_unstable(7).1
}
