//! Everything that measuring does differently under the counted clock.
//!
//! Native runs average over the kernel's state in their rounds. A counted run has one round, so it
//! holds that state constant instead. Each comment here describes a counted run. On any other
//! clock, each function leaves things as they are.

mod pages;

pub use pages::{merging_state, touched};

use super::buffer::Buffer;
use super::repetitions::Repetitions;
use crate::model::units::MIB;
use crate::model::{Clock, Note};
use crate::sys::sleeps::SleepMeter;
use crate::sys::{files, host};
use std::os::unix::net::UnixDatagram;
use std::sync::LazyLock;
use std::time::Duration;

fn is_counted() -> bool {
    host::clock() == Clock::Counted
}

/// Counts repeat, so one round is enough.
pub fn rounds(usual: u64) -> u64 {
    if is_counted() { 1 } else { usual }
}

/// Fewer repetitions, because a long burst would only measure the kernel's backlog of deferred freeing.
pub fn repetitions(usual: Repetitions) -> Repetitions {
    if is_counted() {
        Repetitions {
            least: 3,
            most: 31,
            budget: Duration::from_millis(30),
        }
    } else {
        usual
    }
}

/// A fixed number of repetitions, for calls that each follow a [`pause`]. A time budget would be spent on sleeping.
pub fn paused_repetitions(usual: Repetitions, buffer: &Buffer) -> Repetitions {
    let bytes = buffer.to_register.length;
    match bytes / buffer.mapping.page_size() {
        _ if !is_counted() || usual.least == usual.most => usual,
        // Now and then a small call takes the allocator's slow path, which is 1% of it.
        _ if bytes <= 2 * MIB => Repetitions::exactly(25),
        // Up to three calls in a row can each take 21,000 instructions more, which is a large
        // share of a call that handles few pages, whether those are base pages or huge ones.
        ..=16_384 => Repetitions::exactly(9),
        _ => Repetitions::exactly(3),
    }
}

/// Sleeps before a timed call, until the kernel has finished the previous call's deferred work. The freeing after an
/// RCU grace period, and its timer tick, would otherwise add up to 65,000 instructions to the timed call.
///
/// The pause is longer than a grace period, and ends just after a tick. It uses a socket's timeout, because that is counted in ticks.
pub fn pause() {
    static SILENT: LazyLock<Option<(UnixDatagram, UnixDatagram)>> = LazyLock::new(|| {
        let (ours, peer) = is_counted().then(UnixDatagram::pair)?.ok()?;
        ours.set_read_timeout(Some(Duration::from_millis(40)))
            .ok()?;
        Some((ours, peer))
    });
    if let Some((socket, _)) = &*SILENT {
        let _ = socket.recv(&mut [0]);
    }
}

/// The counted clock also runs while the CPU is idle, so each call's sleep is taken out of its count.
pub fn sleep_meter() -> Option<SleepMeter> {
    is_counted().then(SleepMeter::open)
}

/// A fixed seed for the order of the cases. Each case changes the kernel's state for the later ones.
pub fn fixed_seed() -> Option<u64> {
    is_counted().then_some(0)
}

/// A note if Soft-RoCE's tree of regions has gained a level since boot, which adds instructions to each call. That
/// happens at serial numbers 64, 4096 and 262,144, and the lab starts above the first. `key` returns the key of a new
/// region, whose bits above the lowest 8 are its serial number.
pub fn numbering_state(key: impl FnOnce() -> Option<u32>) -> Option<Note> {
    let serial = is_counted().then(key)?? >> 8;
    let passed = [1 << 18, 1 << 12]
        .into_iter()
        .find(|&step| serial >= step)?;
    Some(Note::State(format!(
        "Soft-RoCE has numbered over {passed} regions since boot, which makes each call take more instructions"
    )))
}

/// Shortens a long duration, because one counted second takes many real seconds.
pub fn long_run(usual: Duration) -> Duration {
    if is_counted() {
        Duration::from_millis(200)
    } else {
        usual
    }
}

/// Returns a function that confirms a missed deadline. A counted guest's clock jumps ahead while the guest waits for
/// the host, as for a file. So there, `allowed` must also pass on the host's clock, from the function's first call.
pub fn deadline_on_the_host(allowed: Duration) -> impl FnMut() -> bool {
    let mut first_asked = None;
    move || {
        !is_counted()
            || files::number("/sys/class/rtc/rtc0/since_epoch")
                .is_some_and(|now| now > *first_asked.get_or_insert(now) + allowed.as_secs())
    }
}

/// True in a counted run, where the spinning would be counted.
pub fn forbids_polling() -> bool {
    is_counted()
}

/// False in a counted run, because counts do not depend on how busy the host is.
pub fn minds_a_busy_host() -> bool {
    !is_counted()
}

/// False in a counted run, where each buffer comes with its own state of the free pages.
pub fn allows_shared_buffers() -> bool {
    !is_counted()
}

/// False in a counted run, where each region brings Soft-RoCE's tree closer to its next level. See [`numbering_state`].
pub fn allows_extra_regions() -> bool {
    !is_counted()
}

/// Whether a second thread can measure how long `mmap` stalls. False in a counted run, which has only one CPU.
pub fn allows_a_bystander() -> bool {
    !is_counted()
}

/// False in a counted run, because counts have no noise to share, and switching would add instructions.
pub fn allows_turns() -> bool {
    !is_counted()
}

/// Sleeps between two cases, so that the kernel's deferred work from one is not counted in the next. This adds less than 5% to a run's real time.
pub fn settle() {
    if is_counted() {
        std::thread::sleep(Duration::from_millis(200));
    }
}
