//! Every call as Trace Event JSON.

use crate::trace::findings::{Held, source};
use crate::trace::{Call, Outcome, Trace};
use itertools::Itertools;
use serde_json::{Value, json};

/// PyTorch's profiler counts time from the last multiple of this since 1970, so these events do too.
const EPOCH_NS: i128 = 7_889_238_000_000_000;

pub fn pieces(traces: &[Trace]) -> impl Iterator<Item = Vec<u8>> {
    let began = |trace: &Trace| trace.facts.began.map_or(0, |time| time.as_nanosecond());
    let base = traces.iter().map(began).min().unwrap_or(0) / EPOCH_NS * EPOCH_NS;
    let sources = traces.iter().filter_map(source).unique().join("; ");
    let head = format!(
        "{{\"displayTimeUnit\":\"ns\",\"baseTimeNanoseconds\":{base},\"otherData\":{},\"traceEvents\":[",
        json!({ "source": sources })
    );
    // Different hosts can use the same process ids, so each later trace adds an offset to its ids.
    let events = traces
        .iter()
        .zip(0u64..)
        .flat_map(move |(trace, number)| events(trace, number << 22, began(trace) - base));
    let lines = events
        .enumerate()
        .map(|(at, event)| format!("{}\n{event}", if at == 0 { "" } else { "," }));
    let batches = lines.batching(|lines| {
        Some(lines.take(1000).collect::<String>()).filter(|text| !text.is_empty())
    });
    [head]
        .into_iter()
        .chain(batches)
        .chain(["\n]}\n".into()])
        .map(String::into_bytes)
}

fn events(trace: &Trace, first_pid: u64, start_ns: i128) -> impl Iterator<Item = Value> {
    let pid = move |process: usize| first_pid + u64::from(trace.processes[process].pid);
    let time = move |ns: u64| (start_ns + i128::from(ns)) as f64 / 1000.0;
    let names = (0..trace.processes.len()).map(move |process| {
        let name = format!(
            "{}: {}",
            trace.process_name(process),
            source(trace).unwrap_or_default()
        );
        json!({ "ph": "M", "name": "process_name", "pid": pid(process), "args": { "name": name } })
    });
    let mut held = vec![Held::default(); trace.processes.len()];
    let calls = trace.changes().flat_map(move |change| {
        let call: &Call = &trace.calls[change.call.or(change.ends).unwrap_or(0) as usize];
        let origin = trace.origin(call);
        let now = &mut held[origin.process];
        now.follow(trace, change);
        let failure = (origin.outcome == Outcome::Failed).then_some(&origin.seen.note);
        let slice = json!({
            "ph": "X", "cat": "registration", "name": origin.function, "pid": pid(origin.process), "tid": call.thread,
            "ts": time(call.start_ns), "dur": call.ns as f64 / 1000.0,
            "args": {
                "device": origin.device, "address": format!("{:#x}", call.address), "size_bytes": call.size,
                "access": origin.access, "faults": trace.facts.watched.is_none().then_some(call.faults), "failure": failure,
                "stack": trace.stacks[origin.stack].iter().map(|frame| &frame.function).join(";"),
            },
        });
        let counter = json!({
            "ph": "C", "name": "registered", "pid": pid(origin.process), "ts": time(change.ns),
            "args": { "pinned_bytes": now.pinned_bytes, "regions": now.regions },
        });
        // After lost calls there is no counter of pinned memory, because a lost deregistration would look like a leak.
        change.call.map(|_| slice).into_iter().chain((trace.facts.lost_calls == 0).then_some(counter))
    });
    names.chain(calls)
}
