//! How far a verdict can be trusted, and how to do better.

use super::sentences::{sizes, stretches};
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{Change, Method, Verdict};
use crate::model::units;
use crate::render::phrases::{REP_CAVEAT, percent_at_least, signed_percent};
use itertools::Itertools;

/// More than this many are counted, and not named.
const MOST_NAMED: usize = 3;

/// Why there is no verdict.
pub fn doubts(comparison: &Comparison) -> Vec<String> {
    let Comparison {
        judged, verdict, ..
    } = comparison;
    if *verdict != Verdict::TooNoisy {
        return Vec::new();
    }
    let blind = judged.blind_spots.iter().map(|spot| {
        let cells = &judged.cells[spot.cells.clone()];
        let amount = spot.worst_case.map_or("any change".into(), |ratio| {
            percent_at_least(ratio) + " slower"
        });
        format!("{amount} for {}, {}", cells[0].pair.line, sizes(cells))
    });
    let looks_slower = some_of(
        "Looks slower, but may be noise",
        stretches(comparison, Change::Unsure),
    );
    let busy = judged.host.restless.map(|spread| {
        format!(
            "The host was busy: a control loop that registers nothing ran {} slower than its best. \
             Measure on a quieter host, or use mrbench ab or mrbench lab --counted.",
            percent_at_least(spread)
        )
    });
    let large = judged.doubts_large_sizes.then(|| {
        "Only sizes over 32 MiB are slower, and the state of the host's memory can cause that. \
         Measure both sides soon after a boot, or use mrbench ab or mrbench lab --counted."
            .into()
    });
    looks_slower
        .into_iter()
        .chain(large)
        .chain(some_of("Not ruled out", blind.collect()))
        .chain(busy)
        .collect()
}

pub fn cleared_page(comparison: &Comparison) -> Option<String> {
    comparison.rise_like_a_cleared_page().map(|rise| {
        format!(
            "The rise is {} instructions, which is about the count for clearing one page. \
             mrbench explain shows whether that is the cause. {REP_CAVEAT}",
            units::whole(rise)
        )
    })
}

fn some_of(lead: &str, items: Vec<String>) -> Option<String> {
    let more = match items.len().saturating_sub(MOST_NAMED) {
        0 => String::new(),
        more => format!("; and {more} more"),
    };
    (!items.is_empty()).then(|| {
        format!(
            "{lead}: {}{more}.",
            items.iter().take(MOST_NAMED).join("; ")
        )
    })
}

/// The smallest slow-down that would have been caught, and how to detect a smaller one.
pub fn sensitivity(
    Comparison {
        judged,
        criteria,
        capacities,
        ..
    }: &Comparison,
) -> Vec<String> {
    let Some(caught) = &judged.caught else {
        return vec![if capacities.is_empty() {
            "BASE and NEW share no figure, so no slow-down would have been caught.".into()
        } else {
            format!(
                "It would have caught any loss of over {}%. Lower --threshold to detect a smaller one.",
                criteria.threshold
            )
        }];
    };
    let [all_sizes, one_band, one_size] =
        [caught.all_sizes, caught.one_band, caught.one_size].map(percent_at_least);
    let mut sentence =
        format!("It would have caught a slow-down of {all_sizes} at all sizes of any one mode");
    if one_band != all_sizes {
        sentence += &format!(", or of {one_band} in one range of sizes");
    }
    if one_size != one_band {
        sentence += &format!(", or of {one_size} at one size alone");
    }
    if judged.method.is_counted() {
        sentence = format!(
            "It would have caught any rise of over {}%",
            criteria.threshold
        );
    }
    let advice = match judged.method {
        Method::OneRun => {
            "A side has only one run, which cannot tell a small change from a slow period of the host. To settle that, measure each side with: mrbench sweep --runs 3"
        }
        Method::SeveralRuns => {
            "To detect smaller changes, use more --runs and a quiet --cpu, or count instructions with mrbench lab --counted."
        }
        Method::Turns => {
            "BASE and NEW took turns, so ratios are taken within each round. To detect smaller changes, use more --rounds or fewer --sizes."
        }
        Method::OneBoot => {
            "A side comes from one boot, so a change at just one size may be an accident of that boot. To confirm it, compare folders of two boots each, as mrbench lab does. --threshold can be as low as 2."
        }
        Method::SeveralBoots => "To detect smaller changes, lower --threshold, down to 2.",
    };
    vec![sentence + ".", advice.into()]
}

pub fn method(comparison: &Comparison) -> Vec<String> {
    let drift = comparison.judged.host.drift.map(|drift| {
        format!(
            "A control loop that registers nothing changed by {} between the runs.",
            signed_percent(drift)
        )
    });
    sensitivity(comparison).into_iter().chain(drift).collect()
}
