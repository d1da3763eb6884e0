//! Everything that measuring does differently under the counted clock.
//!
//! Native runs average over the kernel's state in their rounds. A counted run has one round, so it
//! fixes that state instead. On any other clock each function here leaves things as they are.

mod layout;

pub use layout::{layout_state, touched};

use super::buffer::Buffer;
use super::repetitions::Repetitions;
use crate::model::units::MIB;
use crate::model::{Clock, Note};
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

/// A long burst would only measure the kernel's backlog of freeing.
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

/// For calls that each come after a [`pause`]. The time budget would go on sleeping.
pub fn paused_repetitions(usual: Repetitions, buffer: &Buffer) -> Repetitions {
    let bytes = buffer.to_register.length;
    match bytes / buffer.mapping.page_size() {
        _ if !is_counted() || usual.least == usual.most => usual,
        // Now and then a small call takes the allocator's slow path, which is 1% of it.
        _ if bytes <= 2 * MIB => Repetitions::exactly(25),
        // Up to three calls in a row can each take 21,000 instructions more, which shows in any
        // call on few pages, however large those are.
        ..=16_384 => Repetitions::exactly(9),
        _ => Repetitions::exactly(3),
    }
}

/// Comes before a timed call. What the last call left to be freed after an RCU grace period, and
/// the timer tick that frees it, would otherwise land in this one: up to 65,000 instructions.
///
/// It outlasts a grace period and ends just after a tick. A socket's timeout is counted in ticks,
/// which that of a sleep is not.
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

/// For a plan whose cases change the kernel's state for good, and so must come in the same order.
pub fn fixed_seed() -> Option<u64> {
    is_counted().then_some(0)
}

/// Soft-RoCE keeps regions in a tree by serial number, which gains a level at each power of 64.
/// The lab starts past the first. `key` gives that of a new region, and may fail.
pub fn numbering_state(key: impl FnOnce() -> Option<u32>) -> Option<Note> {
    let serial = is_counted().then(key)?? >> 8;
    let passed = [1 << 18, 1 << 12]
        .into_iter()
        .find(|&step| serial >= step)?;
    Some(Note::State(format!(
        "Soft-RoCE has numbered over {passed} regions since boot, which makes each call take more instructions"
    )))
}

/// A counted second takes many real ones.
pub fn long_run(usual: Duration) -> Duration {
    if is_counted() {
        Duration::from_millis(200)
    } else {
        usual
    }
}

/// A guest's clock jumps ahead while it waits for the host, as for a file. So once a deadline has
/// passed in the guest, it must pass on the host too. The function returned says whether it has.
pub fn deadline_on_the_host(allowed: Duration) -> impl FnMut() -> bool {
    let mut first_asked = None;
    move || {
        !is_counted()
            || files::number("/sys/class/rtc/rtc0/since_epoch")
                .is_some_and(|now| now > *first_asked.get_or_insert(now) + allowed.as_secs())
    }
}

/// On the guest's one CPU, polling would count the spinning.
pub fn forbids_polling() -> bool {
    is_counted()
}

/// Counts do not depend on how busy the host is.
pub fn needs_control_loop() -> bool {
    !is_counted()
}

/// Each buffer needs its layout made and checked.
pub fn allows_shared_buffers() -> bool {
    !is_counted()
}

/// Each region that Soft-RoCE numbers brings the next level of its tree nearer.
pub fn allows_extra_regions() -> bool {
    !is_counted()
}

/// On the guest's one CPU, a thread always waits for the others.
pub fn allows_a_bystander() -> bool {
    !is_counted()
}

/// Counts gain nothing from taking turns, and switching would add to them.
pub fn allows_turns() -> bool {
    !is_counted()
}

/// With one CPU, the kernel's deferred work from the last case would be counted into this one.
/// Idle time costs a counted guest less than 5%.
pub fn settle() {
    if is_counted() {
        std::thread::sleep(Duration::from_millis(200));
    }
}
