//! The processes that are watched, and what /proc says about each.

use super::events::{Event, What};
use super::feed::Feed;
use super::journal::Notes;
use super::points::Point;
use super::threads::is_gone;
use crate::model::printable;
use crate::stacks::Code;
use crate::sys::process::{Memlock, Process};
use crate::sys::{files, regions};
use crate::trace::Earlier;
use itertools::Itertools;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;

pub const UNKNOWN: &str = "unknown";

/// One program in one process. After an exec, the process gets a new `Watched`.
#[derive(Default)]
pub struct Watched {
    pub number: u64,
    pub pid: u32,
    pub parent: u32,
    /// Its name when the watch first saw it. A later change would split its metrics.
    pub program: String,
    pub container: Option<String>,
    pub memlock: Option<Memlock>,
    /// What the process held before the watch. `None` if it started during the watch.
    pub earlier: Option<Earlier>,
    /// The code that the process has mapped. For a process from before the watch, this is `None` until it has been read from /proc.
    pub code: Option<Code>,
    pub tally: Tally,
    pub notes: Notes,
    /// The names of the open devices, by file descriptor.
    devices: HashMap<u64, Rc<str>>,
    is_described: bool,
    gone_by: Option<u64>,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub registrations: u64,
    pub deregistrations: u64,
    pub failures: u64,
    pub ns: u64,
}

pub struct Processes {
    /// Whether every process is watched. If not, only those in `by_pid` and their children are.
    takes_all: bool,
    pub by_pid: HashMap<u32, Watched>,
    /// The sum over the processes that have ended.
    pub ended: Tally,
    count: u64,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.registrations += other.registrations;
        self.deregistrations += other.deregistrations;
        self.failures += other.failures;
        self.ns += other.ns;
    }

    pub fn has_calls(&self) -> bool {
        self.registrations + self.deregistrations > 0
    }
}

/// The start of a container's id, as Docker, Podman and Kubernetes put it in the name of its cgroup, or Slurm's job.
fn container_in(cgroups: &str) -> Option<String> {
    let is_id = |word: &&str| word.len() == 64 && word.bytes().all(|it| it.is_ascii_hexdigit());
    let words = || cgroups.rsplit(['/', '-', '.', ':', '\n']);
    let job = || words().find(|word| word.starts_with("job_"));
    words()
        .find(is_id)
        .map(|id| &id[..12])
        .or_else(job)
        .map(String::from)
}

/// A container that has no such name is known by its pid namespace.
fn container_of(pid: u32) -> Option<String> {
    let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/pid")).ok();
    let other =
        || namespace(&pid.to_string()).filter(|own| Some(own) != namespace("self").as_ref());
    container_in(&files::text(format!("/proc/{pid}/cgroup"))?)
        .or_else(|| Some(files::name(&other()?)))
}

pub fn name_of(pid: u32) -> String {
    Process::with_id(pid)
        .name()
        .map_or(UNKNOWN.into(), |name| tidy(&name))
}

fn tidy(name: &str) -> String {
    printable(name).trim().into()
}

impl Watched {
    /// Reads what is still unknown. If the process has already ended, it is taken to be in its parent's container.
    pub fn describe(&mut self) {
        if std::mem::replace(&mut self.is_described, true) {
            return;
        }
        let process = Process::with_id(self.pid);
        let status = process.status();
        let is_alive = status.as_ref().is_some_and(|it| it.vmrss.is_some());
        self.container = container_of(if is_alive { self.pid } else { self.parent });
        self.memlock = process.memlock().filter(Memlock::applies);
        if self.program.is_empty() {
            self.program = name_of(self.pid);
        }
    }

    pub fn code(&mut self) -> &Code {
        let (pid, parent) = (self.pid, self.parent);
        self.code.get_or_insert_with(|| {
            Code::read(pid)
                .or_else(|| Code::read(parent))
                .unwrap_or_default()
        })
    }

    /// The device that a descriptor stood for in the call that is being followed.
    pub fn device(&mut self, descriptor: u64, feed: &Feed) -> Rc<str> {
        let look = || {
            if let [only] = &files::entries("/sys/class/infiniband")[..] {
                return Some(files::name(only));
            }
            let name = device_of(&format!("/proc/{}/fd/{}", self.pid, descriptor as u32))?;
            (!feed.has_since(self.pid, |hit| hit.point == Point::Close)).then_some(name)
        };
        match self.devices.get(&descriptor) {
            Some(known) => known.clone(),
            None => {
                let name = look().map_or(UNKNOWN.into(), Rc::from);
                self.devices.entry(descriptor).or_insert(name).clone()
            }
        }
    }

    /// Call this when the process closes a device, because its descriptor may be reused for another.
    pub fn forget_devices(&mut self) {
        self.devices.clear();
    }
}

fn device_of(descriptor: &str) -> Option<String> {
    let node = std::fs::metadata(descriptor).ok()?.rdev();
    let (major, minor) = (rustix::fs::major(node), rustix::fs::minor(node));
    files::text(format!("/sys/dev/char/{major}:{minor}/ibdev"))
}

impl Processes {
    /// `only` is the process to watch, with the children that it makes from now on.
    pub fn new(only: Option<u32>, listed: &[regions::Listed]) -> Self {
        let mut all = Self {
            takes_all: only.is_none(),
            by_pid: HashMap::new(),
            ended: Tally::default(),
            count: 0,
        };
        let held = listed
            .iter()
            .filter_map(|it| Some((it.pid?, it.bytes)))
            .into_group_map();
        for pid in only.map_or(held.keys().copied().collect(), |pid| vec![pid]) {
            let sizes = held.get(&pid).map_or(&[][..], Vec::as_slice);

            let earlier = Earlier {
                regions: sizes.len() as u64,
                bytes: sizes.iter().sum(),
                pinned_bytes: Process::with_id(pid).pinned_bytes(),
            };
            all.add(Watched {
                pid,
                earlier: Some(earlier),
                ..Watched::default()
            })
            .describe();
        }
        all
    }

    fn end(&mut self, pid: u32) {
        let ended = self.by_pid.remove(&pid);
        self.ended.add(ended.map(|it| it.tally).unwrap_or_default());
    }

    fn add(&mut self, process: Watched) -> &mut Watched {
        self.count += 1;
        self.end(process.pid);
        self.by_pid.entry(process.pid).or_insert(Watched {
            number: self.count,
            ..process
        })
    }

    /// The process that was named, and its children. Empty if every process is watched.
    pub fn named(&self) -> impl Iterator<Item = u32> {
        self.by_pid.keys().copied().take_while(|_| !self.takes_all)
    }

    pub fn has(&self, pid: u32) -> bool {
        self.takes_all || self.by_pid.contains_key(&pid)
    }

    /// Returns a watched process, and adds it if it is new. [`Self::has`] must be true for it.
    pub fn get(&mut self, pid: u32) -> &mut Watched {
        if !self.by_pid.contains_key(&pid) {
            self.add(Watched {
                pid,
                earlier: Some(Earlier::default()),
                ..Watched::default()
            });
        }
        self.by_pid.entry(pid).or_default()
    }

    pub fn follow(&mut self, Event { pid, what, .. }: Event) {
        match what {
            What::Fork { parent } if self.has(parent) => {
                let known = self.by_pid.get(&parent);
                let (program, code) = known
                    .map(|it| (it.program.clone(), it.code.clone()))
                    .unwrap_or_default();
                self.add(Watched {
                    pid,
                    parent,
                    program,
                    code,
                    ..Watched::default()
                });
            }
            // A process that is not watched has got the id of one that was.
            What::Fork { .. } => self.end(pid),
            What::Exec { program } if self.has(pid) => {
                let parent = self.by_pid.get(&pid).map_or(0, |it| it.parent);
                self.add(Watched {
                    pid,
                    parent,
                    program: tidy(&program),
                    code: Some(Code::default()),
                    ..Watched::default()
                });
            }
            What::Map(mapping) => {
                if let Some(process) = self.by_pid.get_mut(&pid)
                    && process.code.as_mut().is_some_and(|code| code.add(mapping))
                {
                    process.notes.forget_callers();
                }
            }
            _ => {}
        }
    }

    /// Forgets the processes that have ended. All events before `horizon` have been followed.
    pub fn sweep(&mut self, horizon: u64, now: u64) {
        for (_, process) in self
            .by_pid
            .extract_if(|_, it| it.gone_by.is_some_and(|ns| ns < horizon))
        {
            self.ended.add(process.tally);
        }
        for process in self.by_pid.values_mut().filter(|it| is_gone(it.pid)) {
            process.gone_by.get_or_insert(now);
        }
    }
}

#[test]
fn a_container_is_named_as_its_runtime_names_it() {
    let id = "0123456789abcdef".repeat(4);
    for path in [
        format!("0::/system.slice/docker-{id}.scope"),
        format!("4:memory:/docker/{id}\n1:name=systemd:/"),
        format!("0::/kubepods.slice/kubepods-pod1_2.slice/cri-containerd-{id}.scope"),
    ] {
        assert_eq!(container_in(&path).as_deref(), Some("0123456789ab"));
    }
    assert_eq!(
        container_in("0::/system.slice/slurmstepd.scope/job_77/step_0").as_deref(),
        Some("job_77")
    );
    assert_eq!(container_in("0::/user.slice/session-3.scope"), None);
}
