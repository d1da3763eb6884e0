//! A comparison as it goes under a patch's commit message.

use super::tables::is_under_the_threshold;
use super::{flags, sentences, trust};
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{CellRatio, Change, Judgement, PooledRuns};
use crate::model::{Clock, units};
use crate::render::document::Document;
use crate::render::mail;
use crate::render::phrases::{exact_percent, percent, percent_at_least, signed};
use crate::render::sources::sources;
use crate::render::table::Table;
use itertools::Itertools;

pub fn document(comparison: &Comparison) -> Document {
    let (clock, sides) = (comparison.clock(), [comparison.base, comparison.new]);
    let mut document = Document::default();
    document.heading(format!("mrbench: {}", sentences::verdict(comparison)));
    document.list(largest_change(comparison));
    let modes = shown(comparison).map(|it| &it.pair.cell.mode);
    mail::introduce(&comparison.new.run, modes, &mut document);
    document.list(sources(
        &sides,
        ["before (BASE): ", "after (NEW):   "],
        |side| side.run.flags(),
    ));
    document.list(sentences::selection(&comparison.criteria));
    let roles = ["before", "after"].iter().enumerate();
    document.list(roles.map(|(side, role)| format!("{role}: {}", conditions(comparison, side))));
    mail::builds(&sides, &mut document);
    let lines = shown(comparison).map(|it| {
        let main = &it.judgement.main;
        vec![
            it.pair.line.clone(),
            units::size(it.pair.cell.size),
            clock.figure(main.base),
            clock.figure(main.new),
            exact_percent(main.base, main.new),
            mark(&it.judgement, clock).into(),
        ]
    });
    let table = Table::new(&["", "size", "before", "after", "change", ""], 1, lines);
    if !table.rows.is_empty() {
        document.paragraph(format!(
            "The table shows the {}. A * marks a change, and a ? a possible one{}.",
            sentences::main_figure(comparison),
            if clock.is_time() {
                "; the others are under the threshold or within noise"
            } else {
                "; a < is under the threshold"
            }
        ));
        document.table(table);
    }
    let warnings = comparison
        .warnings
        .iter()
        .map(|warning| format!("Warning: {warning}."));
    let remarks = sentences::changes(comparison)
        .into_iter()
        .chain(sentences::lacks(comparison));
    let remarks = remarks.chain(warnings).chain(trust::doubts(comparison));
    document.list(remarks.chain(trust::cleared_page(comparison)));
    mail::commands(&sides, &mut document);
    let paths = sides.map(|side| side.run.path.display().to_string());
    let words = ["mrbench".into(), "compare".into()]
        .into_iter()
        .chain(paths);
    let words = words
        .chain(flags::of_compare(&comparison.criteria))
        .collect_vec();
    document.paragraph("Judged with:");
    document.command(shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default());
    document
}

/// The change of one call that costs or saves most. A count is exact, so there it may be under the threshold.
fn largest_change(comparison: &Comparison) -> Option<String> {
    let (clock, judged) = (comparison.clock(), &comparison.judged);
    let amount = |it: &CellRatio| it.judgement.main.new - it.judgement.main.base;
    let cells = judged.bands.iter().flat_map(|band| judged.cells_of(band));
    let real = cells
        .filter(|it| has_changed(&it.judgement) || is_under_the_threshold(&it.judgement, clock));
    let largest = real.max_by(|a, b| amount(a).abs().total_cmp(&amount(b).abs()))?;
    let Judgement { main, change, .. } = &largest.judgement;
    Some(format!(
        "The largest change in {} is in {}: {} ({}){}.",
        clock.quantity(),
        largest.pair.cell,
        signed(amount(largest), |ns| match clock.is_time() {
            true => units::duration(ns),
            false => format!("{} instructions", units::whole(ns)),
        }),
        exact_percent(main.base, main.new),
        if *change == Change::None {
            ", which is under the threshold"
        } else {
            ""
        }
    ))
}

/// What a reader needs to weigh the figures of BASE, which is side 0, or of NEW.
fn conditions(comparison: &Comparison, side: usize) -> String {
    let PooledRuns {
        run, count, boots, ..
    } = [comparison.base, comparison.new][side];
    let spreads = shown(comparison).map(|it| it.pair.disagreement()[side]);
    let boots = match (boots, spreads.fold(1.0, f64::max)) {
        (0, _) => "boots not recorded".into(),
        (1, _) => "1 boot".into(),
        (_, spread) => format!(
            "{boots} boots, whose figures in the table {} {}",
            if spread <= comparison.criteria.margin() {
                "agree within"
            } else {
                "differ by up to"
            },
            percent_at_least(spread)
        ),
    };
    if !run.clock().is_time() {
        return boots;
    }
    let noise = run
        .facts
        .control_spread
        .map_or("not recorded".into(), |spread| {
            format!("{}% (an idle host has under 5%)", percent(spread - 1.0))
        });
    format!(
        "CPU {}; {}; {boots}; noise {noise}",
        run.environment.get("cpu").unwrap_or("not recorded"),
        units::several(*count as u64, "run")
    )
}

/// The largest size of each band, and each other size that has a different change.
fn shown<'a>(comparison: &'a Comparison) -> impl Iterator<Item = &'a CellRatio> {
    comparison.judged.bands.iter().flat_map(|band| {
        let (largest, rest) = comparison
            .judged
            .cells_of(band)
            .split_last()
            .expect("a band has cells");
        let odd = rest.iter().filter(|it| {
            it.judgement.change > Change::Unsettled
                && it.judgement.change != largest.judgement.change
        });
        odd.chain([largest])
    })
}

/// Whether the figure that the table shows has changed. If another statistic has, a sentence says so.
fn has_changed(judgement: &Judgement) -> bool {
    [Change::Slower, Change::Faster].contains(&judgement.change)
        && judgement.deciding.statistic == judgement.main.statistic
}

fn mark(judgement: &Judgement, clock: Clock) -> &'static str {
    match judgement.change {
        _ if has_changed(judgement) => "*",
        _ if is_under_the_threshold(judgement, clock) => "<",
        Change::Unsure if judgement.deciding.statistic == judgement.main.statistic => "?",
        _ => "",
    }
}
