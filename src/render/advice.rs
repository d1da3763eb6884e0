//! Advice in plain sentences.

use super::document::Document;
use super::startup;
use super::table::Table;
use crate::analysis::PooledRuns;
use crate::analysis::cost::advice::{Advice, Crossover, ModeCost, ModeFit, PageFaults, Projection};
use crate::model::Clock;
use crate::model::units::{self, three_digits};

pub fn advice(runs: &PooledRuns, advice: &Advice, document: &mut Document) {
    document.heading(format!("Advice from {}", runs.title()));
    let caveat = advice
        .caveat
        .iter()
        .map(|caveat| format!("{caveat} Do not tune a NIC by what follows."));
    let options = (!advice.options.is_empty())
        .then(|| format!("The run had these options: {}.", advice.options.join(" ")));
    document.list(caveat.chain(options));
    if advice.projection.is_some()
        || !advice.other_modes.is_empty()
        || !advice.fits.is_empty()
        || !advice.crossovers.is_empty()
    {
        registration(advice, document);
    }
    if let Some(ranking) = &advice.startup {
        startup::conclusion(&runs.run, ranking, document);
    }
}

fn registration(advice: &Advice, document: &mut Document) {
    document.list(
        advice
            .projection
            .iter()
            .flat_map(|found| projection(found, advice.clock))
            .chain(
                advice
                    .other_modes
                    .iter()
                    .map(|cost| other_mode(cost, advice.clock)),
            )
            .chain([page_faults(&advice.faults, advice.clock)]),
    );
    document.list(advice.smallest_measured_bytes.map(|bytes| {
        format!(
            "Nothing is projected for --size, because the smallest size that was measured is {}.",
            units::size(bytes)
        )
    }));
    document.list(advice.crossovers.iter().map(crossover));
    if advice.crossovers.is_empty() && advice.clock.is_time() {
        document.list([
            "To compare registering with copying, run mrbench sweep in plain mode, which times copies too."
                .into(),
        ]);
    }
    let on_demand = advice
        .fits
        .iter()
        .any(|fit| fit.mode.registration.is_on_demand());
    let deferred = on_demand.then(|| {
        "ODP maps touched memory as it registers it. Untouched memory faults in later, which these costs \
         leave out; mrbench first-access measures those faults."
            .into()
    });
    if !advice.fits.is_empty() {
        document.paragraph(format!(
            "Each call's {} is a fixed part plus a part that grows with the size. The error is the largest among the sizes \
             that were fitted, and the test error among sizes that were left out.",
            if advice.clock.is_time() { "time" } else { "count of instructions" }
        ));
    }
    let header = ["call", "sizes", "fixed", "per GiB", "error", "test error"];
    document.table(Table::new(
        &header,
        2,
        advice.fits.iter().flat_map(|fit| cost(fit, advice.clock)),
    ));
    document.list(deferred);
}

pub fn ucx_settings(advice: &Advice, document: &mut Document) {
    if let Some(ucx) = &advice.ucx {
        document.list([
            format!(
                "As UCX's settings, from one line through plain reg (off by up to {}; \
                 its defaults are 16us and 0.06ns):",
                percent(ucx.max_error)
            ),
            format!(
                "UCX_IB_MEM_REG_OVERHEAD={} UCX_IB_MEM_REG_GROWTH={}",
                ucx.overhead, ucx.growth
            ),
            format!(
                "They count only with UCX's registration cache off: {}, and up to UCX 1.15 \
                 {} as well. A job that reuses its buffers is better off with the cache.",
                ucx.only_with, ucx.up_to_1_15_also_with
            ),
        ]);
    } else if !advice.clock.is_time() && !advice.fits.is_empty() {
        let why = "Instruction counts are not times, so they give no UCX settings \
            and no verdict on copying.";
        document.list([why.into()]);
    }
}

fn percent(share: f64) -> String {
    format!("{}%", (share * 100.0).ceil())
}

/// A line of the table for each segment.
fn cost(ModeFit { mode, op, fit }: &ModeFit, clock: Clock) -> Vec<Vec<String>> {
    let lines = fit.segments.iter().enumerate().map(|(index, segment)| {
        let sizes = match (segment.from_bytes, fit.segments.get(index + 1)) {
            (0, _) if !fit.knows_the_fixed_cost() => {
                format!("from {}", units::rough_size(fit.smallest_bytes))
            }
            (0, None) => "all".into(),
            (0, Some(next)) => format!("to {}", units::rough_size(next.from_bytes)),
            (from, _) => format!("above {}", units::rough_size(from)),
        };
        vec![
            format!("{mode} {op}"),
            sizes,
            if fit.knows_the_fixed_cost() {
                clock.figure(segment.fixed_ns)
            } else {
                "-".into()
            },
            clock.figure(segment.per_byte_ns * units::GIB as f64),
            percent(fit.max_error),
            fit.holdout_error.map_or("-".into(), percent),
        ]
    });
    lines.collect()
}

fn crossover(
    Crossover {
        mode,
        from_bytes,
        measured_bytes: (low, high),
    }: &Crossover,
) -> String {
    match from_bytes {
        Some(size) if size == low => format!(
            "Registering {mode} memory for one use beats copying it at every size measured, {}.",
            units::size_range(*low, *high)
        ),
        Some(size) => {
            format!(
                "Registering {mode} memory for one use beats copying it from {} up.",
                units::size(*size)
            )
        }
        None => format!(
            "Copying still beats registering {mode} memory for one use at {}, the largest size copied.",
            units::size(*high)
        ),
    }
}

fn projection(found: &Projection, clock: Clock) -> Vec<String> {
    let basis = if found.extrapolated {
        "Extrapolation"
    } else {
        "Estimate"
    };
    let change = |ns: f64| match found.plain_ns - ns {
        saved if saved > 0.0 => format!("{}, saving {}", clock.show(ns), clock.show(saved)),
        _ => format!("{}, saving nothing", clock.show(ns)),
    };
    let huge = found
        .huge_pages_ns
        .map(|ns| format!("In huge pages it would take {}.", change(ns)));
    let threads = found.threads.as_ref().map(|threads| {
        let (speed_up, size) = (
            three_digits(threads.speed_up),
            units::size(threads.measured_bytes),
        );
        format!(
            "With {} threads it would take {} (a speed-up of {speed_up}, measured at {size}).",
            threads.count,
            change(threads.ns)
        )
    });
    let natural = found.natural.map_or(String::new(), |it| {
        format!(
            ", with pages as they come ({:.2} times the fixed layout's cost)",
            it.factor
        )
    });
    vec![
        format!(
            "{basis} from sizes up to {}: registering {} of plain memory would take {}{natural}.",
            units::size(found.largest_measured_bytes),
            units::size(found.size_bytes),
            clock.show(found.plain_ns)
        ),
        huge.unwrap_or_else(|| {
            "For what huge pages would save, sweep in contiguous mode too.".into()
        }),
        threads
            .unwrap_or_else(|| "For what threads would save, add a run of mrbench threads.".into()),
    ]
}

fn other_mode(cost: &ModeCost, clock: Clock) -> String {
    let basis = if cost.extrapolated {
        ", by extrapolation"
    } else {
        ""
    };
    format!(
        "Registering {} in {} mode would take {}{basis}.",
        units::size(cost.size_bytes),
        cost.mode,
        clock.show(cost.ns)
    )
}

fn page_faults(faults: &PageFaults, clock: Clock) -> String {
    let counted = match faults.touch_ns {
        _ if faults.included => "These figures include the page faults of pinned modes.".into(),
        Some(ns) => format!(
            "These figures leave out the page faults: touching as much plain memory first would take one thread {}.",
            clock.show(ns)
        ),
        None => {
            "These figures leave out the page faults, which are usually most of the wait for new memory."
                .into()
        }
    };
    format!(
        "{counted} For the whole cost, run mrbench startup --size {}.",
        units::compact_size(faults.size_bytes)
    )
}
