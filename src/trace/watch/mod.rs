//! Recording processes that are already running, with the kernel's probes.
//!
//! [`feed`] gives the probes' hits in order, and [`threads`] makes calls of them. Each call goes to
//! the [`journal`], which stores it, and to the [`metrics`].

mod definitions;
mod events;
mod feed;
mod inquiry;
mod journal;
mod live;
mod lookout;
mod metrics;
mod points;
mod processes;
mod regions;
mod threads;
mod watcher;

use crate::model::{Error, Result, units};
use crate::sys::process::Process;
use crate::sys::regions::{self as listing, Listed};
use crate::sys::stopwatch::monotonic_ns;
use crate::sys::{console, cpus, signals};
use crate::trace::Trace;
use crate::trace::facts::TraceFacts;
use crate::trace::recording::{Options, Recording};
use feed::Feed;
use journal::Journal;
use live::Screen;
use metrics::Metrics;
use points::Point;
use processes::Processes;
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use watcher::Watcher;

/// How often the events are read, and so how soon after a call mrbench can look at its process.
const PACE: Duration = Duration::from_millis(10);
const SWEEP: Duration = Duration::from_secs(1);
const REDRAW: Duration = Duration::from_secs(2);
/// At the end, calls that are under way get this long to return.
const GRACE: Duration = Duration::from_secs(1);

pub struct Request {
    /// The process to watch. `None` watches every process.
    pub pid: Option<u32>,
    pub duration: Option<Duration>,
    /// None if no calls are to be stored.
    pub recording: Option<Options>,
    /// The file, and how often it is written.
    pub metrics: Option<(PathBuf, Duration)>,
    /// Whether to show a table while it runs.
    pub is_live: bool,
}

pub enum Outcome {
    Stored(Box<Trace>),
    /// The table by process, as text.
    Counted(Vec<u8>),
}

/// A timer that is due at once, and then at regular intervals.
struct Timer(Duration, Option<Instant>);

impl Timer {
    fn is_due(&mut self) -> bool {
        let is_due = self.1.is_none_or(|last| last.elapsed() >= self.0);
        self.1 = if is_due { Some(Instant::now()) } else { self.1 };
        is_due
    }
}

/// Gets the kernel's list of regions at regular times. That can take seconds, so a thread does it.
struct Lister(Timer, Option<JoinHandle<Option<Vec<Listed>>>>);

impl Lister {
    fn every(interval: Duration) -> Self {
        Self(Timer(interval, None), None)
    }

    /// Returns `Some` when a listing has ended. The inner value is `None` if the listing failed.
    fn poll(&mut self) -> Option<Option<Vec<Listed>>> {
        if self.1.is_none() && self.0.is_due() {
            self.1 = std::thread::Builder::new().spawn(listing::all).ok();
        }
        self.1.take_if(|thread| thread.is_finished())?.join().ok()
    }
}

/// Whether a process exists, and is not a zombie.
fn is_running(pid: u32) -> bool {
    Process::with_id(pid)
        .status()
        .is_some_and(|it| !it.state.starts_with(['Z', 'X']) || it.threads > 1)
}

/// The running process with this id, or the process of the thread with this id.
fn process_of(id: u32) -> Result<u32> {
    let pid = Process::with_id(id).status().map(|it| it.tgid as u32);
    pid.filter(|&pid| is_running(pid)).ok_or_else(|| {
        Error::new(format!("there is no running process {id}"))
            .hint("for a process in a container, give its id on the host; mrbench doctor lists those that hold regions")
    })
}

/// Watches until it is time to stop. `report` gets the outcome before the probes are removed, which takes a few seconds.
pub fn watch(request: &Request, report: impl FnOnce(Outcome) -> Result<()>) -> Result<()> {
    signals::catch()?;
    let (pid, online) = (
        request.pid.map(process_of).transpose()?,
        Vec::from_iter(cpus::online()),
    );
    feed::check_privilege(online.first().copied().unwrap_or(0))?;
    let mut probes = points::of_this_kernel()?;
    probes.retain(|probe| request.recording.is_some() || !probe.point.is_unmapping());
    let metrics = request
        .metrics
        .as_ref()
        .map(|(path, _)| Metrics::new(path.clone()))
        .transpose()?;
    if let Some(metrics) = &metrics {
        listing::all().ok_or_else(|| {
            Error::new("--metrics needs the kernel's list of regions, which cannot be read through netlink")
                .hint("a service needs AF_NETLINK among its RestrictAddressFamilies")
        })?;
        metrics.save(0)?;
    }
    let name = pid.map_or(TraceFacts::ALL.into(), |pid| format!("pid {pid}"));
    let with_stacks = request.recording.as_ref().is_some_and(|it| it.with_stacks);
    let feed = Feed::open(&probes, &online, with_stacks)?;
    // The probes run first, so that they take over at the moment when the kernel's list ends.
    feed.start()?;
    let (listed, began_ns) = (listing::all(), monotonic_ns());
    let processes = Processes::new(pid, listed.as_deref().unwrap_or_default());
    let begin =
        |options| Recording::begin(options, &name.replace(' ', "-"), Some((&name, began_ns)));
    let journal = request
        .recording
        .as_ref()
        .map(begin)
        .transpose()?
        .map(Journal::new);
    let mut watcher = Watcher::new(feed, began_ns, processes, journal, metrics);
    if listed.is_none() {
        watcher.add_gap("Regions that existed before the watch are not counted, because the kernel's list of them cannot be read through netlink.".into());
    }
    if watcher.journal.is_some() && !probes.iter().any(|it| it.point == Point::Unmap) {
        watcher.add_gap("Unmapped memory is not seen, because this kernel lacks userfaultfd_unmap_prep (CONFIG_USERFAULTFD).".into());
    }
    let whom = pid.map_or("every process".into(), |pid| {
        format!("{} (pid {pid})", watcher.processes.get(pid).program)
    });
    let by_default = pid.map_or("until Ctrl-C", |_| "until it ends, or Ctrl-C");
    let until = request.duration.map_or(by_default.into(), |it| {
        format!("for {}", units::duration(it.as_nanos() as f64))
    });
    console::say(format!("watching {whom} {until}"));

    let (began, end_ns) = (Instant::now(), follow(&mut watcher, request, pid));
    if let Some(pid) = pid.filter(|&pid| !is_running(pid)) {
        console::say(format!("process {pid} has ended"));
    }
    if cpus::online().iter().any(|cpu| !online.contains(cpu)) {
        watcher
            .add_gap("A CPU came online during the watch, and calls on it were not seen.".into());
        watcher.threads.lost += 1;
    }
    watcher.stop(end_ns, GRACE, PACE);
    let listed = listing::all();
    watcher
        .save_metrics(listed.as_deref())
        .unwrap_or_else(console::warn);
    report(match watcher.journal.take() {
        Some(journal) => Outcome::Stored(
            journal
                .recording
                .finish(end_ns, |trace| {
                    trace
                        .processes
                        .iter_mut()
                        .for_each(|it| it.is_running = it.ended_ns.is_none() && is_running(it.pid));
                })?
                .into(),
        ),
        None => Outcome::Counted(
            live::table(&watcher, listed.as_deref(), began.elapsed(), usize::MAX).into(),
        ),
    })
}

/// Goes on until the watch is to end, and returns that time.
fn follow(watcher: &mut Watcher, request: &Request, pid: Option<u32>) -> u64 {
    let (began, mut screen, mut last_error) = (Instant::now(), Screen::default(), None);
    let mut sweep = Timer(SWEEP, None);
    let mut for_screen = request.is_live.then(|| Lister::every(REDRAW));
    let mut for_metrics = request
        .metrics
        .as_ref()
        .map(|&(_, interval)| Lister::every(interval));
    while !signals::interrupted()
        && request.duration.is_none_or(|it| began.elapsed() < it)
        && pid.is_none_or(is_running)
    {
        let horizon = watcher.catch_up();
        watcher.look_for_long_calls(None);
        if sweep.is_due() {
            watcher.sweep(horizon);
        }
        if let Some(listed) = for_metrics.as_mut().and_then(Lister::poll) {
            let error = watcher
                .save_metrics(listed.as_deref())
                .err()
                .map(|it| it.to_string());
            error
                .iter()
                .filter(|_| error != last_error)
                .for_each(console::warn);
            last_error = error;
        }
        if let Some(listed) = for_screen.as_mut().and_then(Lister::poll) {
            screen.show(|rows| live::table(watcher, listed.as_deref(), began.elapsed(), rows));
        }
        std::thread::sleep(PACE);
    }
    screen.clear();
    monotonic_ns()
}
