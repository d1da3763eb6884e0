//! How far a verdict can be trusted, and how to do better.

use super::sentences::{sizes, stretches};
use crate::analysis::gate::compare::Comparison;
use crate::analysis::gate::{bands::outgrows_the_caches, host};
use crate::analysis::{Change, Load, Method, PooledRuns, Verdict};
use crate::model::{Clock, Facts, Row, Run, units};
use crate::render::phrases::{REP_CAVEAT, percent, percent_at_least, signed_percent};
use itertools::Itertools;

/// At most this many items are named. The rest are only counted.
const MOST_NAMED: usize = 3;

/// What could not be settled, and why.
pub fn doubts(comparison: &Comparison) -> Vec<String> {
    let Comparison {
        judged, verdict, ..
    } = comparison;
    if *verdict != Verdict::TooNoisy {
        let unsure = stretches(comparison, Change::Unsure);
        return Vec::from_iter(some_of("Also looks slower, but may be noise", unsure));
    }
    let blind = judged.blind_spots().map(|spot| {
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
    let is_timed_apart = matches!(judged.method, Method::OneRun | Method::SeveralRuns);
    let unsure = judged
        .bands
        .iter()
        .filter(|band| judged.summary_of(band).change == Change::Unsure);
    let mut is_large =
        unsure.map(|band| outgrows_the_caches(judged.cells_of(band)[0].pair.cell.size));
    let large = (is_large.all_equal_value() == Ok(true) && is_timed_apart).then(|| {
        "Only sizes over 32 MiB look slower, and the state of the host's memory can cause that. \
         Measure both sides soon after a boot, or use mrbench ab or mrbench lab --counted."
            .into()
    });
    let is_unexplained = looks_slower.is_some()
        && large.is_none()
        && judged.new_load.is_steady()
        && judged.base_load.is_steady()
        && is_timed_apart;
    let unconfirmed = is_unexplained.then(|| {
        "The host was calm, but the rise is too small for this many runs, is at only one size, or is confirmed by neither the fastest calls nor repeated runs.".into()
    });
    let cut_short = comparison.may_be_cut_short().then(|| {
        "NEW may have been stopped before its end, so it cannot pass. Measure it again.".into()
    });
    let loads = [
        ("BASE", "NEW", judged.base_load),
        ("NEW", "BASE", judged.new_load),
    ];
    cut_short
        .into_iter()
        .chain(looks_slower)
        .chain(large)
        .chain(unconfirmed)
        .chain(some_of("Not ruled out", blind.collect()))
        .chain(
            loads
                .into_iter()
                .filter_map(|(own, other, load)| busy(own, other, load)),
        )
        .collect()
}

fn busy(own: &str, other: &str, load: Load) -> Option<String> {
    let (factor, than) = match load.spread {
        Some(spread) => (spread, "the loop's least time in that run".into()),
        None => (load.drift?, format!("that of {other}")),
    };
    let hidden = (own == "BASE").then(|| {
        format!(
            " That may have added {} to BASE's figures.",
            percent_at_least(load.at_most())
        )
    });
    Some(format!(
        "The host was busy or slow during {own}: the control loop's median was {}% above {than}.{}",
        percent(factor - 1.0),
        hidden.unwrap_or_default()
    ))
}

/// The warnings for a run that has just ended.
pub fn cautions(side: &PooledRuns) -> Vec<String> {
    let measured = side.run.rows.iter().filter(|row| row.is_ok());
    let waited = measured.clone().filter(|row| row.has_waited()).count();
    let waited = (waited > 0).then(|| {
        format!(
            "{waited} of {} waited for a CPU for over {}% of their time, which raised their figures; see queued_percent in summary.csv\n  \
             stop the other work, or choose an idle CPU with --cpu (cargo bench: MRBENCH_CPU), and measure again",
            units::several(measured.count() as u64, "row"),
            Row::MOST_QUEUED_PERCENT
        )
    });
    waited.into_iter().chain(unfit_baseline(side)).collect()
}

/// A warning if the host was too busy for the run to be a good BASE.
fn unfit_baseline(side: &PooledRuns) -> Option<String> {
    let Run {
        facts, environment, ..
    } = &side.run;
    let is_judged_alone = side.clock() == Clock::Native && facts.pairing.is_none();
    let spread = facts
        .control_spread
        .filter(|_| is_judged_alone && !facts.is_calm())?;
    let mut text = format!(
        "this is too noisy to be a good baseline: the control loop's median was {} above its least time, and a calm host stays within {}",
        percent_at_least(spread),
        percent_at_least(Facts::CALM)
    );
    if let Some(governor) = environment
        .get("governor")
        .filter(|&name| name != "performance")
    {
        text += &format!(
            "\n  the CPU governor, {governor}, may be the cause; as root: cpupower frequency-set -g performance"
        );
    }
    let mut command = facts.command.clone()?;
    if facts.made_by_cargo_bench {
        return Some(
            text + "\n  before you change the host, repeat this cargo bench, or run: mrbench sweep --runs 3",
        );
    }
    let words = shlex::split(&command).unwrap_or_default();
    for (flag, value) in [("--runs", " 3"), ("--force", "")] {
        if !words
            .iter()
            .any(|word| word.split('=').next() == Some(flag))
        {
            command += &format!(" {flag}{value}");
        }
    }
    Some(text + &format!("\n  before you change the host, run: {command}"))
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

/// What a pass rules out, and how to detect a smaller change.
pub fn sensitivity(
    Comparison {
        judged,
        criteria,
        capacities,
        ..
    }: &Comparison,
) -> Vec<String> {
    let Some(band) = judged.bands.first() else {
        return vec![if capacities.is_empty() {
            "BASE and NEW share no figure.".into()
        } else {
            format!(
                "To pass, no ceiling may fall by over {}%. Lower --threshold to detect a smaller loss.",
                criteria.threshold
            )
        }];
    };
    let [in_band, at_one_size] =
        [&band.judgement, &judged.cells_of(band)[0].judgement].map(|it| percent_at_least(it.limit));
    let sentence = if judged.method.is_counted() {
        format!("To pass, no median may rise by over {at_one_size} at any size")
    } else {
        format!(
            "To pass, no median or trimmed mean may rise by over {in_band} in any range of sizes, or by over {at_one_size} at one size"
        )
    };
    let advice = match judged.method {
        Method::OneRun => {
            "A side has only one run. To detect smaller changes, measure each side with: mrbench sweep --runs 3"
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
    let trusted = match (judged.base_load.is_recorded, judged.new_load.is_recorded) {
        (true, true) => None,
        (false, true) => Some("BASE records no control loop, so its figures"),
        (true, false) => Some("NEW records no control loop, so its figures"),
        (false, false) => Some("Neither side records a control loop, so the figures"),
    };
    let trusted = trusted.map(|whose| {
        format!("{whose} are taken at their word: no allowance is made for a busy host.")
    });
    [sentence + ".", advice.into()]
        .into_iter()
        .chain(trusted)
        .collect()
}

pub fn method(comparison: &Comparison) -> Vec<String> {
    let drift = host::drift(&comparison.base.run.facts, &comparison.new.run.facts).map(|drift| {
        format!(
            "A control loop that registers nothing changed by {} between the runs.",
            signed_percent(drift)
        )
    });
    sensitivity(comparison).into_iter().chain(drift).collect()
}

#[test]
fn a_baseline_from_a_busy_host_names_the_governor_and_the_command() {
    let warning = |spreads: &[f64], governor: &str, command: &str| {
        let runs = spreads.iter().map(|&spread| {
            let mut run = Run::default();
            run.rows.push(crate::model::Row {
                clock: Clock::Native,
                ..Default::default()
            });
            run.environment.set("governor", governor);
            (run.facts.control_spread, run.facts.command) = (Some(spread), Some(command.into()));
            run
        });
        unfit_baseline(&PooledRuns::pool("".as_ref(), &runs.collect_vec()))
    };
    assert_eq!(warning(&[1.3, 1.05], "powersave", "mrbench"), None);
    let text = warning(&[1.3], "powersave", "mrbench -o a").unwrap();
    assert!(
        text.contains("governor, powersave,") && text.ends_with("mrbench -o a --runs 3 --force")
    );
    let text = warning(&[1.3, 1.2], "performance", "mrbench --runs=2").unwrap();
    assert!(!text.contains("governor") && text.ends_with("mrbench --runs=2 --force"));
}
