//! Another thread of the same program, which only wants to map a page.
//!
//! Faulting pages in and pinning them hold the lock that `mmap` needs, so a server's other threads
//! can stall for as long as one call takes.

use super::counted;
use crate::memory::{Mapping, Memory};
use crate::model::{Context, Error, Measurement, Op, Result};
use crate::sys::stopwatch;
use std::sync::Barrier;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

/// The longest that the bystander waited.
pub const BYSTANDER: Op = Op::new("bystander");
const PAUSE: Duration = Duration::from_millis(1);

/// False for the bystander's op, where it cannot be measured.
pub fn allows(op: &Op) -> bool {
    *op != BYSTANDER || counted::allows_a_bystander()
}

/// Does `work`, with a bystander if this is a round's first iteration. That one is kept out of the
/// medians, so the bystander disturbs none of them.
pub fn beside<T>(
    iteration: u64,
    out: &mut Measurement,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    if iteration > 0 || !allows(&BYSTANDER) {
        return work();
    }
    let (ready, (done, is_done)) = (&Barrier::new(2), mpsc::channel::<()>());
    let watch = move || {
        let page = Mapping::untouched(Memory::reference(), 1);
        ready.wait();
        let (mut page, mut longest) = (page?, 0);
        loop {
            let (unmapped, unmapping) = stopwatch::time(|| page.unmap());
            let (mapped, mapping) = stopwatch::time(|| page.map());
            unmapped.and(mapped).tried("map the bystander's page")?;
            longest = longest.max(unmapping).max(mapping);
            if is_done.recv_timeout(PAUSE) != Err(RecvTimeoutError::Timeout) {
                return Ok::<_, Error>(longest);
            }
        }
    };
    std::thread::scope(|scope| {
        let bystander = std::thread::Builder::new()
            .spawn_scoped(scope, watch)
            .tried("start a thread")?;
        ready.wait();
        let result = work();
        drop(done);
        let result = result?;
        let longest = bystander
            .join()
            .map_err(|_| Error::new("a thread crashed"))??;
        out.add_counting_first(&BYSTANDER, longest).map(|()| result)
    })
}
