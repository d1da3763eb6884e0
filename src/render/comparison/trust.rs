//! How far a verdict can be trusted, and how to do better.

use super::sentences::{sizes, stretches};
use crate::analysis::gate::compare::Comparison;
use crate::analysis::{BandRatio, Change, Judged, Method, Verdict};
use crate::model::stats;
use crate::render::phrases::{percent, signed_percent, span};
use itertools::Itertools;

/// More than this many are counted, and not named.
const MOST_NAMED: usize = 3;

/// Why there is no verdict.
pub fn doubts(comparison: &Comparison) -> Vec<String> {
    let Comparison {
        judged, criteria, ..
    } = comparison;
    if comparison.verdict != Verdict::TooNoisy {
        return Vec::new();
    }
    let mut lines = Vec::new();
    if judged.drifted_too_far(criteria) {
        lines.push("The host was not equally busy for BASE and NEW, which can hide a slow-down or feign one.".into());
    }
    lines.extend(some_of(
        "Looks slower, but may be noise",
        stretches(judged, Change::Unsure),
    ));
    let blind = judged.blind_spots(criteria).into_iter().map(|band| {
        format!(
            "{}% slower for {}",
            percent(band.estimate.worst_case() - 1.0),
            name(judged, band)
        )
    });
    lines.extend(some_of("Not ruled out", blind.collect()));
    lines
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

fn name(judged: &Judged, band: &BandRatio) -> String {
    let cells = judged.cells_of(band);
    format!("{}, {}", cells[0].pair.line, sizes(cells))
}

/// The smallest slow-downs that would have forbidden a pass, in percent.
#[derive(serde::Serialize)]
pub struct Caught {
    pub all_sizes: f64,
    /// In the weakest band.
    pub one_band: f64,
    /// At the typical size.
    pub one_size: f64,
}

/// None where the rounds are too few to tell the noise.
pub fn caught(
    Comparison {
        judged, criteria, ..
    }: &Comparison,
) -> Option<Caught> {
    let bands: Vec<_> = judged
        .bands
        .iter()
        .map(|band| band.caught)
        .collect::<Option<_>>()?;
    let cells = judged.cells.iter().filter_map(|cell| cell.caught);
    let in_percent =
        |factor: Option<f64>| ((factor.unwrap_or(criteria.margin()) - 1.0) * 1000.0).round() / 10.0;
    Some(Caught {
        all_sizes: in_percent(judged.caught_at_all_sizes(criteria)),
        one_band: in_percent(bands.into_iter().reduce(f64::max)),
        one_size: in_percent(stats::median(cells)),
    })
}

/// The smallest slow-down that would have been caught, and which flag would sharpen that.
pub fn sensitivity(comparison: &Comparison) -> Vec<String> {
    let Comparison {
        judged, criteria, ..
    } = comparison;
    let threshold = criteria.threshold;
    if judged.bands.is_empty() && comparison.capacities.is_empty() {
        return vec![
            "BASE and NEW share no figure, so no slow-down would have been caught.".into(),
        ];
    } else if judged.bands.is_empty() {
        return vec![format!(
            "It would have caught any loss of over {threshold}%; --threshold sharpens that."
        )];
    }
    let exact = format!(
        "It would have caught any slow-down of over {threshold}%; --threshold sharpens that, down to 2."
    );
    match (judged.method, caught(comparison)) {
        (Method::SeveralBoots, _) => vec![exact],
        (Method::OneBoot, _) => vec![
            exact,
            "BASE or NEW comes from one boot, so a change at just one size may be that boot's luck. To confirm one, compare folders of two boots each; mrbench lab does so by itself.".into(),
        ],
        (_, None) => vec![
            format!("It would have caught a slow-down of over {threshold}% only if noise did not hide it, and there are too few rounds to tell the noise. Only a doubling or a halving is taken as real."),
            "To sharpen that, compare run folders from mrbench sweep with --rounds 10, or folders of 10 runs.".into(),
        ],
        (method, Some(caught)) => vec![by_band(judged, &caught), sharpening(method).into()],
    }
}

fn by_band(judged: &Judged, caught: &Caught) -> String {
    let [all_sizes, one_band, one_size] =
        [caught.all_sizes, caught.one_band, caught.one_size].map(|it| percent(it / 100.0));
    let mut sentence =
        format!("It would have caught a slow-down of {all_sizes}% at all sizes of any one mode");
    if one_band != all_sizes {
        sentence += &format!(", or of {one_band}% in one range of sizes");
    }
    if judged.bands.iter().any(|band| band.cells.len() > 1) {
        sentence += &format!(", or of about {one_size}% at one size alone");
    }
    sentence + "."
}

fn sharpening(method: Method) -> &'static str {
    match method {
        Method::Paired => {
            "BASE and NEW took turns, so ratios are taken within each round. More --rounds, or fewer --sizes, sharpen them."
        }
        Method::Untested => {
            "There are too few rounds to tell a change from noise, so only a doubling or a halving is taken as real; --rounds 10 sharpens that."
        }
        _ => {
            "More --rounds and a quiet --cpu sharpen that; so do mrbench ab on one host, and mrbench lab --counted for kernels."
        }
    }
}

pub fn method(comparison: &Comparison) -> Vec<String> {
    let drift = comparison.judged.drift.map(|drift| {
        format!(
            "The host itself moved by {}, timed on a loop that registers nothing. The verdict allows for that.",
            span(drift, signed_percent)
        )
    });
    sensitivity(comparison).into_iter().chain(drift).collect()
}
