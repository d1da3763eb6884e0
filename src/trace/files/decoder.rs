//! From the records in the recorder's file to a trace's calls.

use super::raw::{RECORD_SIZE, UNIT};
use crate::model::Cause;
use crate::model::units::MIB;
use crate::stacks::Symbols;
use crate::sys::files;
use crate::trace::diagnosis;
use crate::trace::{
    Action, Call, Earlier, Frame, Inspected, Origin, Outcome, Trace, TracedProcess,
};
use itertools::Itertools;
use std::collections::HashMap;
use std::io::{self, Read, Seek};
use std::path::Path;

/// The kinds of record other than calls. A record of `NO_KIND` was never finished, or has been replaced.
const NO_KIND: u32 = 0;
const SITE: u32 = 4;
pub const PROCESS: u32 = 5;
pub const GAP: u32 = 6;
pub const CLOSE: u32 = 7;
const FORK_INIT: u32 = 8;
pub const SNAPSHOT: u32 = 9;
/// Kinds that only a watch writes: a site whose frames have names, a note for an earlier call, and the death of a site's process.
pub const NAMED_SITE: u32 = 10;
pub const REMARK: u32 = 11;
pub const DEATH: u32 = 12;
/// Added to a call's kind until the call returns.
pub const UNDER_WAY: u32 = 0x100;
/// Added to a call's page faults if its thread slept.
const SLEPT: u32 = 1 << 31;

pub struct Record<'a> {
    pub kind: u32,
    pub result: u32,
    pub access: u32,
    site: u64,
    /// The addresses of the protection domain and of its open device.
    pub domain: [u64; 2],
    pub call: Call,
    text: &'a [u8],
}

impl<'a> Record<'a> {
    pub fn of(kind: u32, site: u64, call: Call) -> Self {
        Self {
            kind,
            result: 0,
            access: 0,
            site,
            domain: [0; 2],
            call,
            text: &[],
        }
    }

    pub fn write(&self, text: &str, bytes: &mut Vec<u8>) {
        let Self { call, domain, .. } = self;
        let (start, size) = (
            bytes.len(),
            (RECORD_SIZE + text.len()).next_multiple_of(UNIT as usize),
        );
        let small = [
            size as u32,
            self.kind,
            call.thread,
            self.result,
            call.faults,
            self.access,
        ];
        let large = [
            call.start_ns,
            call.ns,
            call.address,
            call.size,
            call.handle,
            self.site,
            call.thread_faults,
            domain[0],
            domain[1],
        ];
        bytes.extend(small.into_iter().flat_map(u32::to_ne_bytes));
        bytes.extend(large.into_iter().flat_map(u64::to_ne_bytes));
        bytes.extend(text.as_bytes());
        bytes.resize(start + size, 0);
    }

    pub fn parse(bytes: &'a [u8], record_size: usize) -> Option<Self> {
        let (bytes, text) = bytes.split_at_checked(record_size)?;
        let (small, large) = bytes.split_first_chunk::<24>()?;
        let (small, large) = (small.as_chunks().0.iter(), large.as_chunks().0.iter());
        let [_, kind, thread, result, faults, access] =
            small.copied().map(u32::from_ne_bytes).collect_array()?;
        let [
            start_ns,
            ns,
            address,
            size,
            handle,
            site,
            thread_faults,
            domain,
            context,
        ] = large
            .copied()
            .map(u64::from_ne_bytes)
            .chain([0, 0])
            .next_array()?;
        let call = Call {
            start_ns,
            ns,
            address,
            size,
            handle,
            thread_faults,
            faults: faults & !SLEPT,
            has_slept: faults & SLEPT != 0,
            thread,
            ..Call::default()
        };
        Some(Self {
            kind,
            result,
            access,
            site,
            domain: [domain, context],
            call,
            text,
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = String> + use<'a> {
        self.text
            .split(|&byte| byte == 0)
            .map(|field| String::from_utf8_lossy(field).into())
    }
}

#[derive(Default)]
pub struct Decoder {
    symbols: Symbols,
    /// The processes by the recorder's numbers. Each gets an index in the trace once it has made a call, or if it held regions before the watch.
    processes: HashMap<u64, (TracedProcess, Option<usize>)>,
    sites: HashMap<u64, Site>,
    origins: HashMap<(u64, u32, u32, u32, Vec<u8>), u32>,
    /// The numbers of each process's open domains, by their addresses. A later domain may get the same address.
    domains: HashMap<u64, HashMap<[u64; 2], u32>>,
    domain_count: u32,
    /// Notes for earlier calls, by each call's start and handle.
    remarks: HashMap<(u64, u64), String>,
    skips_finished_calls: bool,
}

struct Site {
    process: u64,
    function: String,
    device: String,
    stack: Vec<Frame>,
}

impl Decoder {
    pub fn of_unfinished_calls() -> Self {
        Self {
            skips_finished_calls: true,
            ..Self::default()
        }
    }

    /// Adds the records to the trace. A record that makes no sense counts as a lost call, because the traced program can overwrite the mapped file.
    pub fn add_all(
        &mut self,
        mut file: impl Read + Seek,
        std::ops::Range { mut start, end }: std::ops::Range<u64>,
        (unit, record_size): (u64, usize),
        trace: &mut Trace,
    ) -> io::Result<()> {
        let (mut bytes, mut is_in_damage) = (Vec::new(), false);
        while start < end {
            let mut size = [0; 4];
            file.read_exact(&mut size)?;
            let size = u64::from(u32::from_ne_bytes(size));
            let is_record = (record_size as u64..MIB).contains(&size) && size % 8 == 0;
            let next = match is_record {
                true => start + size,
                false => (start + 4).next_multiple_of(unit),
            };
            if is_record {
                bytes.resize(size as usize, 0);
                file.read_exact(&mut bytes[4..])?;
                is_in_damage = Record::parse(&bytes, record_size)
                    .and_then(|record| self.add(&record, trace))
                    .is_none();
                trace.facts.lost_calls += u64::from(is_in_damage);
            } else {
                file.seek_relative((next - start - 4) as i64)?;
                trace.facts.lost_calls += u64::from(size > 0 && !is_in_damage);
                is_in_damage |= size > 0;
            }
            start = next;
        }
        Ok(())
    }

    fn add(&mut self, record: &Record, trace: &mut Trace) -> Option<()> {
        match record.kind {
            NO_KIND => Some(()),
            PROCESS => self.add_process(record, trace),
            SITE | NAMED_SITE => self.add_site(record),
            REMARK => {
                self.remarks.insert(
                    (record.call.start_ns, record.call.handle),
                    record.fields().collect(),
                );
                Some(())
            }
            DEATH => {
                let place = self
                    .processes
                    .get(&self.sites.get(&record.site)?.process)?
                    .1?;
                trace.processes[place].ended_ns = Some(record.call.start_ns);
                Some(())
            }
            CLOSE => self.add_close(record, trace),
            FORK_INIT => self.add_fork_init(record, trace),
            kind if [CLOSE, FORK_INIT].contains(&(kind & !UNDER_WAY)) => Some(()),
            kind if self.skips_finished_calls && kind & UNDER_WAY == 0 => Some(()),
            _ => self.add_call(record, trace),
        }
    }

    pub fn add_remarks(&self, trace: &mut Trace) {
        for place in (0..trace.calls.len()).take_while(|_| !self.remarks.is_empty()) {
            let call = trace.calls[place];
            if let Some(note) = self.remarks.get(&(call.start_ns, call.handle)) {
                trace.calls[place].origin = trace.origin_with(&call, |seen| {
                    (seen.note, seen.cause) = (note.clone(), Some(Cause::Unmapped))
                });
            }
        }
    }

    fn add_process(&mut self, record: &Record, trace: &mut Trace) -> Option<()> {
        let mut fields = record.fields();
        let (program, rank) = fields.next_tuple()?;
        let (container, earlier) = fields.next_tuple().unwrap_or_default();
        let earlier = earlier
            .split(' ')
            .filter_map(|it| it.parse().ok())
            .collect_tuple();
        let process = TracedProcess {
            pid: record.call.thread,
            program: files::name(Path::new(&program)),
            rank: Some(rank).filter(|rank| !rank.is_empty()),
            memlock: Some(record.call.size).filter(|&bytes| bytes < u64::MAX),
            number: record.call.handle,
            container: Some(container).filter(|name| !name.is_empty()),
            earlier: earlier.map(|(regions, bytes, pinned_bytes)| Earlier {
                regions,
                bytes,
                pinned_bytes,
            }),
            ..TracedProcess::default()
        };
        let place = process.held_earlier().then(|| {
            trace.processes.push(process.clone());
            trace.processes.len() - 1
        });
        self.processes.insert(record.call.handle, (process, place));
        Some(())
    }

    fn add_site(&mut self, record: &Record) -> Option<()> {
        let (mut fields, process) = (record.fields(), record.call.handle);
        let (function, device) = fields.next_tuple()?;
        let pid = self.processes.get(&process)?.0.pid;
        let frames = fields
            .tuples()
            .filter_map(|(first, second)| match record.kind {
                SITE => self
                    .symbols
                    .frame(pid, &first, u64::from_str_radix(&second, 16).ok()?),
                _ => Some(Frame {
                    function: first,
                    library: second,
                })
                .filter(|it| !it.function.is_empty()),
            });
        let mut stack = frames.collect_vec();
        stack.reverse();
        self.sites.insert(
            record.site,
            Site {
                process,
                function,
                device,
                stack,
            },
        );
        Some(())
    }

    /// Ends a protection domain, or all those of a device. The record's handle is the address of either.
    fn add_close(&mut self, record: &Record, trace: &mut Trace) -> Option<()> {
        let domains = self
            .domains
            .entry(self.sites.get(&record.site)?.process)
            .or_default();
        let closed =
            domains.extract_if(|own, _| record.result == 0 && own.contains(&record.call.handle));
        trace
            .closed_domains
            .extend(closed.map(|(_, number)| (number, record.call.start_ns)));
        Some(())
    }

    /// Notes who called `ibv_fork_init`. libibverbs calls it too, if a variable asks it to.
    fn add_fork_init(&mut self, record: &Record, trace: &mut Trace) -> Option<()> {
        let site = self.sites.get(&record.site)?;
        let caller = site
            .stack
            .last()
            .filter(|it| record.result == 0 && !it.library.starts_with("libibverbs"));
        let process = match self.processes.get_mut(&site.process)? {
            (_, Some(place)) => &mut trace.processes[*place],
            (process, None) => process,
        };
        let name = caller.map(|it| format!("{} ({})", it.function, it.library));
        process.fork_init_caller = process.fork_init_caller.take().or(name);
        Some(())
    }

    fn add_call(&mut self, record: &Record, trace: &mut Trace) -> Option<()> {
        let kind = record.kind & !UNDER_WAY;
        let action = *Action::ALL.get((kind as usize).checked_sub(1)?)?;
        let site = self.sites.get(&record.site)?;
        // Until a call returns, its result field holds no result: the recorder writes there to test that it can.
        let (outcome, result, calls) = match record.kind == kind {
            true => (Outcome::Ok, record.result, &mut trace.calls),
            false => (Outcome::Unfinished, 0, &mut trace.unfinished),
        };
        let key = (
            record.site,
            record.kind,
            record.access,
            result,
            record.text.into(),
        );
        let origin = match self.origins.get(&key) {
            Some(&known) => known,
            None => {
                let (process, place) = self.processes.get_mut(&site.process)?;
                let of_site = Origin {
                    process: *place.get_or_insert_with(|| {
                        trace.processes.push(process.clone());
                        trace.processes.len() - 1
                    }),
                    stack: trace.stacks.insert_full(site.stack.clone()).0,
                    action,
                    function: site.function.clone(),
                    device: site.device.clone(),
                    outcome,
                    seen: Inspected::of_fields(record.fields()),
                    ..Origin::default()
                };
                let origin = diagnosis::origin(of_site, record.access, result);
                *self
                    .origins
                    .entry(key)
                    .or_insert(trace.origins.insert_full(origin).0 as u32)
            }
        };
        let domain = (record.domain[0] != 0).then(|| {
            *self
                .domains
                .entry(site.process)
                .or_default()
                .entry(record.domain)
                .or_insert_with(|| {
                    self.domain_count += 1;
                    self.domain_count
                })
        });
        calls.push(Call {
            origin,
            domain: domain.unwrap_or(0),
            ..record.call
        });
        Some(())
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn a_damaged_file_never_panics(records in proptest::collection::vec((0..13u32, proptest::collection::vec(0..3u8, 80..120)), 0..20)) {
        let record = |(kind, rest): &(u32, Vec<u8>)| [&(8 + rest.len() as u32).to_ne_bytes()[..], &kind.to_ne_bytes(), rest].concat();
        let (mut trace, bytes) = (Trace::default(), records.iter().flat_map(record).collect_vec());
        let _ = Decoder::default().add_all(io::Cursor::new(&bytes), 0..bytes.len() as u64, (UNIT, RECORD_SIZE), &mut trace);
        trace.link();
        assert!(trace.calls.len() + trace.processes.len() <= records.len());
    }
}
