//! A trace's summary for people, with the conclusions first.

use super::findings;
use crate::model::group_by;
use crate::model::units::{of_size, rough_size, several, whole};
use crate::render::phrases::percent;
use crate::render::{Document, Table};
use crate::trace::Trace;
use crate::trace::facts::{Stop, TraceFacts};
use crate::trace::findings::{Cost, Failure, Owner, ProcessSummary, Site, Summary, Unfinished};
use itertools::Itertools;

/// The lengths of the lists in a summary that must fit on one screen.
const MOST_SITES: usize = 6;
const MOST_PROCESSES: usize = 10;
const MOST_FINDINGS: usize = 2;
const MOST_FAILURES: usize = 10;
const MOST_GAPS: usize = 4;

pub fn share(part: u64, whole: u64) -> String {
    match part as f64 / whole.max(1) as f64 {
        share if share > 0.0 && share < 0.0005 => "<0.1%".into(),
        share if (0.995..1.0).contains(&share) => ">99%".into(),
        share => percent(share) + "%",
    }
}

/// Sentences about what is missing from the traces.
pub fn warnings(traces: &[Trace]) -> Vec<String> {
    let of_one = |trace @ Trace { facts, .. }: &Trace| {
        let running = trace
            .processes
            .iter()
            .positions(|process| process.is_running && facts.watched.is_none())
            .take(MOST_GAPS);
        let running = running.map(|at| {
            format!(
                "{} outlived the traced command. Its later calls are not recorded.",
                trace.process_name(at)
            )
        });
        let stopped = facts.stopped.map(|stop| match stop {
            Stop::SizeLimit if facts.is_under_ulimit => "The recording stopped early, because the trace reached the limit of ulimit -f. Later calls are missing.",
            Stop::SizeLimit => "The recording stopped early, because the trace reached --max-size. Later calls are missing.",
            Stop::CannotWrite => "The recording stopped early, because the trace could not be written. The disk may be full. Later calls are missing.",
        });
        let unseen = facts.was_cut_off().then_some(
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
        let slingshot = facts.has_slingshot.then_some(
            "This host uses Slingshot, which has no verbs. mrbench cannot see its registrations (cxil_map). To time them, run: mrbench sweep -d libfabric:cxi",
        );
        let filtered = (facts.signal == Some(libc::SIGSYS)).then_some(
            "A seccomp filter ended the program. The recorder may be the cause, because it makes system calls of its own there. mrbench trace --pid makes none in the program.",
        );
        let fixed = [filtered, more, stopped, unseen, elsewhere, slingshot]
            .into_iter()
            .flatten();
        lost.into_iter()
            .chain(gaps)
            .chain(running)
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

fn unseen_keys(summary: &Summary) -> Option<String> {
    let has_ucx = summary.sites.iter().any(|it| it.site.library == "UCX");
    (has_ucx && summary.devices.keys().any(|name| name.starts_with("mlx5"))).then(|| {
        "On mlx5, UCX makes a second key for a region that has atomics or relaxed ordering. mrbench cannot see that call, so the real cost may be higher.".into()
    })
}

/// How the program ended, if that was by a signal or in the middle of a call.
fn endings(summary: &Summary) -> impl Iterator<Item = String> {
    let signals = summary
        .signals
        .iter()
        .map(|name| format!("The program was ended by {name}."));
    let calls = summary
        .unfinished
        .iter()
        .take(MOST_GAPS)
        .map(|Unfinished { call, age_ns }| {
            let age = summary.clock.show(*age_ns as f64);
            let began = (*age_ns > 0).then(|| format!(" It had run for {age} when the run ended."));
            let note = (!call.note.is_empty()).then(|| format!(" {}.", call.note));
            let more = began.into_iter().chain(note).join("");
            format!("{}, was under way and did not return.{more}", name(call))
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
            .chain(warnings(traces))
            .chain(unseen_keys(summary)),
    );
    let failed = format!("{} failed", several(count_of(&summary.failures), "call"));
    let faulty = format!(
        "{} registered, but at fault",
        several(count_of(&summary.faulty_regions), "region")
    );
    for (heading, all) in [
        (failed, &summary.failures),
        (faulty, &summary.faulty_regions),
    ] {
        if !all.is_empty() {
            let left_out = all.len().saturating_sub(most(MOST_FAILURES)) as u64;
            let rest = (left_out > 0)
                .then(|| format!("calls.csv has {}.", several(left_out, "more kind")));
            document.heading(heading);
            document.list(
                all.iter()
                    .take(most(MOST_FAILURES))
                    .map(failure)
                    .chain(rest),
            );
        }
    }
    let forks = summary
        .kept_from_forks
        .iter()
        .take(most(MOST_FINDINGS))
        .map(failure);
    let found = forks
        .chain(findings::all(summary, most(MOST_FINDINGS)))
        .collect_vec();
    if !found.is_empty() {
        document.heading("Findings");
        document.list(found);
    }
    if traces
        .iter()
        .any(|trace| trace.facts.watched.as_deref() == Some(TraceFacts::ALL))
    {
        by_process(summary, most(MOST_PROCESSES), &mut document);
    }
    let by_site = summary.sites.iter().take(most(MOST_SITES)).map(|it| {
        let owner = match it.site.owner {
            Owner::Program => "program",
            Owner::Pool => "pool",
            Owner::Unknown => "unknown",
        };
        let words = [it.site.caller.clone(), it.site.library.clone()].into_iter();
        words
            .chain(figures(&it.cost, summary))
            .chain([
                share(it.cost.dereg_ns, it.cost.ns),
                sizes(&it.cost),
                owner.into(),
            ])
            .collect()
    });
    let quantity = summary.clock.quantity();
    document.heading(top("By call site", most(MOST_SITES), summary.sites.len()));
    let header = [
        "caller", "library", "regs", quantity, "share", "dereg", "sizes", "memory",
    ];
    document.table(Table {
        spare: vec![1, 1, 1],
        ..Table::new(&header, 2, by_site)
    });
    let is_unnamed = |site: &Site| site.caller.split(' ').next() == Some(Site::PYTHON);
    if summary.sites.iter().any(|it| is_unnamed(&it.site)) {
        document.list(["To see which Python functions made the calls, set PYTHONPERFSUPPORT=1 (Python 3.12 or later).".into()]);
    }
    if summary.devices.len() > 1 {
        let by_device = summary.devices.iter().map(|(name, cost)| {
            [name.clone()]
                .into_iter()
                .chain(figures(cost, summary))
                .collect()
        });
        document.heading("By device");
        document.table(Table::new(
            &["device", "regs", quantity, "share"],
            1,
            by_device,
        ));
    }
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

fn top(heading: &str, most: usize, all: usize) -> String {
    match all > most {
        true => format!("{heading} (the top {most} of {all})"),
        false => heading.into(),
    }
}

/// Adds the tables by process and by container. `kept` and `pinned` are the regions that were made during the watch, and were still there at its end.
fn by_process(summary: &Summary, most: usize, document: &mut Document) {
    let figures = |all: &[&ProcessSummary]| {
        let sum = |part: fn(&ProcessSummary) -> u64| {
            all.iter()
                .fold(0, |sum: u64, it| sum.saturating_add(part(it)))
        };
        let kept = [
            whole(sum(|it| it.left.regions * u64::from(!it.has_died)) as f64),
            rough_size(sum(|it| it.left.pinned_bytes * u64::from(!it.has_died))),
        ];
        let kept = if all.iter().all(|it| it.is_whole) {
            kept
        } else {
            ["?", "?"].map(String::from)
        };
        let earlier = whole(sum(|it| it.earlier.map_or(0, |held| held.regions)) as f64);
        [
            whole(sum(|it| it.cost.registrations) as f64),
            summary.clock.figure(sum(|it| it.cost.ns) as f64),
        ]
        .into_iter()
        .chain(kept)
        .chain([earlier])
    };
    let header = [
        "process",
        "container",
        "regs",
        summary.clock.quantity(),
        "kept",
        "pinned",
        "earlier",
    ];
    let container = |it: &ProcessSummary| it.container.clone().unwrap_or("none".into());
    let rows = summary.processes.iter().map(|it| {
        [it.name.clone(), container(it)]
            .into_iter()
            .chain(figures(&[it]))
            .collect()
    });
    document.heading(top("By process", most, summary.processes.len()));
    document.table(Table::new(&header, 2, rows.take(most)));
    let containers = group_by(&summary.processes, |it| container(it));
    if containers.len() > 1 {
        document.heading(top("By container", most, containers.len()));
        let rows = containers
            .into_iter()
            .map(|(name, all)| [name].into_iter().chain(figures(&all)).collect());
        document.table(Table::new(&header[1..], 1, rows.take(most)));
    }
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
    } else if traces.iter().any(|trace| trace.facts.watched.is_some()) {
        &[
            "No call reached the kernel's verbs during the watch.",
            "The kernel's probes do not see CUDA's calls, mlx5's DEVX or a NIC that has no verbs.",
        ]
    } else if was_loaded {
        &[
            "The recorder was loaded, and no registration function was called. docs/trace.md lists what it cannot see.",
        ]
    } else {
        &[
            "No process loaded the recorder. A static or setuid program cannot be traced, and nor can one that is 32-bit or uses musl.",
        ]
    };
    document.list(
        endings(summary)
            .chain(warnings(traces))
            .chain(findings::earlier(summary).take(MOST_SITES))
            .chain(causes.iter().map(|&cause| cause.into())),
    );
}

fn count_of(calls: &[Failure]) -> u64 {
    calls.iter().map(|it| it.count).sum()
}

/// The summary's first line. Its time is the sum over all calls, which is also the total of each table.
fn headline(summary: &Summary, worst: &ProcessSummary) -> String {
    let show = |ns: u64| summary.clock.show(ns as f64);
    let all = match summary.processes.len() {
        1 => "It made".into(),
        count => format!("It is the worst of {count} processes, which together made"),
    };
    let elapsed = summary
        .processes
        .iter()
        .fold(0, |sum: u64, it| sum.saturating_add(it.ns));
    let overlap = if summary.total.ns / 21 > elapsed / 20 {
        ", on several threads at once"
    } else {
        ""
    };
    let dereg = match summary.total.dereg_ns {
        0 => String::new(),
        ns => format!(", {} of it in deregistration", share(ns, summary.total.ns)),
    };
    let failed = match count_of(&summary.failures) {
        0 => String::new(),
        count => format!(" Of those, {} failed.", several(count, "call")),
    };
    format!(
        "{} spent {} of the run ({}) on registration. {all} {} and {}, which took {} in all{overlap}{dereg}.{failed}",
        worst.name,
        share(worst.ns, worst.run_ns),
        show(worst.run_ns),
        several(summary.total.registrations, "registration"),
        several(summary.total.deregistrations, "deregistration"),
        show(summary.total.ns),
    )
}

fn name(call: &Failure) -> String {
    let Failure {
        device,
        site,
        process,
        ..
    } = call;
    let size = of_size(call.size_bytes);
    format!(
        "{}{size} on {device}, from {site} in {process}",
        call.function
    )
}

fn failure(call: &Failure) -> String {
    let caller = call.fork_init_caller.iter();
    let caller =
        caller.map(|name| format!(" Fork protection is on because {name} called ibv_fork_init."));
    let more = several(call.count - 1, "more call");
    let more = (call.count > 1)
        .then(|| format!(" {more} from there had the same; calls.csv has the details of each."));
    format!(
        "{}: {}.{}",
        name(call),
        call.note,
        caller.chain(more).join("")
    )
}

fn sizes(cost: &Cost) -> String {
    let show = |bytes| match bytes {
        0 => "unknown".into(),
        u64::MAX => "all memory".into(),
        bytes => rough_size(bytes),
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
