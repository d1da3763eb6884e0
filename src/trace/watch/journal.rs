//! Storing what the watch sees, as records in the same file that the preloaded recorder writes.

use super::events::Hit;
use super::feed::Feed;
use super::inquiry;
use super::points::Verb;
use super::processes::Watched;
use super::regions::{Region, Regions, Unmapped};
use super::threads::Call;
use crate::stacks::{Syscall, Unwinding, up_to_the_library};
use crate::trace::diagnosis::{GPU_MEMORY, SAME_ACCESS};
use crate::trace::files::decoder::{self as kind, Record};
use crate::trace::findings::{Site, Unmapping};
use crate::trace::recording::Recording;
use crate::trace::{self, Action, Inspected};
use itertools::Itertools;
use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

/// One stack that has made one kind of call on one device.
pub struct Caller {
    number: u64,
    site: Site,
    /// Whether the caller's library may learn of an unmapping in a way that mrbench cannot see.
    may_be_told: bool,
}

/// What has been stored about one process.
#[derive(Default)]
pub struct Notes {
    is_stored: bool,
    callers: HashMap<(Verb, Rc<str>, Vec<u64>), Rc<Caller>>,
    pub inquiries: inquiry::Allowance,
}

pub struct Journal {
    pub recording: Recording,
    unwritten: Vec<u8>,
    unwinding: Unwinding,
    callers: u64,
    lost_calls: u64,
    /// Hashes the kernel's addresses, which must not appear in a trace.
    disguise: RandomState,
}

impl Notes {
    pub fn forget_callers(&mut self) {
        self.callers.clear();
    }
}

impl Journal {
    pub fn new(recording: Recording) -> Self {
        Self {
            recording,
            unwritten: Vec::new(),
            unwinding: Unwinding::default(),
            callers: 0,
            lost_calls: 0,
            disguise: RandomState::new(),
        }
    }

    fn add<'a>(&mut self, record: Record, fields: impl IntoIterator<Item = &'a str>) {
        record.write(&fields.into_iter().join("\0"), &mut self.unwritten);
    }

    pub fn flush(&mut self, lost_calls: u64) {
        if !self.unwritten.is_empty() {
            self.recording
                .raw
                .append(&std::mem::take(&mut self.unwritten));
        }
        if std::mem::replace(&mut self.lost_calls, lost_calls) != lost_calls {
            self.recording.raw.set_lost_calls(lost_calls);
        }
        // `Recording::finish` tries again, and reports any error.
        let _ = self.recording.keep_up();
    }

    fn since_the_start(&self, ns: u64) -> u64 {
        ns.saturating_sub(self.recording.began_ns)
    }

    pub fn add_process(&mut self, process: &mut Watched) {
        if std::mem::replace(&mut process.notes.is_stored, true) {
            return;
        }
        let size = process.memlock.map_or(u64::MAX, |it| it.soft);
        let call = trace::Call {
            thread: process.pid,
            handle: process.number,
            size,
            ..Default::default()
        };
        let earlier = process
            .earlier
            .map(|it| [it.regions, it.bytes, it.pinned_bytes].iter().join(" "));
        let fields = [
            Some(&process.program),
            None,
            process.container.as_ref(),
            earlier.as_ref(),
        ];
        self.add(
            Record::of(kind::PROCESS, 0, call),
            fields.map(|it| it.map_or("", String::as_str)),
        );
    }

    fn unwind(&mut self, syscall: &Syscall, process: &mut Watched) -> Vec<u64> {
        let pids = [process.pid, process.parent];
        process.code().unwind(syscall, pids, &mut self.unwinding)
    }

    /// Finds or stores the caller of a call. Also returns whether this is that caller's first call.
    fn caller(
        &mut self,
        call: &Call,
        device: &Rc<str>,
        process: &mut Watched,
    ) -> (Rc<Caller>, bool) {
        self.add_process(process);
        let key = (
            call.verb,
            device.clone(),
            self.unwind(&call.syscall, process),
        );
        if let Some(known) = process.notes.callers.get(&key) {
            return (known.clone(), false);
        }
        let frames = process.code().frames(&key.2, call.pid);
        let frames = up_to_the_library(&frames);
        let frames = &frames[if call.verb == Verb::Dereg {
            frames.len().saturating_sub(1)
        } else {
            0
        }..];
        self.callers += 1;
        let record = Record::of(
            kind::NAMED_SITE,
            self.callers,
            trace::Call {
                handle: process.number,
                ..Default::default()
            },
        );
        let names = frames
            .iter()
            .rev()
            .flat_map(|it| [&*it.function, &it.library]);
        self.add(
            record,
            [call.verb.function(), device].into_iter().chain(names),
        );
        let site = Site::of(frames);
        let may_be_told = match frames {
            [] => process
                .code()
                .has_library(&["libucm", "libfabric", "libmpi"]),
            _ => site.has_a_cache() && inquiry::hears_of_unmappings(call.pid),
        };
        let caller = Rc::new(Caller {
            number: self.callers,
            site,
            may_be_told,
        });
        (
            process.notes.callers.entry(key).or_insert(caller).clone(),
            true,
        )
    }

    fn domain(&self, address: u64) -> u64 {
        if address == 0 {
            0
        } else {
            self.disguise.hash_one(address) | 1
        }
    }

    /// Stores a call that has returned, and completes the region that it made.
    pub fn add_call(
        &mut self,
        call: &Call,
        device: &Rc<str>,
        mut made: Option<&mut Region>,
        process: &mut Watched,
        (feed, regions): (&Feed, &Regions),
    ) {
        let (caller, is_first) = self.caller(call, device, process);
        let mut record = self.record_of(call, &caller);
        let mut seen = Inspected::default();
        if call.errno != 0 && call.verb != Verb::Dereg {
            seen = inquiry::failure(call, device, process, feed, regions)
                .map(Inspected::from)
                .unwrap_or_default();
        } else if call.verb == Verb::Dereg && call.old.is_none() {
            seen.note = "the region's registration was not seen, so its size is not known".into();
        } else if let Some(region) = &mut made {
            if region.pins && inquiry::is_gpu_memory(region, process, feed) {
                record.access |= if record.access == SAME_ACCESS {
                    0
                } else {
                    GPU_MEMORY
                };
                region.pins = false;
            } else if is_first {
                seen = inquiry::first_call(region, process, feed)
                    .map(Inspected::from)
                    .unwrap_or_default();
            }
            record.call.handle = region.handle;
            region.caller = Some(caller);
        }
        record.write(&seen.to_text(), &mut self.unwritten);
    }

    pub fn add_unfinished(
        &mut self,
        call: &Call,
        device: &Rc<str>,
        process: &mut Watched,
        note: &str,
    ) {
        let (caller, _) = self.caller(call, device, process);
        let mut record = self.record_of(call, &caller);
        record.kind |= kind::UNDER_WAY;
        self.add(record, [note]);
    }

    fn record_of(&self, call: &Call, caller: &Caller) -> Record<'static> {
        let request = call
            .request
            .or_else(|| inquiry::request_in(call))
            .unwrap_or_default();
        let action = match call.verb {
            Verb::Dereg => Action::Dereg,
            Verb::Rereg => Action::Rereg,
            _ => Action::Reg,
        };
        let own = trace::Call {
            start_ns: self.since_the_start(call.start_ns),
            ns: call.ns,
            address: request.address,
            size: request.length,
            handle: call.old.as_ref().map_or(0, |it| it.handle),
            thread: call.thread,
            ..Default::default()
        };
        let mut record = Record::of(action as u32 + 1, caller.number, own);
        (record.result, record.access) = (call.errno as u32, request.access);
        record.domain[0] = self.domain(request.domain);
        record
    }

    /// Stores that a region ended with its device or its process. That ends the region's whole domain.
    pub fn add_closing(&mut self, region: &Region, ns: u64, is_dying: bool) {
        let call = trace::Call {
            start_ns: self.since_the_start(ns),
            handle: self.domain(region.request.domain),
            ..Default::default()
        };
        if let Some(caller) = &region.caller {
            self.add(
                Record::of(
                    if is_dying { kind::DEATH } else { kind::CLOSE },
                    caller.number,
                    call,
                ),
                [],
            );
        }
    }

    /// Notes a fault for each region that still covers the memory.
    pub fn add_unmapping(
        &mut self,
        hit: &Hit,
        (ns, thread): (u64, u32),
        process: &mut Watched,
        regions: &mut Regions,
    ) {
        let (range, mut unmapping) = (hit.arguments[1]..hit.arguments[2], None);
        let pid = process.pid;
        regions.each_over(process.number, &range, |region| {
            let Some(caller) = region
                .caller
                .clone()
                .filter(|it| !it.may_be_told && !region.is_at_fault)
            else {
                return;
            };
            let found = unmapping.get_or_insert_with(|| {
                inquiry::loses_pages(hit, pid).then(|| {
                    let addresses = self.unwind(&hit.syscall, process);
                    Unmapping::of(&process.code().frames(&addresses, pid), thread)
                })
            });
            let Some(found) = found.as_ref().filter(|it| !it.is_seen_by(&caller.site)) else {
                return;
            };
            // A cache may learn of an unmapping in another way, and end the region at its next call. It has certainly
            // missed the first unmapping if the same pages are unmapped a second time.
            let now = Unmapped {
                ns,
                range: range.clone(),
                mapping: hit.arguments[0],
            };
            if caller.site.has_a_cache()
                && !region
                    .unmapped
                    .as_ref()
                    .is_some_and(|first| first.is_repeated_by(&now))
            {
                region.unmapped.get_or_insert(now.into());
                return;
            }
            region.is_at_fault = true;
            let call = trace::Call {
                start_ns: self.since_the_start(region.made_ns),
                handle: region.handle,
                ..Default::default()
            };
            let note = found.note(&caller.site);
            self.add(Record::of(kind::REMARK, 0, call), [&*note]);
        });
    }
}
