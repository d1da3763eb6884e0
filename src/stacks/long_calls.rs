//! Calls that take long: finding them, and saying so while they last.

use super::{Observer, Sighting};
use crate::model::{printable, units};
use crate::sys::process::Process;
use crate::sys::{console, stopwatch};
use std::collections::HashMap;
use std::time::Duration;

/// A call is looked at when it has lasted this long, and again each time that this much more has passed.
pub const LONG: Duration = Duration::from_secs(2);
const MOST_ANNOUNCED: usize = 20;

pub struct LongCall {
    pub sighting: Sighting,
    pub function: String,
    /// 0 if it is not known.
    pub size: u64,
    /// On the monotonic clock. Unless `is_start_known`, this is when the call was first seen.
    pub start_ns: u64,
    pub is_start_known: bool,
}

/// Finds calls in the threads' stacks, look after look.
#[derive(Default)]
pub struct Follower {
    observer: Observer,
    /// For each thread that was in a call at the last look: when it was first seen there, and how often it had slept by then.
    first_seen: HashMap<u32, (u64, Option<u64>)>,
    /// The threads whose stacks could not be read at the last look.
    pub hidden_threads: usize,
}

impl Follower {
    /// Returns the calls that the wanted threads are in. Beside each is `None` if its thread was in no call at the last
    /// look, and otherwise whether the thread has slept ever since.
    pub fn look(
        &mut self,
        pids: &[u32],
        is_wanted: impl Fn(u32) -> bool,
    ) -> Vec<(LongCall, Option<bool>)> {
        let (earlier, mut found) = (std::mem::take(&mut self.first_seen), Vec::new());
        self.hidden_threads = 0;
        for sighting in pids
            .iter()
            .flat_map(|&pid| self.observer.look(pid, &is_wanted))
        {
            self.hidden_threads += usize::from(sighting.syscall.is_none());
            let Some(function) = sighting.call().map(String::from) else {
                continue;
            };
            let before = earlier.get(&sighting.thread).copied();
            let (start_ns, sleeps) = before.unwrap_or((stopwatch::monotonic_ns(), sighting.sleeps));
            self.first_seen.insert(sighting.thread, (start_ns, sleeps));
            let has_not_woken = before.map(|_| !sighting.is_running() && sleeps == sighting.sleeps);
            let size = sighting.size().unwrap_or(0);
            found.push((
                LongCall {
                    sighting,
                    function,
                    size,
                    start_ns,
                    is_start_known: false,
                },
                has_not_woken,
            ));
        }
        found
    }
}

impl LongCall {
    /// As in "ibv_reg_mr of 8 MiB, from load (app)".
    pub fn name(&self, caller: &str) -> String {
        format!(
            "{}{}, from {caller}",
            self.function,
            units::of_size(self.size)
        )
    }

    /// As in "has run for at least 3 s".
    pub fn age(&self) -> String {
        let ns = stopwatch::monotonic_ns().saturating_sub(self.start_ns);
        let bound = if self.is_start_known { "" } else { "at least " };
        format!("has run for {bound}{}", units::duration(ns as f64))
    }

    /// The note of a call that never returned.
    pub fn note(&self) -> String {
        let earlier = if self.is_start_known {
            ""
        } else {
            "That counts from when mrbench first saw it. "
        };
        format!(
            "{earlier}At the last look, its thread {}",
            self.sighting.doing()
        )
    }
}

/// The long call of each thread.
#[derive(Default)]
pub struct LongCalls {
    pub by_thread: HashMap<u32, LongCall>,
    announced: usize,
}

impl LongCalls {
    /// Prints a line if the call is new, or if its thread now does something else.
    pub fn add(&mut self, call: LongCall, caller: &str) {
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
                "{} in {} (pid {pid}), {}. Thread {thread} {}.",
                call.name(caller),
                Process::with_id(pid).name().unwrap_or_default(),
                call.age(),
                call.sighting.doing()
            )));
        }
        self.by_thread.insert(thread, call);
    }
}
