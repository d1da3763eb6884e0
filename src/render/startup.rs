//! Recipes in order of merit, and how to follow the best.

use super::document::Document;
use super::table::Table;
use crate::analysis::cost::startup::{Ranking, Recipe};
use crate::model::units::{self, three_digits};
use crate::model::{Clock, Note, Row, Run, Status, group_by};
use crate::workload::Faults;
use crate::{device, memory};
use itertools::Itertools;

const THREADS_LABEL: &str = "threads";

/// `rows` are all those of recipes.
pub fn describe(run: &Run, rows: &[&Row], document: &mut Document) {
    let ranking = Ranking::of(run);
    if let Some(ranking) = &ranking {
        document.paragraph(caption(ranking));
        document.table(table(ranking, run.clock()));
    }
    document.list(remarks(rows));
    if let Some(ranking) = &ranking {
        conclusion(run, ranking, document);
    }
}

fn caption(ranking: &Ranking) -> String {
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
            units::rough_size(recipe.chunk_bytes),
            clock.show(recipe.ns),
            range(recipe, clock),
            if recipe.pays_later {
                "later".into()
            } else {
                share(recipe.fault_share)
            },
            share(recipe.registration_share),
        ]
    });
    Table {
        keys: 5,
        spare: vec![1],
        ..Table::new(&header, 3, rows)
    }
}

fn share(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// The unit is given once if both ends have it.
fn range(recipe: &Recipe, clock: Clock) -> String {
    let [low, high] = [recipe.low_ns, recipe.high_ns].map(|ns| clock.show(ns));
    match (low.split_once(' '), high.split_once(' ')) {
        (Some((number, unit)), Some((_, other))) if unit == other => format!("{number}-{high}"),
        _ => format!("{low}-{high}"),
    }
}

/// What did not work, and what a mode's name does not say: a line for each remark.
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

/// What the user has, what to do instead, and what would stop either at the full size.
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
            "Now: {size} takes {}{basis} ({}). {faults}.",
            clock.show(recipe.ns),
            in_words(recipe)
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
            Some(now) => format!(", {} times quicker", three_digits(now.ns / recipe.ns)),
            None => String::new(),
        };
        document.paragraph(format!(
            "{title}: {}{gain} ({}).",
            clock.show(recipe.ns),
            in_words(recipe)
        ));
        document.code(calls(run, recipe, ranking.attached));
        if let Some(first) = recipe.first_try_ns.filter(|&first| first > 1.5 * recipe.ns) {
            document.paragraph(format!(
                "Going by its first tries it would take {}. Expect that if huge pages must be \
                 compacted first, or a hypervisor supplies memory on demand.",
                clock.show(first)
            ));
        }
    }
    if ranking.recipes.iter().any(|recipe| recipe.pays_later) {
        document.paragraph("ODP on untouched memory only puts the faults off, to each page's first transfer; mrbench first-access times that.");
    }
    let named = ranking
        .present()
        .chain(ranking.best())
        .chain(ranking.best_shared());
    let limited = named.filter(|recipe| recipe.limit.is_some());
    let limits = group_by(limited, |&recipe| {
        recipe.limit.as_deref().unwrap_or_default()
    });
    if limits.is_empty() {
        document.paragraph(format!(
            "No limit that mrbench knows of is in the way of {size} here."
        ));
    }
    for (limit, recipes) in limits {
        let modes = recipes
            .iter()
            .map(|recipe| &recipe.mode)
            .unique()
            .join(" or ");
        document.paragraph(format!(
            "On this host {size} of {modes} meets a limit: {limit}."
        ));
    }
}

fn in_words(recipe: &Recipe) -> String {
    let faults = match recipe.faults {
        Faults::Touch => "touched",
        Faults::Populate => "populated",
        Faults::Registration => "not touched before it is registered",
    };
    match recipe.threads {
        1 => format!("{}, {faults}, 1 thread", recipe.mode),
        threads => format!("{}, {faults}, {threads} threads", recipe.mode),
    }
}

/// The recipe as lines of C.
fn calls(run: &Run, recipe: &Recipe, attached: bool) -> Vec<String> {
    let allocation = memory::source_of(&recipe.mode).map_or(&[][..], |source| source.calls());
    // A shared kind's first line makes the file.
    let mut lines = allocation
        .iter()
        .skip(attached.into())
        .map(|&line| line.to_owned())
        .collect_vec();
    if recipe.threads > 1 {
        lines.push(format!(
            "/* in each of {} threads, with p and size for its own part: */",
            recipe.threads
        ));
    }
    lines.extend(match recipe.faults {
        Faults::Touch if attached => Some("/* write to each page, keeping what it holds */".into()),
        Faults::Touch => Some("for (i = 0; i < size; i += page_size) p[i] = 0;".into()),
        Faults::Populate => Some("madvise(p, size, MADV_POPULATE_WRITE);".into()),
        Faults::Registration => None,
    });
    let registration = recipe.mode.registration;
    let access = if registration.is_on_demand() {
        ", with IBV_ACCESS_ON_DEMAND"
    } else {
        ""
    };
    lines.push(format!(
        "/* for each chunk of {}{access}: */",
        units::rough_size(recipe.chunk_bytes)
    ));
    let kind = device::kind_of(run);
    lines.push(kind.map_or("/* register it */", |kind| kind.call).into());
    if registration.prefetches() {
        lines.push("ibv_advise_mr(pd, IBV_ADVISE_MR_ADVICE_PREFETCH_WRITE,".into());
        lines.push("              IBV_ADVISE_MR_FLAG_FLUSH, &range, 1);".into());
    }
    lines
}
