//! Samples this thread's kernel stacks through `perf_event_open`, and keeps those inside timed calls.
//!
//! The timer runs on between calls, so that a call shorter than its period still gets its fair share.

use super::stages::{self, OFF_CPU_FRAME, USER_SPACE_FRAME};
use super::symbols::Symbols;
use super::weights::{Event, Weigher, Weights};
use crate::model::{Clock, Context, Error, Op, Profile, Result};
use crate::sys::stopwatch::{Findings, Probe};
use crate::sys::{files, host};
use indexmap::IndexMap;
use itertools::Itertools;
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, SampleFlag, Sampler};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::ops::Range;

/// What any user may lock for samples, by default.
const RING_BYTES: usize = 512 << 10;
/// The ring is emptied only between calls, and holds this many deep stacks.
const MOST_SAMPLES_PER_CALL: u64 = 1500;
const FEWEST_SAMPLES: u64 = 30;
/// Entries from here up are not addresses; they say whose stack follows.
const FIRST_MARKER: u64 = -4095i64 as u64;
const USER_MARKER: u64 = -512i64 as u64;
const RECORD_SWITCH: u32 = 14;
const MISC_SWITCH_OUT: u16 = 1 << 13;
const MISC_PREEMPTED: u16 = 1 << 14;

/// An emulator takes about as long over one sample as hardware's whole period.
fn usual_period() -> u64 {
    if host::clock() == Clock::Native {
        100_000
    } else {
        1_000_000
    }
}

/// Whether this process may sample and name the kernel's functions.
pub fn check() -> Result<()> {
    Stream::open(usual_period())?;
    Symbols::of_this_kernel().map(drop)
}

pub fn start() -> Result<Box<dyn Probe>> {
    Ok(Box::new(Sampled {
        symbols: Symbols::of_this_kernel()?,
        case: RefCell::new(None),
    }))
}

struct Stream {
    sampler: Sampler,
    /// Takes the stack each time the thread leaves the CPU. `None` if there is no room for a second ring.
    switches: Option<Sampler>,
    weigher: Weigher,
}

impl Stream {
    fn open(period: u64) -> Result<Self> {
        let stacks = |event, period| {
            let mut builder = Builder::new(event);
            builder
                .include_kernel()
                .sample_period(period)
                .sample(SampleFlag::TIME | SampleFlag::CALLCHAIN)
                .context_switch(event == Software::CPU_CLOCK)
                .sample_id_all(true)
                .clockid(perf_event::Clock::MONOTONIC)
                .enabled(true)
                .build()
        };
        let counter = stacks(Software::CPU_CLOCK, period).map_err(refusal)?;
        let sampler = counter
            .sampled(RING_BYTES)
            .tried("map the buffer for samples");
        Ok(Self {
            sampler: sampler
                .map_err(|error| error.hint("raise kernel.perf_event_mlock_kb or ulimit -l"))?,
            switches: stacks(Software::CONTEXT_SWITCHES, 1)
                .and_then(|it| it.sampled(RING_BYTES / 8))
                .ok(),
            weigher: Weigher::new(period),
        })
    }

    fn drain(&mut self, call: &Range<u64>, weights: &mut Weights) {
        let mut left_from = BTreeMap::new();
        while let Some(record) = self.switches.as_mut().and_then(Sampler::next_record) {
            if let Some(Event::Sample { time, stack }) = event(&record) {
                left_from.insert(time, stack);
            }
        }
        while let Some(record) = self.sampler.next_record() {
            let Some(mut event) = event(&record) else {
                continue;
            };
            if let Event::LeftCpu { time, stack } = &mut event {
                // The stack is taken just before the switch is reported.
                let later = left_from.split_off(&(*time + 1));
                let own = std::mem::replace(&mut left_from, later)
                    .into_values()
                    .next_back();
                *stack = own
                    .filter(|_| record.misc() & MISC_PREEMPTED == 0)
                    .unwrap_or_default();
            }
            self.weigher.weigh(event, call, weights);
        }
    }
}

fn refusal(cause: std::io::Error) -> Error {
    let error = Error::os("sample the kernel with perf_event_open", &cause);
    let paranoia = files::number("/proc/sys/kernel/perf_event_paranoid");
    match (cause.kind(), paranoia) {
        (ErrorKind::PermissionDenied, Some(level @ 2..)) => error
            .hint(format!("kernel.perf_event_paranoid is {level}"))
            .hint("as root, run: sysctl kernel.perf_event_paranoid=1")
            .hint(format!(
                "or give mrbench {} and CAP_SYSLOG, which a container needs too",
                capability_for(level)
            )),
        _ => error.hint("it needs CONFIG_PERF_EVENTS and, in a container, CAP_PERFMON"),
    }
    .hint("for instruction counts on Soft-RoCE instead, add --kernel")
}

/// The capability that perf needs at this level of `perf_event_paranoid`. Levels above 2 exist on Debian and Ubuntu, and
/// CAP_PERFMON is not enough for them.
pub fn capability_for(paranoia: u64) -> &'static str {
    if paranoia > 2 {
        "CAP_SYS_ADMIN"
    } else {
        "CAP_PERFMON"
    }
}

fn event(record: &perf_event::Record) -> Option<Event> {
    // The crate does not parse this type of record, which holds only a time.
    if record.ty() == RECORD_SWITCH {
        let time = u64::from_ne_bytes(*record.to_contiguous().last_chunk()?);
        return Some(match record.misc() & MISC_SWITCH_OUT {
            0 => Event::BackOnCpu { time },
            _ => Event::LeftCpu {
                time,
                stack: Vec::new(),
            },
        });
    }
    match record.parse_record().ok()? {
        Record::Sample(sample) => {
            // The user's part could be excluded at the source, but the crate cannot parse an empty chain.
            let chain = sample.callchain()?.iter().copied();
            let addresses = chain.take_while(|&entry| entry != USER_MARKER);
            Some(Event::Sample {
                time: sample.time()?,
                stack: addresses
                    .filter(|&address| address < FIRST_MARKER)
                    .collect(),
            })
        }
        Record::Lost(_) => Some(Event::Gap),
        _ => None,
    }
}

struct Sampled {
    symbols: Symbols,
    /// `None` until the case's first call.
    case: RefCell<Option<SampledCase>>,
}

struct SampledCase {
    stream: Result<Stream>,
    ops: IndexMap<Op, Weights>,
}

impl Probe for Sampled {
    fn before(&self, _: &Op) {
        let mut case = self.case.borrow_mut();
        let case = case.get_or_insert_with(|| SampledCase {
            stream: Stream::open(usual_period()),
            ops: IndexMap::new(),
        });
        if let Ok(stream) = &mut case.stream {
            stream.drain(&(0..0), &mut Weights::default());
        }
    }

    fn after(&self, op: &Op, call: Range<u64>) {
        let mut case = self.case.borrow_mut();
        let Some(SampledCase {
            stream: Ok(stream),
            ops,
        }) = &mut *case
        else {
            return;
        };
        let is_first = !ops.contains_key(op);
        let weights = ops.entry(op.clone()).or_default();
        let shortest_period = (call.end - call.start) / MOST_SAMPLES_PER_CALL;
        if stream.weigher.period < shortest_period {
            // The ring may have overflowed, so this call is left out. The old ring is dropped first, because two may exceed
            // the locked-memory limit.
            let ops = std::mem::take(ops);
            *case = None;
            *case = Some(SampledCase {
                stream: Stream::open(2 * shortest_period),
                ops,
            });
        } else if !is_first {
            weights.calls += 1;
            stream.drain(&call, weights);
        }
    }

    fn take_findings(&self) -> Result<Findings> {
        let Some(SampledCase { stream, ops }) = self.case.take() else {
            return Ok(Findings::default());
        };
        stream?;
        let mut findings = Findings::default();
        if ops.values().any(|weights| weights.samples < FEWEST_SAMPLES) {
            findings
                .remarks
                .push("there are too few samples to trust (raise --iters)".into());
        }
        let profiles = ops
            .into_iter()
            .map(|(op, weights)| (op, self.profile(&weights)));
        findings.profiles.extend(profiles);
        Ok(findings)
    }
}

impl Sampled {
    fn profile(&self, weights: &Weights) -> Profile {
        let per_call = |ns: u64| ns as f64 / weights.calls as f64;
        let mut costs = Vec::new();
        let running = weights.stacks.iter().map(|it| (it, None));
        let off_cpu = weights.off_cpu.iter().map(|it| (it, Some(OFF_CPU_FRAME)));
        for ((stack, &ns), end) in running.chain(off_cpu).sorted() {
            // A caller's address is the one after its call, which may be the next function's first.
            let addresses = stack
                .iter()
                .enumerate()
                .map(|(depth, address)| address - u64::from(depth > 0));
            let names = addresses.rev().map(|address| self.symbols.name(address));
            costs.push(stages::cost(
                [USER_SPACE_FRAME].into_iter().chain(names).chain(end),
                per_call(ns),
            ));
        }
        costs.into_iter().collect()
    }
}

#[test]
fn debians_level_takes_more_than_cap_perfmon() {
    assert_eq!([2, 3].map(capability_for), ["CAP_PERFMON", "CAP_SYS_ADMIN"]);
}

#[test]
fn a_sleep_is_charged_to_where_it_began() {
    let (mut stream, mut weights) = (Stream::open(usual_period()).unwrap(), Weights::default());
    std::thread::sleep(std::time::Duration::from_millis(20));
    stream.drain(&(0..u64::MAX), &mut weights);
    assert!(weights.off_cpu.keys().any(|stack| !stack.is_empty()));
}
