//! Finding long calls during a watch. The probes miss one that began before the watch, or that waits outside the kernel's verbs.
//! So the threads that hit no probe are looked at.

use super::threads::Threads;
use crate::stacks::{Observer, Sighting};
use crate::trace::findings::Site;
use crate::trace::recording::monotonic_ns;
use crate::trace::stuck::{LONG, LongCall, LongCalls};
use std::collections::{HashMap, HashSet};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

pub struct Lookout {
    /// Takes the processes to look at, and the threads to leave out. Another thread looks, because that can block.
    orders: Sender<(Vec<u32>, HashSet<u32>)>,
    answers: Receiver<Vec<Sighting>>,
    /// When the last look was ordered, and whether it is still going on.
    ordered: Option<(u64, bool)>,
    /// For each thread that was in a call at the last look, when it was first seen there.
    first_seen: HashMap<u32, u64>,
    pub found: LongCalls,
}

impl Lookout {
    pub fn new() -> Self {
        let ((orders, taken), (given, answers)) =
            (channel::<(Vec<u32>, HashSet<u32>)>(), channel());
        let _ = std::thread::Builder::new().spawn(move || {
            let mut observer = Observer::default();
            for (pids, busy) in taken {
                let all = pids
                    .into_iter()
                    .flat_map(|pid| observer.look(pid, |it| !busy.contains(&it)));
                let _ = given.send(all.filter(|it| it.call().is_some()).collect());
            }
        });
        Self {
            orders,
            answers,
            ordered: None,
            first_seen: HashMap::new(),
            found: LongCalls::default(),
        }
    }

    /// Orders a look if one is due, and takes its answer if that has come. With `patience`, it looks now, and waits that long.
    pub fn keep_up(
        &mut self,
        pids: impl FnOnce() -> Vec<u32>,
        threads: &mut Threads,
        patience: Option<Duration>,
    ) {
        let (now, long) = (monotonic_ns(), LONG.as_nanos() as u64);
        if self
            .ordered
            .is_none_or(|(ns, is_on)| !is_on && (patience.is_some() || now >= ns + long))
        {
            let mut pids = pids();
            pids.extend(threads.pids_in_calls_since(now.saturating_sub(long)));
            pids.sort_unstable();
            pids.dedup();
            let mut busy = std::mem::take(&mut threads.busy);
            self.first_seen.retain(|thread, _| !busy.contains(thread));
            busy.retain(|&thread| {
                threads
                    .call_of(thread)
                    .is_none_or(|it| it.start_ns + long / 2 > now)
            });
            let _ = self.orders.send((pids, busy));
            self.ordered = Some((now, true));
        }
        let (Ok(sightings), Some((ns, _))) = (
            self.answers.recv_timeout(patience.unwrap_or_default()),
            self.ordered,
        ) else {
            return;
        };
        self.ordered = Some((ns, false));
        let (earlier, mut ended) = (
            std::mem::take(&mut self.first_seen),
            HashSet::<u32>::from_iter(self.found.by_thread.keys().copied()),
        );
        for sighting in sightings
            .into_iter()
            .filter(|it| !threads.busy.contains(&it.thread))
        {
            let (thread, probed) = (sighting.thread, threads.call_of(sighting.thread));
            let start_ns = probed
                .map(|it| it.start_ns)
                .or(earlier.get(&thread).copied());
            self.first_seen.insert(thread, start_ns.unwrap_or(now));
            if let Some(start_ns) = start_ns {
                let size = probed
                    .and_then(|it| Some(it.request?.length))
                    .or(sighting.size());
                let (function, site) = (
                    sighting.call().unwrap_or_default().to_owned(),
                    Site::of(sighting.callers()),
                );
                let call = LongCall {
                    sighting,
                    start_ns,
                    is_start_known: probed.is_some(),
                };
                self.found
                    .add(call, (&function, size.unwrap_or(0), site), now);
                ended.remove(&thread);
            }
        }
        self.found
            .by_thread
            .retain(|thread, _| !ended.contains(thread));
    }
}
