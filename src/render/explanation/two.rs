//! Where the difference between two runs comes from.

use super::{Reader, Scale};
use crate::analysis::explain::{BeforeAndAfter, FunctionShift, Shift, largest_first};
use crate::model::units;
use crate::render::document::Document;
use crate::render::phrases::{REP_CAVEAT, exact_percent};
use crate::render::table::Table;
use itertools::Itertools;

/// A change of less than this share of the call gets no line of its own.
const NEGLIGIBLE: f64 = 0.005;

pub(super) fn lead(shift: &Shift, scale: Scale) -> String {
    let BeforeAndAfter { base_ns, new_ns } = shift.whole;
    format!(
        "{} goes from {} to {}{}, {}{}{}.",
        shift.cell,
        scale.show(base_ns),
        scale.show(new_ns),
        scale.unit(),
        exact_percent(base_ns, new_ns),
        main_stages(shift, scale),
        wait_beside_counts(shift, scale)
    )
}

fn wait_beside_counts(shift: &Shift, scale: Scale) -> String {
    let [base, new] = [shift.wait.base_ns, shift.wait.new_ns].map(units::duration);
    match scale.clock.is_time() || base == new {
        true => String::new(),
        false => format!("; its wait goes from {base} to {new}"),
    }
}

/// How many stages the first sentence names. They are the first of the shift's.
fn leading(shift: &Shift) -> usize {
    let changes = shift.stages.iter().map(|it| it.cost.change().abs());
    let largest = shift.stages[0].cost.change().abs();
    changes.take(3).filter(|&it| it > 0.1 * largest).count()
}

/// As in ": driver +300,000, pinning -40,000".
fn main_stages(shift: &Shift, scale: Scale) -> String {
    let stages = shift.stages[..leading(shift)]
        .iter()
        .map(|it| format!("{} {}", it.stage, scale.signed(it.cost.change())))
        .join(", ");
    if stages.is_empty() {
        stages
    } else {
        format!(": {stages}")
    }
}

pub(super) fn in_a_line(shift: &Shift, scale: Scale) -> String {
    let percent = exact_percent(shift.whole.base_ns, shift.whole.new_ns);
    let (stages, wait) = (main_stages(shift, scale), wait_beside_counts(shift, scale));
    format!("{}: {percent}{stages}{wait}", shift.cell)
}

pub(super) fn details(
    shift: &Shift,
    scale: Scale,
    reader: Reader,
    top: usize,
    document: &mut Document,
) {
    let all = shift.stages.iter().flat_map(|stage| &stage.functions);
    let mut shown = largest_first(all.filter(|it| matters(it.cost, shift)), |it| it.cost);
    shown.truncate(top);
    let lines = parts(shift, &shown).into_iter().map(|(name, cost)| {
        let sign = if cost.change() > 0.0 { "+" } else { "" };
        vec![
            name,
            scale.show(cost.base_ns),
            scale.show(cost.new_ns),
            scale.signed(cost.change()),
            format!("{sign}{}", scale.per_page(cost.change(), shift.pages)),
            exact_percent(cost.base_ns, cost.new_ns),
        ]
    });
    let header = [
        "stage, and its functions",
        "before",
        "after",
        "change",
        "per page",
        "percent",
    ];
    let mut table = Table::new(&header, 1, lines);
    if reader == Reader::Mail {
        table.remove_column(4);
        table.spare = vec![1];
    } else {
        table.spare = vec![1, 1];
    }
    document.table(table);
    let notes = shown
        .iter()
        .flat_map(|it| footnotes(it, scale))
        .collect_vec();
    if !notes.is_empty() {
        document.paragraph("* The two kernels name or divide this work differently:");
        document.list(notes);
    }
    let (in_rep, change) = (shift.change_in_rep(), shift.whole.change());
    if scale.is_exact && matters(shift.whole, shift) && in_rep / change > 0.5 {
        document.paragraph(format!(
            "Most of this change ({}) is in functions that clear or copy memory. {REP_CAVEAT}",
            scale.signed(in_rep)
        ));
    }
    if !scale.is_exact {
        document.paragraph(
            "Samples are noisy: for whether a change is real, use mrbench compare or ab.",
        );
    }
}

fn matters(cost: BeforeAndAfter, shift: &Shift) -> bool {
    cost.change().abs() >= NEGLIGIBLE * shift.whole.base_ns.max(shift.whole.new_ns)
}

/// The table's lines. The stages add up to the whole, and the lines under a stage to it.
fn parts(shift: &Shift, shown: &[&FunctionShift]) -> Vec<(String, BeforeAndAfter)> {
    let is_shown = |function: &&FunctionShift| shown.iter().any(|it| std::ptr::eq(*it, *function));
    let (mut lines, mut quiet) = (Vec::new(), Vec::new());
    for (place, stage) in shift.stages.iter().enumerate() {
        let (own, rest): (Vec<_>, Vec<_>) = stage.functions.iter().partition(is_shown);
        if own.is_empty() && !matters(stage.cost, shift) && place >= leading(shift) {
            quiet.push(stage.cost);
            continue;
        }
        lines.push((stage.stage.clone(), stage.cost));
        lines.extend(own.iter().map(|it| (format!("  {}", name(it)), it.cost)));
        let rest = BeforeAndAfter::sum(rest.iter().map(|it| it.cost));
        if !own.is_empty() && rest.change() != 0.0 {
            lines.push(("  (other functions)".into(), rest));
        }
    }
    if !quiet.is_empty() {
        lines.push(("(other stages)".into(), BeforeAndAfter::sum(quiet)));
    }
    lines.push(("whole call".into(), shift.whole));
    lines
}

fn name(function: &FunctionShift) -> String {
    let is_plain = function.name_in_base.is_none()
        && function.includes_in_base.is_empty()
        && function.includes_in_new.is_empty();
    format!("{}{}", function.function, if is_plain { "" } else { "*" })
}

fn footnotes(function: &FunctionShift, scale: Scale) -> Vec<String> {
    let name = &function.function;
    let renamed = function
        .name_in_base
        .iter()
        .map(|old| format!("{name} takes the place of {old}."));
    let sides = [
        ("Before", &function.includes_in_base),
        ("After", &function.includes_in_new),
    ];
    let included = sides.into_iter().filter_map(|(side, callees)| {
        let (largest, rest) = callees.split_first()?;
        let more = match rest.len() {
            0 => String::new(),
            count => format!(" and {count} more"),
        };
        Some(format!(
            "{side}, {name} includes {} ({}){more}.",
            largest.function,
            scale.show(largest.ns)
        ))
    });
    renamed.chain(included).collect()
}
