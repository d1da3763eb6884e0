//! Recipes in order of merit, and how to follow the best.

use super::document::Document;
use super::recipe_code;
use super::table::Table;
use crate::analysis::cost::startup::{Ranking, Recipe};
use crate::model::units;
use crate::model::{Clock, Note, Row, Run, Status, group_by};
use crate::workload::Faults;

use itertools::Itertools;

/// A smaller gain is within the error of an extrapolation.
const CLEAR_GAIN: f64 = 1.25;
const THREADS_LABEL: &str = "threads";

/// `rows` are all those of recipes.
pub fn describe(run: &Run, rows: &[&Row], document: &mut Document) {
    if let Some(ranking) = Ranking::of(run) {
        conclusion(run, &ranking, document);
        document.paragraph(caption(&ranking));
        document.table(table(&ranking, run.clock()));
    }
    document.list(remarks(rows));
}

/// Rounds a figure to two digits, or to one if a recipe's range spans more than a factor of two. A figure that starts with
/// 1 always keeps two digits, because one digit could be off by a third.
fn rounded(value: f64, recipes: &[&Recipe]) -> f64 {
    let is_wide = recipes
        .iter()
        .any(|recipe| recipe.high_ns > 2.0 * recipe.low_ns);
    let decimals = usize::from(!is_wide || format!("{value:e}").starts_with('1'));
    format!("{value:.decimals$e}").parse().unwrap_or(value)
}

pub(super) fn figure(ns: f64, recipe: &Recipe, clock: Clock) -> String {
    without_zeros(&clock.show(rounded(ns, &[recipe])))
}

/// "20.0 s" would claim a digit that was rounded away.
fn without_zeros(text: &str) -> String {
    let (digits, unit) = text.split_at(
        text.find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len()),
    );
    let digits = if digits.contains('.') {
        digits.trim_end_matches('0').trim_end_matches('.')
    } else {
        digits
    };
    format!("{digits}{unit}")
}

pub(super) fn caption(ranking: &Ranking) -> String {
    let size = units::size(ranking.size_bytes);
    let task = if ranking.attached {
        "attach"
    } else {
        "allocate"
    };
    let sample = ranking
        .recipes
        .iter()
        .map(|recipe| recipe.sample_bytes)
        .max();
    let basis = match sample.filter(|_| ranking.extrapolated) {
        Some(sample) => format!(
            "extrapolated from samples of up to {}",
            units::rough_size(sample)
        ),
        None => "measured in full".into(),
    };
    format!("To {task}, fault in and register {size}, {basis}:")
}

fn table(ranking: &Ranking, clock: Clock) -> Table {
    let header = [
        "",
        "mode",
        "faults by",
        THREADS_LABEL,
        "chunk",
        clock.quantity(),
        "range",
        "stall",
        "faults",
        "reg",
    ];
    let rows = ranking.recipes.iter().map(|recipe| {
        vec![
            if recipe.present { "now" } else { "" }.into(),
            recipe.mode.to_string(),
            match recipe.faults {
                _ if recipe.pays_later => "first use",
                Faults::Touch => "touch",
                Faults::Populate => "populate",
                Faults::Registration => "reg",
            }
            .into(),
            recipe.threads.to_string(),
            if recipe.one_region_each {
                "whole".into()
            } else {
                units::rough_size(recipe.chunk_bytes)
            },
            figure(recipe.ns, recipe, clock),
            range(recipe, clock),
            recipe
                .bystander_ns
                .map_or("-".into(), |ns| figure(ns, recipe, clock)),
            if recipe.pays_later {
                "later".into()
            } else {
                share(recipe.fault_share)
            },
            share(recipe.registration_share),
        ]
    });
    Table {
        spare: vec![1, 1],
        ..Table::new(&header, 3, rows)
    }
}

fn share(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// The unit is given once if both ends have it.
fn range(recipe: &Recipe, clock: Clock) -> String {
    let [low, high] = [recipe.low_ns, recipe.high_ns].map(|ns| figure(ns, recipe, clock));
    match (low.split_once(' '), high.split_once(' ')) {
        (Some((number, unit)), Some((_, other))) if unit == other => format!("{number}-{high}"),
        _ => format!("{low}-{high}"),
    }
}

/// A line for each failure, and for each remark about a mode's memory.
fn remarks(rows: &[&Row]) -> Vec<String> {
    let remark = |row: &Row| {
        let mut remarks = row
            .notes
            .iter()
            .filter(|note| matches!(note, Note::Remark(_)));
        remarks.join(Note::SEPARATOR)
    };
    let groups = group_by(rows, |row| (row.status, remark(row))).into_iter();
    let lines =
        groups
            .filter(|((_, remark), _)| !remark.is_empty())
            .map(|((status, remark), alike)| {
                let modes = alike.iter().map(|row| &row.cell.mode).unique().join(", ");
                match status {
                    Status::Ok => format!("{modes}: {remark}"),
                    _ => format!("{modes}: {}: {remark}", status.name()),
                }
            });
    lines.collect()
}

/// What the user's recipe costs, which recipe to use instead, and any limit that would stop either at the full size.
pub fn conclusion(run: &Run, ranking: &Ranking, document: &mut Document) {
    let (clock, size) = (run.clock(), units::size(ranking.size_bytes));
    let basis = if ranking.extrapolated {
        ", by extrapolation"
    } else {
        ""
    };
    for recipe in ranking.present() {
        let faults = match recipe.pays_later {
            true => "The page faults come later".into(),
            false => format!("{} of that is page faults", share(recipe.fault_share)),
        };
        document.paragraph(format!(
            "Now: {size} takes about {}{basis} ({}). {faults}.{}",
            figure(recipe.ns, recipe, clock),
            in_words(recipe),
            stall(recipe, clock)
        ));
    }
    let advised = [
        ("Best", ranking.best()),
        ("Best if it must stay shared", ranking.best_shared()),
    ];
    for (title, recipe) in advised {
        let Some(recipe) = recipe else { continue };
        let gain = match ranking.present().find(|now| !now.pays_later) {
            _ if recipe.present => ", which is what you have".into(),
            Some(now) if now.tied_with_best || now.ns <= CLEAR_GAIN * recipe.ns => {
                ", which is no clear gain".into()
            }
            Some(now) => format!(
                ", about {} times faster",
                match now.ns / recipe.ns {
                    gain @ ..2.0 => rounded(gain, &[]),
                    gain => rounded(gain, &[now, recipe]),
                }
            ),
            None => String::new(),
        };
        document.paragraph(format!(
            "{title}: about {}{gain} ({}).{}",
            figure(recipe.ns, recipe, clock),
            in_words(recipe),
            stall(recipe, clock)
        ));
        document.code(recipe_code::lines(run, recipe, ranking.attached));
        let tied = ranking
            .recipes
            .iter()
            .filter(|&other| other.tied_with_best && !std::ptr::eq(other, recipe))
            .collect_vec();
        let wait = |it: &Recipe| it.bystander_ns.unwrap_or(f64::MAX);
        let calmest = tied.iter().min_by(|a, b| wait(a).total_cmp(&wait(b)));
        if let Some(other) = calmest.filter(|_| recipe.tied_with_best) {
            let which = match tied.len() {
                1 => "this recipe".into(),
                count => format!("{count} other recipes, such as this one"),
            };
            let with_it = other
                .bystander_ns
                .map(|ns| format!(" With that, the stall is {}.", figure(ns, other, clock)));
            document.paragraph(format!(
                "It is not clearly faster than {which}: {}.{}",
                in_words(other),
                with_it.unwrap_or_default()
            ));
        }
        if let Some(first) = recipe.first_try_ns.filter(|&first| first > 1.5 * recipe.ns) {
            document.paragraph(format!(
                "Its first tries suggest {}. Expect that if huge pages must be \
                 compacted first, or a hypervisor supplies memory on demand.",
                figure(first, recipe, clock)
            ));
        }
    }
    if ranking.recipes.iter().any(|recipe| recipe.pays_later) {
        document.paragraph("ODP on untouched memory only delays the faults until each page's first transfer; mrbench first-access times that.");
    }
    let named = ranking
        .present()
        .chain(ranking.best())
        .chain(ranking.best_shared())
        // The fastest recipe may have been passed over because of a limit, so that limit is named too.
        .chain(ranking.recipes.first());
    let limited = named.filter(|recipe| recipe.limit.is_some());
    let limits = group_by(limited, |&recipe| {
        recipe.limit.as_deref().unwrap_or_default()
    });
    if limits.is_empty() {
        document.paragraph(format!(
            "{size} is within all the limits that mrbench checks on this host."
        ));
    }
    for (limit, recipes) in limits {
        let modes = recipes
            .iter()
            .map(|recipe| &recipe.mode)
            .unique()
            .join(" or ");
        document.paragraph(format!(
            "On this host {size} of {modes} exceeds a limit: {limit}."
        ));
    }
}

pub(super) fn in_words(recipe: &Recipe) -> String {
    let faults = match recipe.faults {
        Faults::Touch => "touched",
        Faults::Populate => "populated",
        Faults::Registration => "not touched first",
    };
    let chunks = if recipe.one_region_each {
        String::new()
    } else {
        format!(", regions of {}", units::rough_size(recipe.chunk_bytes))
    };
    match recipe.threads {
        1 => format!("{}, {faults}, 1 thread{chunks}", recipe.mode),
        threads => format!("{}, {faults}, {threads} threads{chunks}", recipe.mode),
    }
}

fn stall(recipe: &Recipe, clock: Clock) -> String {
    let sentence = |ns| {
        format!(
            " Other threads can stall for {} meanwhile.",
            figure(ns, recipe, clock)
        )
    };
    recipe.bystander_ns.map(sentence).unwrap_or_default()
}
