//! A comparison in sentences.

use super::trust;
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{
    CapacityPair, CellRatio, Change, Criteria, DeviceLoss, Difference, Estimate, Interval,
    Matching, Method, PooledRuns, Unpaired, Verdict, caveat,
};
use crate::model::{Clock, Environment, Row, Run, Statistic, Status, group_by, units};
use crate::render::document::Document;
use crate::render::phrases::{self, change_in_words, signed, span};
use crate::workload;
use itertools::Itertools;

/// The room for what else differed.
const MOST_CHARACTERS: usize = 110;

/// Adds the verdict, its reasons, and what was compared.
pub fn headline(comparison: &Comparison, changes: Vec<String>, document: &mut Document) {
    document.heading(format!("Verdict: {}", verdict(comparison)));
    let mut lines = [changes, lacks(comparison)].concat();
    if comparison.verdict != Verdict::NoRegression {
        document.list(std::mem::take(&mut lines));
    }
    document.list([lines, grounds(comparison)].concat());
}

/// Everything that is worse, and the two largest gains.
pub fn most_changes(comparison: &Comparison) -> Vec<String> {
    let mut better = changed(comparison, Change::Larger, Change::Faster);
    if let more @ 1.. = better.len().saturating_sub(2) {
        better.truncate(2);
        better[1] += &format!("; and {more} more");
    }
    [worse(comparison), better].concat()
}

/// What else differed, in a few lines. `None` if nothing that is recorded did.
pub fn differences(comparison: &Comparison) -> Option<String> {
    let Some(all) = &comparison.differences else {
        return Some("What else differed is unknown: a side has no environment.csv.".into());
    };
    // The lines about the two sides have these.
    let all = all
        .iter()
        .filter(|it| !["kernel", "device", "cpu"].contains(&&*it.key));
    let (changes, mut length) = (all.map(change_of_key).collect_vec(), 0);
    let shown = changes.iter().take_while(|it| {
        length += it.len() + 2;
        length <= MOST_CHARACTERS
    });
    let shown = shown.collect_vec();
    let more = match changes.len() - shown.len() {
        0 => String::new(),
        more => format!("; and {more} more in --format markdown"),
    };
    (!changes.is_empty()).then(|| format!("What else differed: {}{more}.", shown.iter().join("; ")))
}

/// As in "firmware 28.39 -> 28.41", or the key alone if its values are long.
pub fn change_of_key(Difference { key, values }: &Difference) -> String {
    let [base, new] = [0, 1].map(|side| Environment::or_unset(&values[side]));
    let whole = format!("{key} {base} -> {new}");
    if whole.len() > MOST_CHARACTERS / 2 {
        key.clone()
    } else {
        whole
    }
}

/// What only NEW has, or neither side could measure.
pub fn uncompared(comparison: &Comparison) -> Vec<String> {
    let others = comparison
        .unpaired
        .iter()
        .filter(|it| !it.now_fails() && !it.is_lost() && workload::is_judged(&it.cell));
    let sentences = unpaired(others).into_iter();
    sentences.map(|it| format!("Not compared: {it}")).collect()
}

/// What failed in a run, for where no comparison says that.
pub fn failures(run: &Run) -> Option<String> {
    let mut failed = run.rows.iter().filter(|row| row.status == Status::Failed);
    let first = failed.next()?;
    Some(format!(
        "{} failed, such as {} ({})",
        units::several(1 + failed.count() as u64, "measurement"),
        first.cell,
        first.note()
    ))
}

/// What was compared, and what may make the verdict doubtful.
pub fn grounds(comparison: &Comparison) -> Vec<String> {
    let sides = [
        format!("BASE {}", title(comparison.base)),
        format!("NEW  {}", title(comparison.new)),
    ];
    let turns = (comparison.judged.method == Method::Turns)
        .then(|| "BASE and NEW took turns, so ratios are taken within each round.".into());
    sides
        .into_iter()
        .chain(selection(&comparison.criteria))
        .chain(turns)
        .chain(cautions(comparison))
        .collect()
}

/// What `--modes`, `--ops`, `--sizes` and `--offset` chose, if any was given.
pub fn selection(criteria: &Criteria) -> Option<String> {
    let Matching {
        modes,
        offsets,
        sizes,
        ops,
    } = &criteria.matching;
    let sizes = sizes
        .iter()
        .map(|it| units::size_range(*it.start(), *it.end()));
    let parts = [
        modes.iter().map(|it| it.label()).join(", "),
        ops.iter().join(", "),
        sizes.format(", ").to_string(),
        offsets.iter().map(|it| format!("offset {it}")).join(", "),
    ];
    let chosen = parts.iter().filter(|it| !it.is_empty()).join("; ");
    (!chosen.is_empty()).then(|| format!("Only these were judged: {chosen}."))
}

pub fn cautions(
    comparison @ Comparison {
        base,
        new,
        warnings,
        ..
    }: &Comparison,
) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(
        [base, new]
            .into_iter()
            .filter_map(|side| caveat(&side.run))
            .unique(),
    );
    lines.extend(
        warnings
            .iter()
            .map(|warning| format!("Warning: {warning}.")),
    );
    if let [Some(base), Some(new)] = [base, new].map(|side| side.run.facts.cpu.as_ref())
        && base != new
    {
        lines.push(format!(
            "The CPUs differ, so the control loops are not compared: {base} -> {new}."
        ));
    }
    for (role, side) in [("BASE", base), ("NEW", new)] {
        if let Some(count @ 1..) = side.run.facts.other_regions {
            lines.push(format!(
                "Other processes had {} on the device during {role}. Its calls may have waited behind theirs.",
                units::several(count, "region")
            ));
        }
    }
    lines.extend(trust::doubts(comparison));
    lines.extend(trust::cleared_page(comparison));
    lines
}

pub fn title(side: &PooledRuns) -> String {
    let runs = (side.count > 1).then(|| format!("{} runs combined", side.count));
    let repeats = (side.repeats > 0).then(|| units::several(side.repeats as u64, "repeat"));
    [side.title()]
        .into_iter()
        .chain(runs)
        .chain(repeats)
        .join(", ")
}

/// The verdict and its warnings, for stderr when stdout has only data.
pub fn in_brief(comparison: &Comparison) -> Vec<String> {
    let mut lines = vec![format!("verdict: {}", verdict(comparison))];
    lines.extend(
        comparison
            .warnings
            .iter()
            .map(|warning| format!("warning: {warning}")),
    );
    if let [first, ..] = &comparison.unpaired[..] {
        let count = comparison.unpaired.len();
        lines.push(format!(
            "warning: {count} measurements could not be compared, such as {}",
            first.cell
        ));
    }
    lines.extend(
        trust::doubts(comparison)
            .into_iter()
            .chain(selection(&comparison.criteria)),
    );
    lines
}

/// As in "no regression (threshold 5%), but NEW is incomplete".
pub fn verdict(comparison: &Comparison) -> String {
    let mut short_of = Vec::new();
    match comparison.device_loss {
        Some(DeviceLoss::Gone) => {
            short_of.push(format!("{} is gone", comparison.base.run.real_device()))
        }
        Some(DeviceLoss::Possible | DeviceLoss::Replaced) => short_of.push(format!(
            "NEW was not measured on {}",
            comparison.base.run.real_device()
        )),
        None => {}
    }
    if comparison.new.run.is_incomplete() {
        short_of.push("NEW is incomplete".into());
    } else if comparison.new.has_lost_a_record {
        short_of.push("NEW has no environment.csv to show that it is complete".into());
    }
    if let lost @ 1.. = comparison.lost_cells().count() {
        short_of.push(format!("NEW lacks {lost} of BASE's measurements"));
    }
    let (name, threshold) = (comparison.verdict.name(), comparison.criteria.threshold);
    let joint = match comparison.verdict {
        _ if short_of.is_empty() => "",
        Verdict::NoRegression => ", but ",
        _ => "; ",
    };
    let boots = match [comparison.base.boots, comparison.new.boots] {
        [base, new] if base.min(new) > 0 && base.max(new) > 1 => {
            format!(", {} against {new}", units::several(base as u64, "boot"))
        }
        _ => String::new(),
    };
    format!(
        "{name} (threshold {threshold}%){boots}{joint}{}",
        short_of.join(", and ")
    )
}

/// Sentences about what BASE has and NEW lacks.
pub fn lacks(comparison: &Comparison) -> Vec<String> {
    let (base, new) = (
        comparison.base.run.real_device(),
        comparison.new.run.real_device(),
    );
    let mut lines = match comparison.device_loss {
        Some(DeviceLoss::Possible) => vec![format!(
            "NEW does not say whether {new} was asked for, or taken because {base} is gone."
        )],
        Some(DeviceLoss::Replaced) => vec![format!(
            "The default device was {base}, and is now {new}: is {base} gone, or its port down? Name one with -d."
        )],
        _ => Vec::new(),
    };
    lines.extend(unpaired(comparison.lost_cells()));
    if comparison.lacks_something() && comparison.verdict != Verdict::Regression {
        lines.push("With --strict, anything missing from NEW counts as a regression.".into());
    }
    lines
}

/// What the tables show, as in "time of the median call".
pub fn main_figure(comparison: &Comparison) -> String {
    let cells = comparison.judged.cells.iter();
    let statistics = cells
        .map(|cell| cell.judgement.main.statistic.words())
        .unique()
        .join(" or ");
    format!("{} of {statistics}", comparison.clock().quantity())
}

pub fn sizes(range: &[CellRatio]) -> String {
    units::size_range(
        range[0].pair.cell.size,
        range[range.len() - 1].pair.cell.size,
    )
}

pub fn changes(comparison: &Comparison) -> Vec<String> {
    [
        worse(comparison),
        changed(comparison, Change::Larger, Change::Faster),
    ]
    .concat()
}

/// All that can keep a comparison from passing.
pub fn regressions(comparison: &Comparison) -> Vec<String> {
    [
        worse(comparison),
        lacks(comparison),
        trust::unsettled(comparison),
    ]
    .concat()
}

fn changed(comparison: &Comparison, in_size: Change, in_time: Change) -> Vec<String> {
    let capacities = comparison
        .capacities
        .iter()
        .filter(|it| it.change(comparison.criteria.margin()) == in_size);
    capacities
        .map(capacity)
        .chain(stretches(comparison, in_time))
        .collect()
}

fn worse(comparison: &Comparison) -> Vec<String> {
    let mut lines = Vec::new();
    if comparison.device_loss == Some(DeviceLoss::Gone) {
        let (base, new) = (
            comparison.base.run.real_device(),
            comparison.new.run.real_device(),
        );
        lines.push(format!(
            "the device is gone: BASE measured {base}, and NEW fell back to {new}; run mrbench doctor there"
        ));
    }
    lines.extend(unpaired(
        comparison.unpaired.iter().filter(|cell| cell.now_fails()),
    ));
    lines.extend(changed(comparison, Change::Smaller, Change::Slower));
    lines
}

/// A sentence for each stretch of sizes that has this change, as in "plain reg, 1 MiB to 1 GiB: 24 to 32% slower". The
/// largest change comes first. The band's ratio is used only if it shows a change that is not in the figures of its sizes.
pub fn stretches(comparison: &Comparison, change: Change) -> Vec<String> {
    let judged = &comparison.judged;
    let mut found = Vec::new();
    for band in &judged.bands {
        let (cells, whole) = (judged.cells_of(band), &band.judgement.deciding);
        let band_has_it = band.judgement.change == change;
        let sharing = cells.iter().positions(|it| it.judgement.change == change);
        let sharing = sharing
            .minmax()
            .into_option()
            .filter(|_| whole.statistic == band.judgement.main.statistic);
        for (at, CellRatio { pair, judgement }) in cells.iter().enumerate() {
            let own = (judgement.change == change).then_some(&judgement.deciding);
            let stands_out = |own: &&Estimate| (own.ratio / whole.ratio).ln().abs() > 1.5f64.ln();
            let leans_alike = (judgement.main.ratio > 1.0) == (whole.ratio > 1.0);
            let of_band = match sharing {
                // A size that is a little under the threshold does not break a stretch.
                Some((first, last)) => {
                    ((first..=last).contains(&at) && leans_alike).then_some(&judgement.main)
                }
                None => Some(whole),
            };
            let estimate = match band_has_it && cells.iter().any(|it| it.judgement.change != change)
            {
                true => own.filter(stands_out).or(of_band).or(own),
                false => own,
            };
            found.push((pair, estimate));
        }
    }
    let statistic = |estimate: &Option<&Estimate>| estimate.map(|it| it.statistic);
    let stretches = found
        .chunk_by(|(a, of_a), (b, of_b)| a.line == b.line && statistic(of_a) == statistic(of_b));
    let sentences = stretches.filter_map(|stretch| {
        let ratios = Interval::around(
            stretch
                .iter()
                .filter_map(|(_, estimate)| Some((*estimate)?.ratio)),
        )?;
        let (first, last) = (stretch[0].0, stretch[stretch.len() - 1].0);
        let sizes = units::size_range(first.cell.size, last.cell.size);
        let statistic = statistic(&stretch[0].1)?;
        let amount = match change {
            _ if statistic.is_of_a_wait() => "a longer wait".into(),
            Change::Unsure => format!("ratio {}", span(ratios, phrases::ratio)),
            _ => change_in_words(ratios, comparison.clock()),
        };
        let mut which = match statistic {
            Statistic::Median | Statistic::Wait => String::new(),
            Statistic::MeanWait => " in some calls".into(),
            statistic => format!(" ({})", statistic.words()),
        };
        if (statistic == Statistic::Median || statistic.is_of_a_wait())
            && (change != Change::Unsure || statistic.is_of_a_wait())
            && let Some(rise) = last.rise_in_work_and_wait(statistic)
        {
            let size = (stretch.len() > 1).then_some(last.cell.size);
            which.extend(work_and_wait(rise, size, comparison.clock()));
        }
        let extent = ratios.high.max(ratios.low.recip());
        Some((extent, format!("{}, {sizes}: {amount}{which}", first.line)))
    });
    let largest_first = sentences.sorted_by(|(a, _), (b, _)| b.total_cmp(a));
    largest_first.map(|(_, sentence)| sentence).collect()
}

/// As in "; at 2 MiB, work +3.10 µs and waiting +2.00 ms". `None` for counts whose wait is the same.
fn work_and_wait([work, wait]: [f64; 2], size: Option<u64>, clock: Clock) -> Option<String> {
    let at = size.map(|size| format!("at {}, ", units::size(size)));
    let (at, work) = (at.unwrap_or_default(), signed(work, |ns| clock.show(ns)));
    match wait {
        0.0 => clock
            .is_time()
            .then(|| format!("; {at}work {work} and no change in waiting")),
        _ => Some(format!(
            "; {at}work {work} and waiting {}",
            signed(wait, units::duration)
        )),
    }
}

fn capacity(pair: &CapacityPair) -> String {
    let [base, new] = [&pair.base, &pair.new].map(|row| {
        let limit = row.limit().map(|limit| format!(" (limit: {limit})"));
        units::rough_size(row.cell.size) + &limit.unwrap_or_default()
    });
    let way = if pair.ratio() < 1.0 { "less" } else { "more" };
    let percent = (pair.ratio() - 1.0).abs() * 100.0;
    format!(
        "{}: {percent:.0}% {way} can be registered, from {base} to {new}",
        pair.line
    )
}

fn state(row: &Option<Row>) -> &'static str {
    row.as_ref().map_or("absent", |row| row.status.name())
}

/// A sentence for each group of cells that share their line, their status in BASE and their status in NEW.
pub fn unpaired<'a>(cells: impl Iterator<Item = &'a Unpaired>) -> Vec<String> {
    let mut sentences = Vec::new();
    for ((line, base, new), group) in group_by(cells, |it| {
        (it.cell.line(), state(&it.base), state(&it.new))
    }) {
        let (low, high) = group
            .iter()
            .map(|it| it.cell.size)
            .minmax()
            .into_option()
            .unwrap_or_default();
        let mut sentence = format!("{line}, {}", units::size_range(low, high));
        if group.len() > 1 {
            sentence += &format!(" ({} sizes)", group.len());
        }
        sentence += &format!(": {base} in BASE, {new} in NEW");
        let mut rows = group[0].new.iter().chain(&group[0].base);
        if let Some(row) = rows.find(|row| row.typical().is_none() && !row.notes.is_empty()) {
            sentence += &format!(" ({})", row.note());
        }
        sentences.push(sentence);
    }
    sentences
}
