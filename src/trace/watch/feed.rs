//! The probes, their buffers, and the events of all CPUs in order of time.
//!
//! A probe is armed only while it is open, so it costs nothing once mrbench has ended. A thread keeps
//! the buffers empty while the rest of mrbench reads files.
#![allow(unsafe_code)]

use super::definitions::Definitions;
use super::events::{DEEP_STACK, Event, Hit, Shape, What};
use super::points::{Point, Probe, or_preload};
use crate::model::units::MIB;
use crate::model::{Context, Error, Result};
use crate::probe::capability_for;
use crate::sys::stopwatch::monotonic_ns;
use crate::sys::{files, limits, signals};
use itertools::Itertools;
use perf_event::events::{Software, Tracepoint};
use perf_event::{Builder, Counter, SampleFlag, Sampler};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// With stacks, the buffers of all CPUs together aim at `ALL_BUFFERS` bytes. Each stays within the bounds of `BUFFER`.
const ALL_BUFFERS: u64 = 256 * MIB;
const BUFFER: (u64, u64) = (MIB, 32 * MIB);
/// If this many bytes of events are waiting in mrbench, it stops draining the kernel's buffers, which then overflow.
const MOST_QUEUED: usize = 64 << 20;
const RECORD_LOST: u32 = 2;
const RECORD_SAMPLE: u32 = 9;
const SET_OUTPUT: u32 = 0x2405;
const SET_FILTER: u32 = 0x4008_2406;

pub struct Feed {
    buffers: Arc<Mutex<Buffers>>,
    definitions: Definitions,
}

impl Drop for Feed {
    /// Closes the probes now, so that their definitions can be removed. The other thread may still hold the buffers.
    fn drop(&mut self) {
        lock(&self.buffers).sources.clear();
    }
}

#[derive(Default)]
struct Buffers {
    rings: Vec<Ring>,
    /// The probes, by the id that the kernel puts in their samples.
    sources: HashMap<u64, Source>,
    /// Sorted by time up to the last refill.
    queue: VecDeque<Event>,
    queued_bytes: usize,
    /// Every event before this time has arrived.
    horizon: u64,
    has_overflowed: bool,
    missed: Missed,
}

/// One probe on one CPU.
struct Source {
    shape: Shape,
    counter: Counter,
    received: u64,
}

/// One CPU's ring buffer. Unmappings have rings of their own, so that a flood of them loses no call.
struct Ring {
    sampler: Sampler,
    bytes: usize,
    has_calls: bool,
    last_ns: u64,
}

/// What the kernel dropped because a buffer was full, on the whole host.
#[derive(Clone, Copy, Default)]
pub struct Missed {
    pub calls: u64,
    pub unmappings: u64,
}

fn builder<'a>(event: impl perf_event::events::Event, cpu: usize) -> Builder<'a> {
    let mut builder = Builder::new(event);
    builder
        .any_pid()
        .one_cpu(cpu)
        .include_kernel()
        .sample_period(1)
        .sample(SampleFlag::IDENTIFIER | SampleFlag::TID | SampleFlag::TIME)
        .sample_id_all(true)
        .clockid(perf_event::Clock::MONOTONIC);
    builder
}

fn refusal(tried: &str, cause: &io::Error) -> Error {
    let error = Error::os(tried, cause);
    let paranoia = files::number("/proc/sys/kernel/perf_event_paranoid").unwrap_or(2);
    let is_locked =
        files::choice("/sys/kernel/security/lockdown").is_some_and(|it| it == "confidentiality");
    or_preload(match cause.kind() {
        ErrorKind::PermissionDenied if is_locked => error.hint("the kernel's lockdown forbids probes; boot without lockdown=confidentiality"),
        ErrorKind::PermissionDenied => error.hint(format!(
            "run mrbench as root, or give it {} (kernel.perf_event_paranoid is {paranoia}); a container needs that capability too",
            capability_for(paranoia)
        )),
        _ if cause.raw_os_error() == Some(libc::EMFILE) => error.hint("each probe needs a descriptor for each CPU; raise ulimit -n"),
        _ => error.hint("use a kernel with CONFIG_PERF_EVENTS and CONFIG_KPROBE_EVENTS"),
    })
}

/// Fails without the privilege to watch other processes.
pub fn check_privilege(cpu: usize) -> Result<()> {
    let counter = builder(Software::DUMMY, cpu).build();
    counter
        .map(drop)
        .map_err(|cause| refusal("watch other processes", &cause))
}

impl Ring {
    /// The ring for calls also gets the notices of forks, programs and mapped code.
    fn open(cpu: usize, has_calls: bool, bytes: usize) -> Result<Self> {
        let counter = builder(Software::DUMMY, cpu)
            .task(has_calls)
            .comm(has_calls)
            .mmap(has_calls)
            .mmap2(has_calls)
            .wakeup_watermark((bytes / 8).min(256 << 10))
            .enabled(true)
            .build()
            .map_err(|cause| refusal("watch other processes", &cause))?;
        let sampler = counter
            .sampled(bytes)
            .tried("map the buffers for the probes");
        Ok(Self {
            sampler: sampler
                .map_err(|error| error.hint("raise ulimit -l, or give mrbench CAP_IPC_LOCK"))?,
            bytes,
            has_calls,
            last_ns: 0,
        })
    }

    /// Opens two rings for each CPU. Their size is halved until they fit in what this user may lock.
    fn open_all(cpus: &[usize], with_stacks: bool) -> Result<Vec<Self>> {
        let largest = if with_stacks { BUFFER.1 } else { BUFFER.0 };
        let mut bytes = 1
            << (ALL_BUFFERS / cpus.len() as u64)
                .clamp(BUFFER.0, largest)
                .ilog2();
        loop {
            let pair = |&cpu| {
                [
                    Self::open(cpu, true, bytes),
                    Self::open(cpu, false, bytes / 4),
                ]
            };
            match cpus.iter().flat_map(pair).collect() {
                Err(_) if bytes > 256 << 10 => bytes /= 2,
                rings => return rings,
            }
        }
    }

    /// `id` is that of the probe's definition.
    fn attach(&self, id: u64, cpu: usize, shape: Shape) -> io::Result<Counter> {
        let mut builder = builder(Tracepoint::with_id(id), cpu);
        shape.ask(&mut builder);
        let counter = builder.build()?;
        let control = |request: u32, argument: usize| {
            // SAFETY: the argument is a descriptor, or a string that is static.
            match unsafe { libc::ioctl(counter.as_raw_fd(), request as _, argument) } {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            }
        };
        control(SET_OUTPUT, self.sampler.as_raw_fd() as usize)?;
        if shape.point == Point::LeaveWithoutKey {
            control(SET_FILTER, c"key == 0".as_ptr() as usize)?;
        }
        Ok(counter)
    }

    /// Passes on the events that the ring holds now, and returns whether it may have overflowed.
    fn drain(&mut self, sources: &mut HashMap<u64, Source>, mut add: impl FnMut(Event)) -> bool {
        let overflow = |ns, until| Event {
            ns,
            pid: 0,
            thread: 0,
            what: What::Overflow { until },
        };
        let mut drained = 0;
        while drained < self.bytes
            && let Some(record) = self.sampler.next_record()
        {
            let bytes = record.to_contiguous();
            let words = bytes.as_chunks().0;
            // A sample starts with its source, its process and its time. Other records end with the same, in reverse.
            let (id, ns) = match record.ty() {
                RECORD_SAMPLE => (words[0], words[2]),
                _ => (words[words.len() - 1], words[words.len() - 2]),
            };
            let ns = u64::from_ne_bytes(ns);
            let event = match (record.ty(), sources.get_mut(&u64::from_ne_bytes(id))) {
                (RECORD_SAMPLE, Some(source)) => {
                    source.received += 1;
                    source.shape.parse(&bytes)
                }
                // If this is the first record, the previous drain has already reported the loss.
                (RECORD_LOST, _) => {
                    (self.has_calls && drained > 0).then(|| overflow(self.last_ns, ns))
                }
                _ => Event::of_notice(&record, ns),
            };
            event.into_iter().for_each(&mut add);
            drained += 8 + bytes.len();
            self.last_ns = ns;
        }
        // The kernel reports a loss only with the next event on this CPU, and there may be none.
        let was_full = drained + DEEP_STACK as usize + 1024 > self.bytes;
        if was_full && self.has_calls {
            add(overflow(self.last_ns, monotonic_ns()));
        }
        was_full
    }
}

impl Buffers {
    /// Drains all rings. Returns false, and does nothing, if too many events are waiting already.
    fn drain(&mut self) -> bool {
        // Events from after the horizon can be followed only once a drain has moved it.
        let can_shrink = || self.queue.iter().any(|event| event.ns < self.horizon);
        if self.queued_bytes > MOST_QUEUED && can_shrink() {
            return false;
        }
        self.horizon = monotonic_ns();
        for ring in &mut self.rings {
            self.has_overflowed |= ring.drain(&mut self.sources, |event| {
                self.queued_bytes += event.bytes();
                self.queue.push_back(event);
            });
        }
        true
    }

    /// Counts the hits that never arrived. The kernel counts each hit, even one that it has no room for.
    fn count_missed(&mut self) {
        let starts = self.sources.iter_mut().filter(|(_, it)| {
            matches!(it.shape.point, Point::Enter(_)) || it.shape.point.is_unmapping()
        });
        let hits = starts
            .map(|(&id, it)| (id, it.counter.read().unwrap_or(0)))
            .collect_vec();
        if self.drain() {
            let mut sums = [0; 2];
            for (source, hits) in hits.iter().map(|(id, hits)| (&self.sources[id], hits)) {
                sums[usize::from(source.shape.point.is_unmapping())] +=
                    hits.saturating_sub(source.received);
            }
            self.missed.calls = self.missed.calls.max(sums[0]);
            self.missed.unmappings = self.missed.unmappings.max(sums[1]);
        }
    }
}

fn lock(buffers: &Mutex<Buffers>) -> MutexGuard<'_, Buffers> {
    buffers.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Feed {
    /// The probes report nothing until [`Self::start`].
    pub fn open(probes: &[Probe], cpus: &[usize], with_stacks: bool) -> Result<Self> {
        limits::raise_memlock();
        limits::raise_open_files();
        let buffers = Buffers {
            rings: Ring::open_all(cpus, with_stacks)?,
            ..Buffers::default()
        };
        let mut own = Self {
            buffers: Arc::new(Mutex::new(buffers)),
            definitions: Definitions::begin().map_err(or_preload)?,
        };
        let mut buffers = lock(&own.buffers);
        for probe in probes {
            signals::checkpoint()?;
            let refused = |cause| refusal(&format!("probe {}", probe.function), &cause);
            let id = own.definitions.add(probe, cpus.len()).map_err(refused)?;
            let shape = Shape::of(probe.point, with_stacks);
            for (place, &cpu) in cpus.iter().enumerate() {
                let ring = &buffers.rings[2 * place + usize::from(probe.point.is_unmapping())];
                let counter = ring.attach(id, cpu, shape).map_err(refused)?;
                buffers.sources.insert(
                    counter.id(),
                    Source {
                        shape,
                        counter,
                        received: 0,
                    },
                );
            }
        }
        own.definitions.are_open();
        let rings = buffers.rings.iter().map(|ring| {
            // SAFETY: the ring is open, and is borrowed for longer than the descriptor is.
            unsafe { BorrowedFd::borrow_raw(ring.sampler.as_raw_fd()) }.try_clone_to_owned()
        });
        let rings: Vec<_> = rings.try_collect().tried("wait for the probes")?;
        drop(buffers);
        let shared = Arc::downgrade(&own.buffers);
        let keep_empty = move || {
            // On a busy host, waiting for a CPU would lose events. This needs CAP_SYS_NICE.
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), -10);
            let mut waits = rings
                .iter()
                .map(|ring| PollFd::new(ring, PollFlags::IN))
                .collect_vec();
            while shared
                .upgrade()
                .map(|buffers| lock(&buffers).drain())
                .is_some()
            {
                let _ = poll(
                    &mut waits,
                    Some(&Timespec {
                        tv_sec: 1,
                        tv_nsec: 0,
                    }),
                );
            }
        };
        std::thread::Builder::new()
            .spawn(keep_empty)
            .tried("start a thread")?;
        Ok(own)
    }

    pub fn start(&self) -> Result<()> {
        let mut buffers = lock(&self.buffers);
        buffers
            .sources
            .values_mut()
            .try_for_each(|it| it.counter.enable())
            .tried("start the probes")
    }

    /// Ends the reports, and returns the final count of what was missed.
    pub fn stop(&self) -> Missed {
        let mut buffers = lock(&self.buffers);
        buffers
            .sources
            .values_mut()
            .for_each(|it| _ = it.counter.disable());
        (buffers.queued_bytes, buffers.queue) = Default::default();
        buffers.count_missed();
        buffers.missed
    }

    /// Empties the buffers, and returns the time before which every event has arrived.
    pub fn refill(&self) -> u64 {
        let mut buffers = lock(&self.buffers);
        if buffers.queue.capacity() > 256 && buffers.queue.is_empty() {
            // A burst must not leave the watcher larger for good.
            buffers.queue = VecDeque::new();
            #[cfg(target_env = "gnu")]
            // SAFETY: the call takes only a number, and returns only memory that is free.
            unsafe {
                libc::malloc_trim(0)
            };
        }
        buffers.drain();
        buffers
            .queue
            .make_contiguous()
            .sort_by_key(|event| event.ns);
        buffers.horizon
    }

    pub fn next_before(&self, horizon: u64) -> Option<Event> {
        let mut buffers = lock(&self.buffers);
        buffers.queue.front().filter(|event| event.ns < horizon)?;
        let event = buffers.queue.pop_front()?;
        buffers.queued_bytes -= event.bytes();
        Some(event)
    }

    pub fn missed(&self) -> Missed {
        let mut buffers = lock(&self.buffers);
        if std::mem::take(&mut buffers.has_overflowed) {
            buffers.count_missed();
        }
        buffers.missed
    }

    /// Whether the process has, since the current event, started another program or made a hit that `matters`. If it
    /// has, /proc no longer shows the process as it was at that event.
    pub fn has_since(&self, pid: u32, matters: impl Fn(&Hit) -> bool) -> bool {
        let mut buffers = lock(&self.buffers);
        !buffers.drain()
            || buffers.queue.iter().any(|event| match &event.what {
                What::Hit(hit) => event.pid == pid && matters(hit),
                What::Exec { .. } => event.pid == pid,
                _ => false,
            })
    }
}

#[test]
fn a_full_queue_of_events_from_after_the_horizon_does_not_stop_the_draining() {
    let event = |ns| Event {
        ns,
        pid: 1,
        thread: 1,
        what: What::Fork { parent: 0 },
    };
    let mut buffers = Buffers {
        queue: [event(9), event(1)].into(),
        queued_bytes: MOST_QUEUED + 1,
        horizon: 5,
        ..Buffers::default()
    };
    assert!(!buffers.drain());
    buffers.queue.pop_back();
    assert!(buffers.drain() && buffers.horizon > 9);
}
