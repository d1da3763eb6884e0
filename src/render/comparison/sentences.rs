//! A comparison in sentences.

use crate::analysis::compare::Comparison;
use crate::analysis::{Change, Interval, Pair, PooledRuns, Unpaired, Verdict, caveat};
use crate::model::units::{self, three_digits};
use crate::model::{Row, group_by};
use crate::render::document::Document;
use itertools::Itertools;

/// The verdict, what it rests on, and what it is a verdict about.
pub fn headline(comparison: &Comparison, document: &mut Document) {
    let Comparison {
        base,
        new,
        verdict,
        threshold,
        warnings,
        ..
    } = comparison;
    document.heading(format!(
        "Verdict: {} (threshold {threshold}%)",
        verdict.name()
    ));
    document.list(changes(comparison));
    let mut lines = vec![
        format!("BASE {}", title(base)),
        format!("NEW  {}", title(new)),
    ];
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
    lines.extend(method(comparison));
    document.list(lines);
}

fn title(side: &PooledRuns) -> String {
    if side.count > 1 {
        format!("{}, {} runs pooled", side.title(), side.count)
    } else {
        side.title()
    }
}

/// Neighbouring sizes of one line that changed alike.
pub fn ranges<'a>(comparison: &'a Comparison) -> impl Iterator<Item = &'a [Pair]> {
    comparison
        .pairs
        .chunk_by(|a, b| a.line == b.line && a.change == b.change)
}

pub fn sizes(range: &[Pair]) -> String {
    units::size_range(range[0].cell.size, range[range.len() - 1].cell.size)
}

pub fn ratios(range: &[Pair]) -> Interval {
    Interval::around(range.iter().map(Pair::ratio)).unwrap_or(Interval::ONE)
}

/// "A to B", or just "A" if the two read the same.
pub fn span(low: f64, high: f64, show: impl Fn(f64) -> String) -> String {
    [low, high].into_iter().map(show).dedup().join(" to ")
}

fn percent(share: f64) -> String {
    format!("{:.*}", usize::from(share < 0.0095), share * 100.0)
}

pub fn changes(comparison: &Comparison) -> Vec<String> {
    let mut lines = unpaired(comparison.unpaired.iter().filter(|cell| cell.now_fails()));
    for change in [Change::Slower, Change::Cheaper] {
        lines.extend(
            ranges(comparison)
                .filter(|range| range[0].change == change)
                .map(sentence),
        );
    }
    lines
}

/// As in "plain reg, 1 MiB to 1 GiB: 24 to 32% slower".
fn sentence(range: &[Pair]) -> String {
    let Interval { low, high } = ratios(range);
    let change = match range[0].change {
        Change::Cheaper if low > 0.5 => {
            format!("{}% cheaper", span(1.0 - high, 1.0 - low, percent))
        }
        Change::Cheaper => format!(
            "{} times cheaper",
            span(1.0 / high, 1.0 / low, three_digits)
        ),
        _ if high < 2.0 => format!("{}% slower", span(low - 1.0, high - 1.0, percent)),
        _ => format!("{} times slower", span(low, high, three_digits)),
    };
    format!("{}, {}: {change}", range[0].line, sizes(range))
}

fn state(row: &Option<Row>) -> &'static str {
    row.as_ref().map_or("absent", |row| row.status.name())
}

/// A sentence for each line and pair of states.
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

/// How far the verdict can be trusted, and how to do better.
pub fn method(comparison: &Comparison) -> Vec<String> {
    let advice: &[&str] = if !comparison.clock().is_time() {
        &["Counts repeat from boot to boot, so every change past the threshold is called."]
    } else if comparison.pairs.iter().any(|pair| !pair.tested) {
        &[
            "Too few rounds for the rank test, so only changes of 2 times or more are called.",
            "For finer ones, compare run folders from mrbench sweep with --rounds 10, or folders of 10 runs.",
        ]
    } else if comparison.verdict == Verdict::TooNoisy {
        &[
            "Something looks slower, or the rounds scatter widely, but nothing stands clear of the noise.",
            "Use more --rounds, a quiet host and --cpu; for kernels, mrbench lab --counted.",
        ]
    } else {
        &[]
    };
    let mut lines = advice.iter().map(|&line| line.to_owned()).collect_vec();
    if let Some(reach) = comparison.reach {
        lines.push(format!(
            "The typical 95% interval reaches {:.0}% above its ratio; a smaller change can go unseen.",
            (reach - 1.0) * 100.0
        ));
    }
    if let Some(Interval { low, high }) = comparison.drift {
        let moved = span(low, high, |ratio| format!("{:+.0}%", (ratio - 1.0) * 100.0));
        lines.push(format!(
            "The host itself moved by {moved} (control loops); a change must pass that too."
        ));
    }
    lines
}
