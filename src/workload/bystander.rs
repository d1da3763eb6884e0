//! A second thread that maps pages during a registration, to measure how long the program's other threads stall.
//!
//! Faulting pages in and pinning them hold the lock that `mmap` needs, so that stall can be as long as one call.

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

/// Whether `op` can be measured on this clock. The bystander's op cannot be counted.
pub fn allows(op: &Op) -> bool {
    *op != BYSTANDER || counted::allows_a_bystander()
}

/// Runs `work`. In a round's first iteration, a bystander runs beside it. That iteration is left out of the medians, so
/// the bystander does not affect them.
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
