//! How long timed calls waited for a CPU. The kernel counts that for each thread, in its `schedstat` file.

use crate::model::Op;
use std::cell::{Cell, RefCell};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

/// A shorter wait does not count. A call that sleeps, as a NIC's does, waits for some microseconds each time it wakes, even
/// on an idle host. A wait for another process's time slice is longer than this.
pub const BRIEF_NS: u64 = 500_000;

/// Watches the calls of the thread that opened it. It reads the file only between calls, and seldom between short ones.
pub struct RunQueue {
    file: File,
    /// When the file was last read, and the thread's total wait then.
    reading: Cell<(Instant, u64)>,
    /// All the waits that were not brief, in calls and between them.
    all_waits: Cell<u64>,
    /// For each op that has been timed, its waits that have not been taken yet.
    waits: RefCell<Vec<(Op, u64)>>,
}

impl RunQueue {
    /// `None` if the kernel does not count the waits.
    pub fn open() -> Option<Self> {
        let queue = Self {
            file: File::open("/proc/thread-self/schedstat").ok()?,
            reading: Cell::new((Instant::now(), 0)),
            all_waits: Cell::new(0),
            waits: RefCell::default(),
        };
        queue.read().map(|_| queue)
    }

    /// All that the thread has waited since it began.
    pub fn total(&self) -> Option<u64> {
        let mut text = [0; 64];
        let length = self.file.read_at(&mut text, 0).ok()?;
        // This allocates nothing, which could change what the next call's own allocations cost.
        str::from_utf8(&text[..length])
            .ok()?
            .split(' ')
            .nth(1)?
            .parse()
            .ok()
    }

    /// Returns the wait since the last reading, or 0 if that was brief.
    fn read(&self) -> Option<u64> {
        let total = self.total()?;
        let (_, earlier) = self.reading.replace((Instant::now(), total));
        let waited = Some(total.saturating_sub(earlier)).filter(|&it| it >= BRIEF_NS);
        self.all_waits.update(|all| all + waited.unwrap_or(0));
        waited.or(Some(0))
    }

    pub fn all_waits(&self) -> u64 {
        self.all_waits.get()
    }

    /// Keeps the reading fresh, so that the waits before a call can add less than [`BRIEF_NS`] to the call's own.
    pub fn before_call(&self) {
        if self.reading.get().0.elapsed() >= Duration::from_nanos(BRIEF_NS) {
            self.read();
        }
    }

    /// `ns` is the call's time.
    pub fn after_call(&self, op: &Op, ns: u64) {
        let waited = (ns >= BRIEF_NS).then(|| self.read()).flatten();
        let waited = waited.unwrap_or(0).min(ns);
        let mut waits = self.waits.borrow_mut();
        match waits.iter_mut().find(|(known, _)| known == op) {
            Some((_, total)) => *total += waited,
            None => waits.push((op.clone(), waited)),
        }
    }

    /// Returns and forgets the waits of the chosen ops. `None` if no such op has been timed.
    pub fn take(&self, is_chosen: impl Fn(&Op) -> bool) -> Option<u64> {
        let mut waits = self.waits.borrow_mut();
        let chosen = waits.iter_mut().filter(|(op, _)| is_chosen(op));
        chosen
            .map(|(_, ns)| std::mem::take(ns))
            .reduce(|a, b| a + b)
    }
}
