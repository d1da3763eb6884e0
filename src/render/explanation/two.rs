//! Where the difference between two runs comes from.

use super::{OTHERS, Scale};
use crate::analysis::explain::{BeforeAndAfter, FunctionShift, Shift, largest_first};
use crate::render::document::Document;
use crate::render::phrases::exact_percent;
use crate::render::table::Table;
use itertools::Itertools;

/// A change of less than this share of the call gets no line of its own.
const NEGLIGIBLE: f64 = 0.002;

pub(super) fn lead(shift: &Shift, scale: Scale) -> String {
    let BeforeAndAfter { base_ns, new_ns } = shift.whole;
    format!(
        "{} goes from {} to {}{}, {}{}.",
        shift.cell,
        scale.show(base_ns),
        scale.show(new_ns),
        scale.unit(),
        exact_percent(base_ns, new_ns),
        main_stages(shift, scale)
    )
}

/// As in ": driver +300,000, pinning -40,000".
fn main_stages(shift: &Shift, scale: Scale) -> String {
    let largest = shift.stages[0].cost.change().abs();
    let stages = shift
        .stages
        .iter()
        .take(3)
        .filter(|it| it.cost.change().abs() > 0.1 * largest);
    let stages = stages
        .map(|it| format!("{} {}", it.stage, scale.signed(it.cost.change())))
        .join(", ");
    if stages.is_empty() {
        stages
    } else {
        format!(": {stages}")
    }
}

pub(super) fn details(shifts: &[Shift], scale: Scale, top: usize, document: &mut Document) {
    let (shift, others) = (&shifts[0], &shifts[1..]);
    let line = |name: String, cost: BeforeAndAfter| {
        vec![
            name,
            scale.show(cost.base_ns),
            scale.show(cost.new_ns),
            exact_percent(cost.base_ns, cost.new_ns),
            scale.signed(cost.change()),
            scale.per_page(cost.change(), shift.pages),
        ]
    };
    let shown = noteworthy(shift, top);
    let mut lines = Vec::new();
    for stage in &shift.stages {
        lines.push(line(stage.stage.clone(), stage.cost));
        let is_shown =
            |function: &&FunctionShift| shown.iter().any(|it| std::ptr::eq(*it, *function));
        let (own, rest): (Vec<_>, Vec<_>) = stage.functions.iter().partition(is_shown);
        lines.extend(
            own.iter()
                .map(|it| line(format!("  {}", name(it)), it.cost)),
        );
        let rest = BeforeAndAfter::sum(rest.iter().map(|it| it.cost));
        if !own.is_empty() && rest.change() != 0.0 {
            lines.push(line("  (other functions)".into(), rest));
        }
    }
    lines.push(line("whole call".into(), shift.whole));
    let table = Table::new(
        &[
            "stage, and its functions",
            "before",
            "after",
            "percent",
            "change",
            "per page",
        ],
        1,
        lines,
    );
    document.table(Table {
        spare: vec![1, 1],
        ..table
    });
    let folded = shown.iter().filter(|it| includes_others(it)).collect_vec();
    if !folded.is_empty() {
        document.paragraph("* Includes functions that were renamed, inlined or replaced:");
        document.list(folded.into_iter().map(|it| included(it)));
    }
    if !scale.is_exact {
        document.paragraph(
            "Samples are noisy: for whether a change is real, use mrbench compare or ab.",
        );
    }
    if !others.is_empty() {
        document.paragraph(OTHERS);
        document.list(others.iter().map(|it| {
            let percent = exact_percent(it.whole.base_ns, it.whole.new_ns);
            format!("{}: {percent}{}", it.cell, main_stages(it, scale))
        }));
    }
}

fn noteworthy<'a>(shift: &'a Shift, top: usize) -> Vec<&'a FunctionShift> {
    let least = NEGLIGIBLE * shift.whole.base_ns.max(shift.whole.new_ns);
    let all = shift.stages.iter().flat_map(|stage| &stage.functions);
    let mut functions = largest_first(all.filter(|it| it.cost.change().abs() >= least), |it| {
        it.cost
    });
    functions.truncate(top);
    functions
}

fn includes_others(function: &FunctionShift) -> bool {
    !function.includes_in_base.is_empty() || !function.includes_in_new.is_empty()
}

fn name(function: &FunctionShift) -> String {
    format!(
        "{}{}",
        function.function,
        if includes_others(function) { "*" } else { "" }
    )
}

fn included(function: &FunctionShift) -> String {
    let sides = [
        ("before", &function.includes_in_base),
        ("after", &function.includes_in_new),
    ];
    let mut sides = sides
        .into_iter()
        .filter(|(_, names)| !names.is_empty())
        .map(|(side, names)| {
            let more = if names.len() > 2 { ", etc." } else { "" };
            format!("{side}, {}{more}", names.iter().take(2).join(", "))
        });
    format!("{}: {}", function.function, sides.join("; "))
}
