//! Finding long calls during a watch. The probes miss one that began before the watch, or that waits outside the kernel's verbs.
//! So the threads that hit no probe are looked at.

use super::threads::Threads;
use crate::stacks::{Follower, LONG, LongCall, LongCalls};
use crate::sys::stopwatch::monotonic_ns;
use crate::trace::findings::Site;
use itertools::Itertools;
use std::collections::HashSet;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

pub struct Lookout {
    /// Takes the processes to look at, and the threads to leave out. Another thread looks, because that can block.
    orders: Sender<(Vec<u32>, HashSet<u32>)>,
    answers: Receiver<Vec<(LongCall, Option<bool>)>>,
    /// `None` while a look is going on.
    next_ns: Option<u64>,
    pub found: LongCalls,
}

impl Lookout {
    pub fn new() -> Self {
        let ((orders, taken), (given, answers)) =
            (channel::<(Vec<u32>, HashSet<u32>)>(), channel());
        let _ = std::thread::Builder::new().spawn(move || {
            let mut follower = Follower::default();
            taken.iter().try_for_each(|(pids, busy)| {
                given.send(follower.look(&pids, |it| !busy.contains(&it)))
            })
        });
        Self {
            orders,
            answers,
            next_ns: Some(0),
            found: LongCalls::default(),
        }
    }

    /// Orders a look if one is due, and takes its answer if that has come. With `patience`, it looks now, and waits that long.
    /// Returns the long calls that have ended, and that the probes did not time.
    pub fn keep_up(
        &mut self,
        pids: impl Iterator<Item = u32>,
        threads: &mut Threads,
        patience: Option<Duration>,
    ) -> Vec<LongCall> {
        let (now, long) = (monotonic_ns(), LONG.as_nanos() as u64);
        if self
            .next_ns
            .take_if(|ns| now >= *ns || patience.is_some())
            .is_some()
        {
            let mut busy = std::mem::take(&mut threads.busy);
            let old = threads
                .under_way
                .values()
                .filter(|it| it.start_ns + long <= now);
            let pids = old
                .inspect(|it| _ = busy.remove(&it.thread))
                .map(|it| it.pid)
                .chain(pids)
                .unique()
                .collect();
            let _ = self.orders.send((pids, busy));
        }
        let Ok(calls) = self.answers.recv_timeout(patience.unwrap_or_default()) else {
            return Vec::new();
        };
        self.next_ns = Some(now + long);
        let mut lasting = HashSet::new();
        for (mut call, again) in calls
            .into_iter()
            .filter(|it| !threads.busy.contains(&it.0.sighting.thread))
        {
            if let Some(probed) = threads.under_way.get(&call.sighting.thread) {
                (call.start_ns, call.is_start_known) = (probed.start_ns, true);
                call.size = probed.request.map_or(call.size, |it| it.length);
            }
            if call.is_start_known || again.is_some() {
                lasting.insert(call.sighting.thread);
                let site = Site::of(call.sighting.callers());
                self.found.add(call, &site.to_string());
            }
        }
        let ended = self
            .found
            .by_thread
            .extract_if(|thread, _| !lasting.contains(thread));
        ended
            .map(|it| it.1)
            .filter(|it| !it.is_start_known)
            .collect()
    }
}
