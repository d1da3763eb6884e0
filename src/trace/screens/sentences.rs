//! A trace's summary for people, with the conclusions first.

use crate::model::units::{rough_size, several, whole};
use crate::model::{Stop, group_by};
use crate::render::phrases::percent;
use crate::render::{Document, Table};
use crate::trace::Trace;
use crate::trace::findings::{Cost, Failure, Owner, ProcessSummary, Repeats, Site, Summary};
use itertools::Itertools;

/// So many entries of each list fit on one screen.
const MOST_SITES: usize = 6;
const MOST_FINDINGS: usize = 2;
const MOST_FAILURES: usize = 10;
const MOST_GAPS: usize = 4;

const REMAPPED: &str = "The memory was probably freed and mapped again in between, and no cache can keep such memory. \
    Reuse the buffer, or make glibc keep freed memory: set MALLOC_MMAP_MAX_=0 and a large MALLOC_TRIM_THRESHOLD_.";

fn share(part: u64, whole: u64) -> String {
    match part as f64 / whole.max(1) as f64 {
        share if share > 0.0 && share < 0.0005 => "<0.1%".into(),
        share if (0.995..1.0).contains(&share) => ">99%".into(),
        share => percent(share) + "%",
    }
}

fn place(site: &Site) -> String {
    match &*site.library {
        "" => site.caller.clone(),
        library => format!("{} ({library})", site.caller),
    }
}

/// What the traces lack.
pub fn warnings(traces: &[Trace]) -> Vec<String> {
    let of_one = |Trace { facts, .. }: &Trace| {
        let stopped = facts.stopped.map(|stop| match stop {
            Stop::SizeLimit => "The recording stopped early, because the trace reached --max-size. Later calls are missing.",
            Stop::CannotWrite => "The recording stopped early, because the trace could not be written. The disk may be full. Later calls are missing.",
        });
        let unseen = (facts.began.is_some() && facts.exit_code.is_none()).then_some(
            "mrbench did not see the program end, so the run is taken to end with its last call.",
        );
        let elsewhere = facts.reached_other_hosts.then_some(
            "Processes on other hosts were not recorded. Put mrbench trace after the launcher: srun mrbench trace -o job -- PROGRAM",
        );
        let lost = (facts.lost_calls > 0).then(|| {
            format!(
                "{} could not be recorded.",
                several(facts.lost_calls, "call")
            )
        });
        let gaps = facts
            .gaps
            .iter()
            .take(MOST_GAPS)
            .map(|gap| gap.sentence.clone());
        let more = (facts.gaps.len() > MOST_GAPS)
            .then_some("More processes had such trouble. See trace_gap in environment.csv.");
        let fixed = [more, stopped, unseen, elsewhere].into_iter().flatten();
        lost.into_iter()
            .chain(gaps)
            .chain(fixed.map(String::from))
            .collect_vec()
    };
    let jobs = traces.iter().filter_map(|trace| trace.facts.job.as_ref());
    let mixed = (jobs.unique().count() > 1)
        .then_some("These ranks come from more than one job, and are added together.");
    traces
        .iter()
        .flat_map(of_one)
        .chain(mixed.map(String::from))
        .unique()
        .collect()
}

/// How the program ended, if that was by a signal or in the middle of a call.
fn endings(summary: &Summary) -> impl Iterator<Item = String> {
    let signals = summary
        .signals
        .iter()
        .map(|name| format!("The program was ended by {name}."));
    let calls = summary.unfinished.iter().take(MOST_GAPS).map(|call| {
        let began = match call.age_ns {
            0 => String::new(),
            age => format!(
                " It began {} before the end of the run.",
                summary.clock.show(age as f64)
            ),
        };
        format!(
            "{} of {} on {}, from {} in {}, was under way and did not return.{began}",
            call.function,
            rough_size(call.size_bytes),
            call.device,
            place(&call.site),
            call.process
        )
    });
    let count = summary.unfinished.len();
    let more = (count > MOST_GAPS).then(|| format!("unfinished.csv has all {count} such calls."));
    signals.chain(calls).chain(more)
}

/// `is_brief` cuts the lists down to one screen.
pub fn summary(traces: &[Trace], summary: &Summary, is_brief: bool) -> Document {
    let mut document = Document::default();
    let most = |brief| if is_brief { brief } else { 100 };
    let Some(worst) = summary
        .processes
        .first()
        .filter(|_| !summary.sites.is_empty())
    else {
        nothing_seen(traces, summary, &mut document);
        return document;
    };
    document.heading(headline(summary, worst));
    document.list(
        summary
            .sources
            .iter()
            .chain(&summary.caveats)
            .cloned()
            .chain(endings(summary))
            .chain(warnings(traces)),
    );
    if !summary.failures.is_empty() {
        document.heading(format!(
            "{} failed",
            several(summary.failures.iter().map(|it| it.count).sum(), "call")
        ));
        let left_out = summary.failures.len().saturating_sub(most(MOST_FAILURES));
        let rest = (left_out > 0).then(|| {
            format!(
                "calls.csv has {} of failure.",
                several(left_out as u64, "more kind")
            )
        });
        document.list(
            summary
                .failures
                .iter()
                .take(most(MOST_FAILURES))
                .map(failure)
                .chain(rest),
        );
    }
    document.heading("Findings");
    let repeats = group_by(summary.repeats.iter().take(most(MOST_FINDINGS)), |it| {
        if it.is_mostly_remapped() {
            REMAPPED
        } else {
            it.site.cache_advice()
        }
    });
    let repeats = repeats.into_iter().map(|(advice, alike)| {
        format!(
            "{} {advice}",
            alike.into_iter().map(|it| repeated(it, summary)).join(" ")
        )
    });
    document.list(
        repeats
            .chain(pools(summary))
            .chain([faults(summary)])
            .chain(held(summary)),
    );
    let by_site = summary.sites.iter().take(most(MOST_SITES)).map(|it| {
        let owner = match it.site.owner {
            Owner::Program => "program",
            Owner::Pool => "pool",
            Owner::Unknown => "unknown",
        };
        let words = [
            it.site.caller.clone(),
            it.site.library.clone(),
            owner.into(),
            sizes(&it.cost),
        ];
        words
            .into_iter()
            .chain(figures(&it.cost, summary))
            .collect()
    });
    let quantity = summary.clock.quantity();
    document.heading(match summary.sites.len() {
        all if all > most(MOST_SITES) => {
            format!("By call site (the top {} of {all})", most(MOST_SITES))
        }
        _ => "By call site".into(),
    });
    document.table(Table::new(
        &[
            "caller", "library", "memory", "sizes", "regs", quantity, "share",
        ],
        4,
        by_site,
    ));
    let by_size = summary.sizes.iter().map(|cost| {
        [sizes(cost)]
            .into_iter()
            .chain(figures(cost, summary))
            .collect()
    });
    document.heading("By size");
    document.table(Table::new(
        &["sizes", "regs", quantity, "share"],
        1,
        by_size,
    ));
    document
}

fn nothing_seen(traces: &[Trace], summary: &Summary, document: &mut Document) {
    document.heading(match summary.unfinished.is_empty() {
        true => "No registration was seen",
        false => "No registration finished",
    });
    let is_explained = |trace: &Trace| !trace.unfinished.is_empty() || !trace.facts.is_whole(None);
    let was_loaded = traces.iter().any(|trace| trace.facts.programs != Some(0));
    let causes: &[&str] = if traces.iter().any(is_explained) {
        &[]
    } else if was_loaded {
        &[
            "The program may have used TCP or shared memory in place of RDMA. Check its transport: UCX_TLS, FI_PROVIDER or NCCL_DEBUG=INFO.",
            "Its ranks may run on other hosts. Put mrbench trace after the launcher: srun mrbench trace -o job -- PROGRAM",
            "It may be linked statically with libibverbs, be 32-bit or use musl. Or a script or container may have dropped LD_PRELOAD.",
        ]
    } else {
        &[
            "No process loaded the recorder. A static or setuid program cannot be traced, and nor can one that is 32-bit or uses musl.",
        ]
    };
    document.list(
        endings(summary)
            .chain(warnings(traces))
            .chain(causes.iter().map(|&cause| cause.into())),
    );
}

fn headline(summary: &Summary, worst: &ProcessSummary) -> String {
    let show = |ns: u64| summary.clock.show(ns as f64);
    let all = match summary.processes.len() {
        1 => "It made".into(),
        count => format!("It is the worst of {count} processes, which together made"),
    };
    let failed = match summary.failures.iter().map(|it| it.count).sum() {
        0 => String::new(),
        count => format!(" {} failed.", several(count, "call")),
    };
    format!(
        "{} spent {} of the run on registration: {} of {}. {all} {} and {}.{failed}",
        worst.name,
        share(worst.ns, worst.run_ns),
        show(worst.ns),
        show(worst.run_ns),
        several(summary.total.registrations, "registration"),
        several(summary.total.deregistrations, "deregistration"),
    )
}

fn failure(failure: &Failure) -> String {
    let Failure {
        count,
        function,
        device,
        site,
        process,
        size_bytes,
        note,
    } = failure;
    let more = match count - 1 {
        0 => String::new(),
        more => format!(
            " {} from there failed with this error; calls.csv has the details of each.",
            several(more, "more call")
        ),
    };
    format!(
        "{function} of {} on {device}, from {} in {process}: {note}.{more}",
        rough_size(*size_bytes),
        place(site)
    )
}

fn repeated(repeats: &Repeats, summary: &Summary) -> String {
    format!(
        "{} registered the same memory again {} (up to {}), which cost {}, or {} of all registration time.",
        place(&repeats.site),
        several(repeats.count, "time"),
        rough_size(repeats.largest_bytes),
        summary.clock.show(repeats.saved_ns as f64),
        share(repeats.saved_ns, summary.total.ns),
    )
}

fn pools(summary: &Summary) -> Option<String> {
    let part = |owner| share(summary.ns_of(owner), summary.total.ns);
    (summary.ns_of(Owner::Pool) > 0).then(|| {
        format!(
            "The libraries' own pools took {} of all registration time, and the program's buffers {}.",
            part(Owner::Pool),
            part(Owner::Program)
        )
    })
}

fn faults(summary @ Summary { faults, total, .. }: &Summary) -> String {
    if faults.count == 0 {
        return "No registration took a page fault.".into();
    }
    let (least, most) = (
        share(faults.least_ns, total.ns),
        share(faults.most_ns, total.ns),
    );
    let amount = if faults.least_ns == 0 || least == most {
        format!("at most {most}")
    } else {
        format!("{least} to {most}")
    };
    // The program can do nothing about the faults in a library's pools.
    let advice = if faults.most_ns.saturating_sub(summary.ns_of(Owner::Pool)) > total.ns / 10 {
        " Touch the memory earlier, or use huge pages."
    } else {
        ""
    };
    format!(
        "Page faults took {amount} of all registration time: {} in {}.{advice}",
        several(faults.count, "fault"),
        several(faults.calls, "registration")
    )
}

/// About the process that pinned most, and the one that left most registered.
fn held(summary: &Summary) -> impl Iterator<Item = String> {
    let processes = || summary.processes.iter().rev();
    let name = |process: &ProcessSummary| {
        if summary.processes.len() > 1 {
            process.name.clone()
        } else {
            "The program".into()
        }
    };
    let peak = processes()
        .max_by_key(|it| it.peak.pinned_bytes)
        .map(|process| {
            let ProcessSummary { peak, .. } = process;
            let limit = match process.memlock_bytes {
                _ if peak.locked_bytes == 0 || !process.memlock_is_known => String::new(),
                Some(limit) if peak.locked_bytes > limit => format!(
                    " That is over its memlock limit of {}, so the real peak was lower. Closing a device frees its regions, and mrbench does not see that.",
                    rough_size(limit)
                ),
                Some(limit) => format!(
                    " It used {} of its memlock limit of {}.",
                    share(peak.locked_bytes, limit),
                    rough_size(limit)
                ),
                None => " No memlock limit applied.".into(),
            };
            format!(
                "{} held up to {}, and pinned up to {}.{limit} Pinned over time: {}",
                name(process),
                several(peak.regions, "region"),
                rough_size(peak.pinned_bytes),
                sparkline(process)
            )
        });
    let left = processes()
        .filter(|it| it.is_whole && it.peak.regions > 0)
        .max_by_key(|it| (it.left.pinned_bytes, it.left.regions));
    let is_whole = processes().all(|it| it.is_whole);
    let left = left.and_then(|process| match &process.left_by {
        Some(site) => Some(format!(
            "{} never deregistered {}, which pinned {}. Most of that came from {}.",
            name(process),
            several(process.left.regions, "region"),
            match process.left.pinned_bytes {
                0 => "nothing".into(),
                bytes => rough_size(bytes),
            },
            place(site)
        )),
        None => is_whole.then(|| "Every region was deregistered.".into()),
    });
    peak.into_iter().chain(left)
}

fn sparkline(process: &ProcessSummary) -> String {
    const BARS: [char; 9] = ['_', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let peaks = process
        .timeline
        .chunks(10)
        .filter_map(|steps| steps.iter().map(|it| it.pinned_bytes).max());
    peaks
        .map(|bytes| {
            BARS[(8.0 * bytes as f64 / process.peak.pinned_bytes.max(1) as f64).ceil() as usize]
        })
        .collect()
}

fn sizes(cost: &Cost) -> String {
    let show = |bytes| {
        if bytes == u64::MAX {
            "all memory".into()
        } else {
            rough_size(bytes)
        }
    };
    [cost.smallest_bytes, cost.largest_bytes]
        .into_iter()
        .map(show)
        .dedup()
        .join(" to ")
}

fn figures(cost: &Cost, summary: &Summary) -> [String; 3] {
    [
        whole(cost.registrations as f64),
        summary.clock.figure(cost.ns as f64),
        share(cost.ns, summary.total.ns),
    ]
}
