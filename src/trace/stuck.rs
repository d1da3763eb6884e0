//! Calls that take long: saying so while they last, and keeping what their threads were doing for the summary.

use crate::model::{printable, units};
use crate::stacks::Sighting;
use crate::sys::{console, files};
use crate::trace::findings::Site;
use std::collections::HashMap;
use std::time::Duration;

/// A call is looked at when it has lasted this long, and again each time that this much more has passed.
pub const LONG: Duration = Duration::from_secs(2);
const MOST_ANNOUNCED: usize = 20;

pub struct LongCall {
    pub sighting: Sighting,
    /// On the monotonic clock. Unless `is_start_known`, this is when the call was first seen.
    pub start_ns: u64,
    pub is_start_known: bool,
}

/// The long call of each thread.
#[derive(Default)]
pub struct LongCalls {
    pub by_thread: HashMap<u32, LongCall>,
    announced: usize,
}

impl LongCall {
    /// The note of a call that never returned.
    pub fn note(&self) -> String {
        let earlier = if self.is_start_known {
            ""
        } else {
            "It may have begun earlier. "
        };
        format!(
            "{earlier}When last seen, its thread {}",
            self.sighting.doing()
        )
    }
}

impl LongCalls {
    /// Prints a line if the call is new, or if its thread now does something else.
    pub fn add(&mut self, call: LongCall, (function, size, site): (&str, u64, Site), now: u64) {
        let Sighting {
            pid,
            thread,
            activity,
            ..
        } = call.sighting;
        let earlier = self.by_thread.get(&thread);
        let is_news = earlier
            .is_none_or(|it| (it.start_ns, it.sighting.activity) != (call.start_ns, activity));
        if is_news && self.announced < MOST_ANNOUNCED {
            self.announced += 1;
            console::warn(printable(&format!(
                "{function}{}, from {site} in {} (pid {pid}), has run for {}{}. Thread {thread} {}.",
                units::of_size(size),
                files::text(format!("/proc/{pid}/comm")).unwrap_or_default(),
                if call.is_start_known { "" } else { "at least " },
                units::duration(now.saturating_sub(call.start_ns) as f64),
                call.sighting.doing()
            )));
        }
        self.by_thread.insert(thread, call);
    }
}
