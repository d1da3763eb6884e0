//! The registrations that a process is in the middle of.

use crate::model::units::{duration, of_size};
use crate::stacks::{Activity, Observer, Sighting};
use serde::Serialize;
use std::time::{Duration, Instant};

/// A call is looked at again after this long, to tell whether it is getting anywhere.
const PAUSE: Duration = Duration::from_secs(1);

#[derive(Serialize)]
pub struct CallUnderWay {
    thread: u32,
    function: String,
    size_bytes: Option<u64>,
    caller: Option<String>,
    /// For how long the thread was seen not to wake. When the call began is not known.
    asleep_ns: Option<u64>,
    activity: Activity,
    doing: String,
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
        let mut observer = Observer::default();
        let (mut first, began) = (observer.look(pid, |_| true), Instant::now());
        let hidden_threads = first.iter().filter(|it| it.syscall.is_none()).count();
        first.retain(|it| it.call().is_some());
        if !first.is_empty() {
            std::thread::sleep(PAUSE);
        }
        let (ns, earlier) = (began.elapsed().as_nanos() as u64, |thread| {
            first.iter().find(|it| it.thread == thread)
        });
        let call = |it: &Sighting| {
            let has_not_woken =
                it.activity != Activity::Running && earlier(it.thread)?.sleeps == it.sleeps;
            Some(CallUnderWay {
                thread: it.thread,
                function: it.call()?.into(),
                size_bytes: it.size(),
                caller: it
                    .callers()
                    .last()
                    .map(|it| format!("{} ({})", it.function, it.library)),
                asleep_ns: has_not_woken.then_some(ns),
                activity: it.activity,
                doing: it.doing(),
            })
        };
        let second = observer.look(pid, |thread| earlier(thread).is_some());
        Self {
            calls_under_way: second.iter().filter_map(call).collect(),
            hidden_threads,
        }
    }

    pub fn lines(&self) -> Vec<String> {
        let calls = self.calls_under_way.iter().map(|it| {
            let caller = it.caller.as_ref().map(|it| format!(", from {it}"));
            let length = it
                .asleep_ns
                .map_or("It was in such a call a second earlier too".into(), |ns| {
                    format!("It has not woken for at least {}", duration(ns as f64))
                });
            format!(
                "Thread {} is in {}{}{}, and {}. {length}.",
                it.thread,
                it.function,
                of_size(it.size_bytes.unwrap_or(0)),
                caller.unwrap_or_default(),
                it.doing
            )
        });
        let hidden = (self.hidden_threads > 0).then(|| {
            format!("Threads whose stacks could not be read: {}. They may be in a call. Reading them can need root.", self.hidden_threads)
        });
        calls.chain(hidden).collect()
    }
}
