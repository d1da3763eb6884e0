//! Following the events: what each means for the processes, their regions, the journal and the metrics.

use super::events::{Event, What};
use super::feed::{Feed, Missed};
use super::inquiry;
use super::journal::Journal;
use super::lookout::Lookout;
use super::metrics::Metrics;
use super::points::{Point, Verb};
use super::processes::{Processes, Tally};
use super::regions::{Region, Regions};
use super::threads::{Call, Request, Step, Threads};
use crate::model::Result;
use crate::model::units::several;
use crate::stacks::LongCall;
use crate::sys::console;
use crate::sys::regions::Listed;
use crate::sys::stopwatch::monotonic_ns;
use crate::trace::diagnosis::{DMABUF, NO_FILE, ON_DEMAND, SAME_ACCESS};
use crate::trace::facts::Gap;
use std::collections::HashSet;
use std::rc::Rc;
use std::time::{Duration, Instant};

pub struct Watcher {
    feed: Feed,
    pub processes: Processes,
    pub threads: Threads,
    regions: Regions,
    lookout: Lookout,
    pub journal: Option<Journal>,
    metrics: Option<Metrics>,
    /// Earlier events are ignored, because the kernel's list of regions already shows their effect.
    began_ns: u64,
    handles: u64,
    missed: Missed,
    has_overflowed: bool,
    gaps: HashSet<String>,
}

impl Watcher {
    pub fn new(
        feed: Feed,
        began_ns: u64,
        mut processes: Processes,
        mut journal: Option<Journal>,
        metrics: Option<Metrics>,
    ) -> Self {
        if let Some(journal) = &mut journal {
            for process in processes.by_pid.values_mut() {
                process.code();
                journal.add_process(process);
            }
        }
        Self {
            feed,
            processes,
            threads: Threads::default(),
            regions: Regions::default(),
            lookout: Lookout::new(),
            journal,
            metrics,
            began_ns,
            handles: 0,
            missed: Missed::default(),
            has_overflowed: false,
            gaps: HashSet::new(),
        }
    }

    /// Prints and stores a sentence about something that the watch cannot see. Each sentence is given once.
    pub fn add_gap(&mut self, sentence: String) {
        if self.gaps.insert(sentence.clone()) {
            console::warn(&sentence);
            self.journal.iter_mut().for_each(|it| {
                it.recording.add_gap(Gap {
                    pid: None,
                    sentence: sentence.clone(),
                })
            });
        }
    }

    /// The number of lost calls. It is at least 1 after an overflow, because some regions are then not followed to their end.
    pub fn lost_calls(&self) -> u64 {
        (self.threads.lost + self.missed.calls).max(self.has_overflowed.into())
    }

    /// Follows the events so far, and returns the time up to which it has done that.
    pub fn catch_up(&mut self) -> u64 {
        let horizon = self.feed.refill();
        while let Some(event) = self.feed.next_before(horizon) {
            self.follow(event);
        }
        let lost = self.lost_calls();
        self.journal.iter_mut().for_each(|it| it.flush(lost));
        horizon
    }

    pub fn look_for_long_calls(&mut self, patience: Option<Duration>) {
        let pids = self.processes.named();
        for LongCall { function, .. } in self.lookout.keep_up(pids, &mut self.threads, patience) {
            self.add_gap(format!("A call of {function} took seconds, and no figure has that time: it began before the watch, or waited outside the kernel's verbs."));
        }
    }

    pub fn sweep(&mut self, horizon: u64) {
        self.threads.sweep(horizon, monotonic_ns());
        self.processes.sweep(horizon, monotonic_ns());
        self.missed = self.feed.missed();
    }

    fn follow(&mut self, event: Event) {
        let Event {
            ns, pid, thread, ..
        } = event;
        let hit = match event.what {
            What::Overflow { until } => {
                self.threads.overflow(until);
                (self.regions, self.has_overflowed) = (Regions::default(), true);
                return;
            }
            _ if ns < self.began_ns => return,
            What::Hit(hit) => hit,
            _ => return self.processes.follow(event),
        };
        let known = self.processes.by_pid.get_mut(&pid);
        if hit.point.is_unmapping() {
            if let (Some(journal), Some(process), None) =
                (&mut self.journal, known, self.threads.ends_at)
            {
                journal.add_unmapping(&hit, (ns, thread), process, &mut self.regions);
            }
            return;
        } else if let (Point::Close, Some(process)) = (hit.point, known) {
            process.forget_devices();
        }
        if pid == 0 || !self.processes.has(pid) {
            // Another process can hold the last descriptor of a watched one's device.
            if hit.point == Point::Enter(Verb::Dereg) {
                let region = self.regions.take(hit.arguments[0]);
                region.inspect(|region| self.close(region, ns, false));
            } else if matches!(hit.point, Point::Enter(_)) && self.processes.has(pid) {
                self.add_gap("Processes outside mrbench's pid namespace made calls, which are not recorded. Run mrbench on the host, or with --pid=host.".into());
            }
            return;
        }
        match self
            .threads
            .follow((ns, pid, thread), hit, &mut self.regions)
        {
            Some(Step::Call(call)) => self.add(*call),
            Some(Step::Closed { region, is_dying }) => self.close(&region, ns, is_dying),
            None => {}
        }
    }

    fn close(&mut self, region: &Region, ns: u64, is_dying: bool) {
        self.journal
            .iter_mut()
            .for_each(|it| it.add_closing(region, ns, is_dying));
    }

    fn device(&mut self, call: &Call) -> Rc<str> {
        let process = self.processes.get(call.pid);
        process.describe();
        match &call.old {
            Some(region) => region.device.clone(),
            None => process.device(call.syscall.arguments[0], &self.feed),
        }
    }

    fn add(&mut self, mut call: Call) {
        let device = self.device(&call);
        if call.errno == 0 && call.verb != Verb::Dereg && call.request.is_none() {
            self.threads.lost += 1;
            return self.add_gap(format!(
                "Registrations on {device} are not recorded, because mrbench has no probe for its driver's reg_user_mr function. \
                 If the driver was loaded during the watch, start again. Otherwise use mrbench trace -- PROGRAM."
            ));
        }
        let mut made = self.region_of(&call, &device);
        let process = self.processes.get(call.pid);
        let access = call
            .request
            .or_else(|| inquiry::request_in(&call))
            .map_or(0, |it| it.access);
        if access & NO_FILE == 0 || access == SAME_ACCESS {
            process.tally.add(Tally {
                registrations: u64::from(call.verb != Verb::Dereg),
                deregistrations: u64::from(call.verb == Verb::Dereg),
                failures: u64::from(call.errno != 0),
                ns: call.ns,
            });
            self.metrics
                .iter_mut()
                .for_each(|it| it.add(&call, &device, &process.program));
        }
        if let Some(journal) = &mut self.journal {
            journal.add_call(
                &call,
                &device,
                made.as_mut(),
                process,
                (&self.feed, &self.regions),
            );
        }
        if call.verb == Verb::Dereg && call.old.is_none() {
            // The process has ended an earlier region of unknown size, so what its earlier regions still pin is unknown too.
            process
                .earlier
                .iter_mut()
                .for_each(|it| it.pinned_bytes = 0);
        }
        let kept = if call.errno == 0 {
            made
        } else {
            call.old.take()
        };
        if let Some((pointer, region)) = call.pointer.zip(kept) {
            self.regions.add(pointer, region);
        }
    }

    fn region_of(&mut self, call: &Call, device: &Rc<str>) -> Option<Region> {
        let request = call
            .request
            .filter(|_| call.errno == 0 && call.verb != Verb::Dereg)?;
        let old = call.old.as_ref();
        let access = match request.access {
            SAME_ACCESS => old.map_or(0, |it| it.request.access),
            own => own,
        };
        self.handles += 1;
        Some(Region {
            handle: old.map_or(self.handles, |it| it.handle),
            process: self.processes.get(call.pid).number,
            device: device.clone(),
            request: Request { access, ..request },
            made_ns: call.start_ns,
            caller: None,
            pins: access & (ON_DEMAND | DMABUF) == 0,
            unmapped: None,
            is_at_fault: false,
        })
    }

    /// Without a new list of regions, the gauges keep their values.
    pub fn save_metrics(&mut self, listed: Option<&[Listed]>) -> Result<()> {
        let lost = self.lost_calls();
        let Some(metrics) = &mut self.metrics else {
            return Ok(());
        };
        if let Some(listed) = listed {
            metrics.set_held(listed, &mut self.processes);
        }
        metrics.save(lost)
    }

    /// Records no call that begins after `end_ns`, and waits for those that began before.
    pub fn stop(&mut self, end_ns: u64, grace: Duration, pace: Duration) {
        while self.catch_up() < end_ns {}
        self.threads.ends_at = Some(end_ns);
        let began = Instant::now();
        while !self.threads.under_way.is_empty() && began.elapsed() < grace {
            std::thread::sleep(pace);
            self.catch_up();
        }
        self.missed = self.feed.stop();
        self.look_for_long_calls(Some(grace));
        let mut long = std::mem::take(&mut self.lookout.found.by_thread);
        let was_seen = |call: &Call| {
            long.get(&call.thread)
                .is_some_and(|it| it.start_ns == call.start_ns)
        };
        let probed = self.threads.take_unfinished(was_seen).into_iter();
        let mut calls: Vec<_> = probed
            .map(|call| (long.remove(&call.thread).map(|it| it.note()), call))
            .collect();
        calls.extend(
            long.into_values()
                .filter(|it| !it.is_start_known)
                .filter_map(|it| {
                    let (note, verb, seen) =
                        (it.note(), Verb::of_function(&it.function)?, &it.sighting);
                    let mut call = Call::new(
                        (it.start_ns, seen.pid, seen.thread),
                        verb,
                        seen.syscall.clone()?,
                    );
                    call.request = Some(Request {
                        length: it.size,
                        ..Request::default()
                    });
                    Some((Some(note), call))
                }),
        );
        for (note, call) in calls {
            let (device, process) = (self.device(&call), self.processes.get(call.pid));
            if let Some(journal) = &mut self.journal {
                journal.add_unfinished(&call, &device, process, &note.unwrap_or_default());
            }
        }
        if self.missed.unmappings > 0 {
            let count = several(self.missed.unmappings, "unmapping");
            self.add_gap(format!(
                "{count} on this host came too fast to be checked against the regions."
            ));
        }
        let lost = self.lost_calls();
        self.journal.iter_mut().for_each(|it| it.flush(lost));
    }
}
