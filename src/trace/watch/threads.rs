//! Turns each thread's probe hits into calls. A call with a hit missing is counted as lost.

use super::events::Hit;
use super::points::{Operation, Point, Verb};
use super::regions::{Region, Regions};
use crate::stacks::{Syscall, place_of_sleeper};
use crate::trace::diagnosis::{DMABUF, NO_FILE, SAME_ACCESS};
use std::collections::{HashMap, HashSet};
use std::path::Path;

/// The flags of a re-registration.
const NEW_RANGE: u64 = 1;
const NEW_DOMAIN: u64 = 1 << 1;
const NEW_ACCESS: u64 = 1 << 2;

/// The memory that a call is about.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Request {
    /// The kernel's address of the protection domain. 0 if that is not known.
    pub domain: u64,
    pub address: u64,
    pub length: u64,
    pub access: u32,
}

pub struct Call {
    pub pid: u32,
    pub thread: u32,
    pub verb: Verb,
    pub start_ns: u64,
    pub ns: u64,
    pub errno: i32,
    pub syscall: Syscall,
    /// None if the driver was not called, or the call ends a region that is not known.
    pub request: Option<Request>,
    /// The region that the call ends or changes, if that is known. It is no longer in [`Regions`].
    pub old: Option<Region>,
    /// The kernel's address of the region. None until a registration's driver has returned.
    pub pointer: Option<u64>,
    /// How many deregistrations the driver has begun for itself, and not finished.
    nested: u32,
    /// When the thread was seen to have left this call, although no return was reported.
    left_by: Option<u64>,
}

pub enum Step {
    Call(Box<Call>),
    /// The region ended because its device was closed, or because its process died.
    Closed {
        region: Region,
        is_dying: bool,
    },
}

struct Closing {
    place: [u64; 2],
    is_dying: bool,
    gone_by: Option<u64>,
}

/// The state of each thread that is in a call or is closing a device, by thread id.
#[derive(Default)]
pub struct Threads {
    pub under_way: HashMap<u32, Call>,
    closing: HashMap<u32, Closing>,
    /// The kernel's addresses of the queues that irdma has registered. Those are not the program's regions.
    queues: HashSet<u64>,
    /// A call that begins before this time may have hits missing.
    unsafe_until: u64,
    /// Calls that begin from this time on are left out.
    pub ends_at: Option<u64>,
    pub lost: u64,
    /// The threads that have hit a probe since this was last emptied.
    pub busy: HashSet<u32>,
}

fn errno(result: u64) -> i32 {
    (result as i32).min(0).saturating_neg()
}

fn is_pointer(result: u64) -> bool {
    result != 0 && result < -4095i64 as u64
}

pub fn is_gone(id: u32) -> bool {
    !Path::new(&format!("/proc/{id}")).exists()
}

impl Call {
    pub fn new((start_ns, pid, thread): (u64, u32, u32), verb: Verb, syscall: Syscall) -> Self {
        let (request, old, pointer, left_by) = Default::default();
        Self {
            pid,
            thread,
            verb,
            start_ns,
            ns: 0,
            errno: 0,
            syscall,
            request,
            old,
            pointer,
            nested: 0,
            left_by,
        }
    }

    fn enter_driver(&mut self, operation: Operation, arguments: [u64; 6], regions: &mut Regions) {
        let request = |domain, address, length, access| {
            Some(Request {
                domain,
                address,
                length,
                access,
            })
        };
        self.request = match (operation, arguments) {
            (Operation::Reg, [domain, address, length, _, access, _]) => {
                request(domain, address, length, access as u32)
            }
            (Operation::RegDmabuf, [domain, _, length, iova, file, access]) => {
                let kind = if (file as i32) < 0 {
                    DMABUF | NO_FILE
                } else {
                    DMABUF
                };
                request(domain, iova, length, access as u32 | kind)
            }
            (Operation::Rereg, [pointer, flags, address, length, _, access]) => {
                self.old = regions.take(pointer);
                let old = self.old.as_ref().map(|it| it.request).unwrap_or_default();
                let keeps = |part| flags & part == 0;
                let (address, length) = if keeps(NEW_RANGE) {
                    (old.address, old.length)
                } else {
                    (address, length)
                };
                let domain = if keeps(NEW_DOMAIN) { old.domain } else { 0 };
                self.pointer = Some(pointer);
                request(
                    domain,
                    address,
                    length,
                    if keeps(NEW_ACCESS) {
                        SAME_ACCESS
                    } else {
                        access as u32
                    },
                )
            }
        };
    }
}

impl Threads {
    pub fn follow(
        &mut self,
        (ns, pid, thread): (u64, u32, u32),
        hit: Hit,
        regions: &mut Regions,
    ) -> Option<Step> {
        self.busy.insert(thread);
        let call = self.under_way.get_mut(&thread);
        let place = hit.syscall.place();
        match (hit.point, call) {
            (Point::Close, _) => {
                let is_dying = hit.syscall.stack.is_empty();
                self.closing.insert(
                    thread,
                    Closing {
                        place,
                        is_dying,
                        gone_by: None,
                    },
                );
            }
            (Point::LeaveWithoutKey, _) if is_pointer(hit.result) => {
                self.under_way.remove(&thread);
                self.queues.insert(hit.result);
            }
            (Point::Enter(Verb::Dereg), _) if self.queues.contains(&hit.arguments[0]) => {
                self.queues.remove(&hit.arguments[0]);
            }
            // Without user data, the kernel is ending a region of its own.
            (Point::Enter(Verb::Dereg), call) if hit.arguments[1] == 0 => call?.nested += 1,
            // The driver has made a new region in place of the old one.
            (Point::Enter(Verb::Dereg), Some(call))
                if call.verb == Verb::Rereg && call.syscall.place() == place =>
            {
                call.nested += 1
            }
            (Point::Enter(verb), _) => {
                self.lost += u64::from(self.under_way.remove(&thread).is_some());
                let pointer = (verb == Verb::Dereg).then_some(hit.arguments[0]);
                // Another thread can get the same address before this call returns.
                let old = pointer.and_then(|pointer| regions.take(pointer));
                if let Some(closing) = self
                    .closing
                    .get(&thread)
                    .filter(|it| it.place == place && verb == Verb::Dereg)
                {
                    return Some(Step::Closed {
                        region: old?,
                        is_dying: closing.is_dying,
                    });
                } else if self.ends_at.is_some_and(|end| ns >= end) {
                    return None;
                } else if ns < self.unsafe_until {
                    self.lost += 1;
                    return None;
                }
                let request = old.as_ref().map(|it| Request {
                    access: 0,
                    ..it.request
                });
                let call = Call {
                    request,
                    old,
                    pointer,
                    ..Call::new((ns, pid, thread), verb, hit.syscall)
                };
                self.under_way.insert(thread, call);
            }
            (Point::EnterDriver(operation), Some(call))
                if call.request.is_none() && call.verb != Verb::Dereg =>
            {
                call.start_ns = ns;
                call.enter_driver(operation, hit.arguments, regions);
            }
            (Point::LeaveDriver, Some(call)) if is_pointer(hit.result) => {
                call.pointer = Some(hit.result)
            }
            (Point::Leave(Verb::Dereg), Some(call)) if call.nested > 0 => call.nested -= 1,
            (Point::Leave(verb), Some(call)) if verb == call.verb => {
                let mut call = self.under_way.remove(&thread)?;
                (call.ns, call.errno) = (ns.saturating_sub(call.start_ns), errno(hit.result));
                if verb == Verb::Dereg && !hit.syscall.stack.is_empty() {
                    call.syscall = Syscall {
                        arguments: call.syscall.arguments,
                        ..hit.syscall
                    };
                }
                // Without the region's address, its end could not be seen.
                if call.errno == 0 && call.request.is_some() && call.pointer.is_none() {
                    self.lost += 1;
                    return None;
                }
                return Some(Step::Call(call.into()));
            }
            _ => {}
        }
        None
    }

    /// Notes that a buffer overflowed, so any hit before `until` may be missing.
    pub fn overflow(&mut self, until: u64) {
        self.lost += self.under_way.drain().count() as u64;
        self.unsafe_until = self.unsafe_until.max(until);
    }

    /// Finds the calls whose return the kernel did not report. All events before `horizon` have been followed.
    pub fn sweep(&mut self, horizon: u64, now: u64) {
        let is_past = |seen: Option<u64>| seen.is_some_and(|ns| ns < horizon);
        self.lost += self
            .under_way
            .extract_if(|_, call| is_past(call.left_by))
            .count() as u64;
        self.closing.retain(|_, closing| !is_past(closing.gone_by));
        for (&thread, call) in &mut self.under_way {
            if is_gone(thread)
                || place_of_sleeper(thread).is_some_and(|place| place != call.syscall.place())
            {
                call.left_by.get_or_insert(now);
            }
        }
        for (_, closing) in self
            .closing
            .iter_mut()
            .filter(|(thread, _)| is_gone(**thread))
        {
            closing.gone_by.get_or_insert(now);
        }
    }

    /// The calls in which a thread still sleeps, or `was_seen`. Any other that has not returned is counted as lost.
    pub fn take_unfinished(&mut self, was_seen: impl Fn(&Call) -> bool) -> Vec<Call> {
        let is_inside = |call: &Call| {
            was_seen(call) || place_of_sleeper(call.thread) == Some(call.syscall.place())
        };
        let (inside, lost): (Vec<_>, Vec<_>) = self
            .under_way
            .drain()
            .map(|(_, call)| call)
            .partition(is_inside);
        self.lost += lost.len() as u64;
        inside
    }
}

#[test]
fn a_queue_of_irdma_is_neither_a_call_nor_a_loss() {
    let (mut threads, mut regions) = (Threads::default(), Regions::default());
    let mut calls = |points: &[Point]| {
        let hit = |&point| Hit {
            point,
            arguments: [7; 6],
            result: 7,
            syscall: Syscall::default(),
        };
        points
            .iter()
            .map(hit)
            .filter_map(|hit| threads.follow((1, 1, 1), hit, &mut regions))
            .count()
    };
    let enter = [
        Point::Enter(Verb::Reg),
        Point::EnterDriver(Operation::Reg),
        Point::LeaveDriver,
    ];
    let leave = [
        Point::Leave(Verb::Reg),
        Point::Enter(Verb::Dereg),
        Point::Leave(Verb::Dereg),
    ];
    assert_eq!(
        calls(&[&enter[..], &[Point::LeaveWithoutKey], &leave].concat()),
        0
    );
    assert_eq!(calls(&[enter, leave].concat()), 2);
    assert!(threads.lost == 0 && threads.under_way.is_empty());
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    /// The kernel can drop any return. A full buffer drops a stretch of events, and says so.
    #[test]
    fn a_call_is_recorded_exactly_or_counted_as_lost(seed: u64) {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut threads, mut regions, mut recorded, mut entries) = (Threads::default(), Regions::default(), 0, 0);
        let points = [Point::Enter(Verb::Reg), Point::EnterDriver(Operation::Reg), Point::LeaveDriver, Point::Leave(Verb::Reg)];
        // Each thread is at another step of its call.
        let gap = random.u64(..400)..random.u64(..400);
        for (ns, thread) in itertools::iproduct!(0..400u64, 0..4u32) {
            let (call, step) = ((ns + u64::from(thread)) / 4, (ns + u64::from(thread)) as usize % 4);
            if ns == gap.start && thread == 0 {
                threads.overflow(gap.end);
            }
            if (thread < 2 && gap.contains(&ns)) || (step >= 2 && random.u8(..10) == 0) {
                continue;
            }
            entries += u64::from(step == 0);
            let hit = Hit { point: points[step], arguments: [call; 6], result: u64::from(step == 2), syscall: Syscall::default() };
            if let Some(Step::Call(found)) = threads.follow((ns, 1, u32::MAX - thread), hit, &mut regions) {
                assert_eq!((found.ns, found.request.map(|it| it.length)), (2, Some(call)));
                recorded += 1;
            }
        }
        assert!(threads.take_unfinished(|_| false).is_empty() && recorded > 0);
        assert_eq!(recorded + threads.lost, entries);
    }
}
