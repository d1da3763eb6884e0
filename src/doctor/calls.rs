//! The registrations that a process is in the middle of.

use crate::stacks::{Activity, Follower, LongCall};
use serde::Serialize;
use std::time::Duration;

/// A call is looked at again after this long, to tell whether it is getting anywhere.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct CallUnderWay {
    thread: u32,
    function: String,
    caller: String,
    activity: Activity,
    sentence: String,
}

#[derive(Default, Serialize)]
pub struct Calls {
    pub calls_under_way: Vec<CallUnderWay>,
    /// The threads whose stacks could not be read.
    pub hidden_threads: usize,
}

impl Calls {
    /// The calls that a thread is in at two looks.
    pub fn of(pid: u32) -> Self {
        let mut follower = Follower::default();
        let first: Vec<_> = follower
            .look(&[pid], |_| true)
            .iter()
            .map(|it| it.0.sighting.thread)
            .collect();
        let hidden_threads = follower.hidden_threads;
        if !first.is_empty() {
            std::thread::sleep(PAUSE);
        }
        let second = follower.look(&[pid], |it| first.contains(&it)).into_iter();
        let calls_under_way =
            second.map(|(call, has_not_woken)| CallUnderWay::of(call, has_not_woken == Some(true)));
        Self {
            calls_under_way: calls_under_way.collect(),
            hidden_threads,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let hidden = (self.hidden_threads > 0).then(|| {
            format!("Threads whose stacks could not be read: {}. They may be in a call. Reading them can need root.", self.hidden_threads)
        });
        let calls = self.calls_under_way.iter().map(|it| it.sentence.clone());
        calls.chain(hidden).collect()
    }
}

impl CallUnderWay {
    /// A thread that has woken may have been in another call at the first look.
    fn of(call: LongCall, has_not_woken: bool) -> Self {
        let (seen, thread) = (&call.sighting, call.sighting.thread);
        let caller = seen.callers().last().map_or("unknown".into(), |it| {
            format!("{} ({})", it.function, it.library)
        });
        let age = if has_not_woken {
            call.age()
        } else {
            "was under way at two looks, a second apart".into()
        };
        Self {
            sentence: format!(
                "{}, {age}. Thread {thread} {}.",
                call.name(&caller),
                seen.doing()
            ),
            activity: seen.activity,
            thread,
            caller,
            function: call.function,
        }
    }
}
