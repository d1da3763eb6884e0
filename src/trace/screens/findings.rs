//! The list of findings in a trace's summary. What can harm the program comes before what slows it down.

use super::sentences::share;
use crate::model::group_by;
use crate::model::units::{MIB, rough_size, several};
use crate::trace::findings::{
    Fate, Faults, Growth, Movable, Owner, Pages, Phase, ProcessSummary, Rails, Repeats, SlowDown,
    Summary,
};
use itertools::Itertools;

/// The sentences of all findings, with at most `most` of each kind.
pub fn all(summary: &Summary, most: usize) -> impl Iterator<Item = String> {
    let trends = &summary.trends;
    let has_regions = summary.processes.iter().any(|it| it.peak.regions > 0);
    let clear_faults = summary
        .faults
        .iter()
        .filter(move |it| has_regions && (it.count > 0 || it.stray == 0));
    let rails = summary
        .rails
        .iter()
        .filter(|it| it.ns >= summary.total.ns / 10);
    (summary.movable.iter().map(movable))
        .chain(
            trends
                .growth
                .iter()
                .take(most)
                .map(|it| growth(it, summary)),
        )
        .chain(
            trends
                .slow_downs
                .iter()
                .take(most)
                .map(|it| slow_down(it, summary)),
        )
        .chain(rails.take(most).map(|it| on_several_devices(it, summary)))
        .chain(repeats(summary, most))
        .chain(summary.pages.iter().filter_map(one_node).take(most))
        .chain(pages(&summary.pages).take(most))
        .chain(sleeps(summary))
        .chain(pools(summary))
        .chain(clear_faults.map(|it| faults(it, summary)))
        .chain(phases(summary))
        .chain(held(summary).filter(move |_| has_regions))
        .chain(earlier(summary).take(most))
}

/// A sentence for each process that held regions before the watch. The largest holder comes first.
pub fn earlier(summary: &Summary) -> impl Iterator<Item = String> {
    let holders = summary
        .processes
        .iter()
        .filter_map(|it| Some((it, it.earlier?)));
    holders.sorted_by_key(|(_, held)| std::cmp::Reverse(held.bytes)).map(|(process, held)| {
        let ended = match process.earlier_ended {
            count if count == 0 || process.lacks_ends => String::new(),
            count => format!(" It deregistered {count} of them."),
        };
        format!(
            "{} already held {} ({}) before the watch began.{ended} The kernel's list has no addresses or callers, so the rest of this summary leaves those regions out.",
            process.name,
            several(held.regions, "region"),
            rough_size(held.bytes)
        )
    })
}

fn movable(found: &Movable) -> String {
    let killed = match found.woke_the_oom_killer {
        true => "The kernel's OOM killer ended a process during the run. ",
        false => "",
    };
    format!(
        "{killed}Only the {} of this host's memory that lies outside its movable zone (or CMA) can be pinned, so each call first \
         migrates its pages there. That is slow, and the kernel migrated {} during the run. Pin less, or shrink that zone \
         (kernelcore=, movablecore=, cma=).",
        rough_size(found.pinnable_bytes),
        rough_size(found.migrated_bytes),
    )
}

fn growth(found: &Growth, summary: &Summary) -> String {
    let show = |ns: u64| summary.clock.show(ns as f64);
    let (what, advice) = match (found.is_receive_pool, found.site.owner) {
        (true, _) => (
            format!("{}'s receive pool", found.site.library),
            " Look for messages that nobody receives.",
        ),
        (_, Owner::Pool) => (format!("A pool of {}", found.site.library), ""),
        _ => ("Pinned memory".into(), ""),
    };
    let limit = found
        .memlock_bytes
        .zip(found.ns_until_memlock)
        .map(|(limit, ns)| match ns {
            0 => format!(
                " It has reached its memlock limit of {}.",
                rough_size(limit)
            ),
            ns => format!(
                " At that rate it reaches its memlock limit of {} after another {}.",
                rough_size(limit),
                show(ns)
            ),
        });
    format!(
        "{what} keeps growing after start-up. In {}, {} added {} in {}, or {} every {}.{}{advice}",
        found.process,
        found.site,
        rough_size(found.bytes),
        several(found.regions as u64, "region"),
        rough_size(found.bytes / found.regions as u64),
        show(found.over_ns / found.regions as u64),
        limit.unwrap_or_default(),
    )
}

fn slow_down(found: &SlowDown, summary: &Summary) -> String {
    let change = |[first, last]: [u64; 2]| {
        format!(
            "from {} to {}",
            summary.clock.show(first as f64),
            summary.clock.show(last as f64)
        )
    };
    let rise = |[first, last]: [u64; 2]| last.saturating_sub(first);
    let (inside, between) = (change(found.in_call_ns), change(found.between_calls_ns));
    let (site, function) = (&found.site, &found.function);
    if rise(found.between_calls_ns) > rise(found.in_call_ns) {
        let [first, last] = found.in_call_ns;
        let verb = if last.abs_diff(first) <= first / 4 {
            "stays flat,"
        } else {
            "goes"
        };
        format!(
            "{site} slows down, and the time grows between its calls: the median gap goes {between}. {function} itself {verb} {inside}. \
             Look at the code that runs before the call."
        )
    } else {
        format!(
            "{site} slows down, and the time grows in {function} itself: the median call goes {inside}. The gap between the calls goes {between}."
        )
    }
}

fn on_several_devices(found: &Rails, summary: &Summary) -> String {
    format!(
        "{} registered {} on more than one device ({}). The further devices took {} of all registration time.",
        found.site,
        several(found.count, "range"),
        found.devices.iter().join(" and "),
        share(found.ns, summary.total.ns),
    )
}

fn repeats(summary: &Summary, most: usize) -> impl Iterator<Item = String> {
    let advice = |it: &&Repeats| {
        let reopened = match 2 * it.reopened > it.count {
            true => "Its protection domain or device had been closed in between. ",
            false => "",
        };
        // A library's cache registers whole pages, which hides where the buffer began.
        let malloc = match it.is_from_malloc || it.site.has_a_cache() {
            true => {
                ", or make glibc keep freed memory: set MALLOC_MMAP_MAX_=0 and a large MALLOC_TRIM_THRESHOLD_"
            }
            false => "",
        };
        let advice = match it.memory {
            Fate::Stayed if !reopened.is_empty() => "The memory stayed mapped, so keep the device, the protection domain and the region open.".into(),
            Fate::Stayed => format!(
                "Its thread took too few page faults to have replaced that memory. So unless another thread did, the memory stays mapped, and a cache would work. {}",
                it.site.cache_advice()
            ),
            Fate::Freed => format!(
                "The calls had to fault the pages in again, so the memory was freed and mapped again in between, and no cache can keep it. Reuse the buffer{malloc}."
            ),
            Fate::MaybeFreed => format!(
                "The trace cannot tell whether that memory stayed mapped, because there were enough page faults in between to replace it.{}",
                if malloc.is_empty() { String::new() } else { format!(" No cache can keep memory that is freed. If this is, reuse the buffer{malloc}.") }
            ),
            Fate::Unknown => "The trace cannot tell whether that memory stayed mapped in between.".into(),
        };
        format!("{reopened}{advice}")
    };
    let repeated = |repeats: &Repeats| {
        format!(
            "{} registered the same addresses again {} (up to {}), which cost {}, or {} of all registration time.",
            repeats.site,
            several(repeats.count, "time"),
            rough_size(repeats.largest_bytes),
            summary.clock.show(repeats.saved_ns as f64),
            share(repeats.saved_ns, summary.total.ns),
        )
    };
    let matters = |it: &&Repeats| it.count >= 3 || it.saved_ns >= summary.total.ns / 20;
    let alike = group_by(summary.repeats.iter().filter(matters).take(most), advice);
    alike.into_iter().map(move |(advice, alike)| {
        format!("{} {advice}", alike.into_iter().map(repeated).join(" "))
    })
}

fn phases(summary: &Summary) -> Option<String> {
    let (trends, show) = (&summary.trends, |ns: u64| summary.clock.show(ns as f64));
    let figures = |phase: &Phase| match (phase.median_ns, phase.p99_ns) {
        (Some(median), Some(p99)) => format!(
            "{} (median {}, 99th percentile {})",
            several(phase.registrations as u64, "successful registration"),
            show(median),
            show(p99)
        ),
        _ => "none".into(),
    };
    let dereg = trends
        .dereg_median_ns
        .map(|ns| format!(" The median deregistration took {}.", show(ns)));
    (trends.start_up.registrations + trends.steady.registrations > 1).then(|| {
        let (start_up, steady, dereg) = (figures(&trends.start_up), figures(&trends.steady), dereg.unwrap_or_default());
        match trends.start_up.registrations {
            0 => format!("In all there were {steady}.{dereg}"),
            _ => format!("Start-up, the first {}, had {start_up}. The steady state after it had {steady}.{dereg}", show(trends.start_up_ns)),
        }
    })
}

fn one_node(found: &Pages) -> Option<String> {
    Some(format!(
        "{} faulted in {} of shared memory, all of it on NUMA node {}, where it must stay while it is pinned. \
         If processes on other nodes use it, let each touch its own part before the registration.",
        found.site,
        rough_size(found.size_bytes),
        found.node?
    ))
}

/// A sentence for each large region that is not simply in base pages.
pub fn pages(all: &[Pages]) -> impl Iterator<Item = String> {
    all.iter()
        .filter(|it| it.size_bytes >= 4 * MIB && it.site.owner != Owner::Pool)
        .filter_map(|it| {
            let words = it.sizes.in_words(it.base_page_bytes)?;
            Some(format!(
                "A region of {} from {} has {words}.",
                rough_size(it.size_bytes),
                it.site
            ))
        })
}

fn sleeps(summary: &Summary) -> impl Iterator<Item = String> {
    let idle = if summary.clock.is_time() {
        ""
    } else {
        " The counted clock runs on during a wait, so their figures are not all instructions."
    };
    let each = ["Registrations", "Deregistrations"]
        .into_iter()
        .zip(summary.slept_ns);
    each.filter(|&(_, ns)| ns > summary.total.ns / 4)
        .map(move |(calls, ns)| {
            format!(
                "{calls} in which the thread had to wait took {} of all registration time.{idle}",
                share(ns, summary.total.ns)
            )
        })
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

fn faults(faults: &Faults, Summary { total, .. }: &Summary) -> String {
    if faults.count == 0 {
        return "No registration took a page fault.".into();
    }
    let (least, most) = (
        share(faults.least_ns, total.ns),
        share(faults.most_ns, total.ns),
    );
    let amount = match (
        faults.least_ns < total.ns / 100,
        faults.most_ns >= total.ns - total.ns / 100,
    ) {
        _ if least == most || most.starts_with('<') => most,
        (true, true) => "an unknown part".into(),
        (true, false) => format!("at most {most}"),
        (false, true) => format!("at least {}", least.trim_start_matches('>')),
        (false, false) => format!("{least} to {most}"),
    };
    let advice = if faults.in_base_pages_ns > total.ns / 10 {
        " Large buffers were faulted in by base pages. Huge pages would take far fewer faults."
    } else {
        ""
    };
    format!(
        "Page faults took {amount} of all registration time: {} in {}.{advice}",
        several(faults.count, "fault"),
        several(faults.calls, "registration")
    )
}

/// Sentences about the process that pinned most, and about the one that left most registered.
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
        .filter(|it| !it.lacks_ends)
        .max_by_key(|it| it.peak.pinned_bytes)
        .map(|process| {
            let ProcessSummary { peak, .. } = process;
            let limit = match process.memlock_bytes {
                _ if peak.locked_bytes == 0 || !process.memlock_is_known || process.earlier_ended > 0 => String::new(),
                // Older traces do not record that a device was closed.
                Some(limit) if peak.locked_bytes > limit => format!(
                    " That is over its memlock limit of {}, so either the limit was raised or some regions ended unseen.",
                    rough_size(limit)
                ),
                Some(limit) => format!(
                    " It used {} of its memlock limit of {}.",
                    share(peak.locked_bytes + process.earlier.map_or(0, |it| it.pinned_bytes), limit),
                    rough_size(limit)
                ),
                None => " No memlock limit applied.".into(),
            };
            let gpu = match peak.gpu_bytes {
                0 => String::new(),
                bytes => format!(" It also registered up to {} of GPU or other device memory.", rough_size(bytes)),
            };
            format!(
                "{} held up to {}, and pinned up to {} of host memory.{gpu}{limit} Pinned over time: {}",
                name(process),
                several(peak.regions, "region"),
                rough_size(peak.pinned_bytes),
                sparkline(process)
            )
        });
    let left = processes()
        .filter(|it| it.is_whole && it.peak.regions > 0)
        .max_by_key(|it| (it.left.pinned_bytes, it.left.regions));
    let is_whole = processes().all(|it| it.is_whole && !it.is_running && it.earlier.is_none());
    let left = left.and_then(|process| match &process.left_by {
        Some(site) => Some(format!(
            "{} {} {}, which pinned {}{}.{}",
            name(process),
            if process.is_running {
                "was still running, and held"
            } else {
                "never deregistered"
            },
            several(process.left.regions, "region"),
            match process.left.pinned_bytes {
                0 => "nothing".into(),
                bytes => rough_size(bytes),
            },
            if process.has_died {
                " until it ended"
            } else {
                ""
            },
            match &*site.caller {
                "unknown" => String::new(),
                _ => format!(" Most of that came from {}.", site),
            }
        )),
        None => is_whole.then(|| match processes().any(|it| it.closed_regions > 0) {
            true => "Every region was deregistered, or ended when its device was closed.".into(),
            false => "Every region was deregistered.".into(),
        }),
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
