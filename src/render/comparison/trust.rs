//! How far a verdict can be trusted, and how to do better.

use super::sentences::stretches;
use crate::analysis::gate::compare::Comparison;
use crate::analysis::gate::rule::CLEARLY_SLOWER;
use crate::analysis::{Change, Doubt, Fault, Method, PooledRuns, Verdict};
use crate::model::{Clock, Row, Run, group_by, units};
use crate::render::phrases::{REP_CAVEAT, at_most, percent, percent_at_least, signed_percent};
use itertools::Itertools;
use std::time::Duration;

/// At most this many items are named. The rest are only counted.
const MOST_NAMED: usize = 3;

/// What could not be settled, why, and what to do.
pub fn doubts(comparison: &Comparison) -> Vec<String> {
    let advice = advice(comparison).map(String::from);
    unsettled(comparison).into_iter().chain(advice).collect()
}

/// What could not be settled, and why.
pub fn unsettled(comparison: &Comparison) -> Vec<String> {
    let unsure = stretches(comparison, Change::Unsure);
    let is_open = comparison.verdict == Verdict::TooNoisy;
    let judged = &comparison.judged;
    let found = judged.bands.iter().flat_map(|band| {
        // Beside a regression, only the doubts about what looks slower matter.
        let own = judged
            .all_of(band)
            .filter(move |it| is_open || it.change == Change::Unsure);
        // The band's own doubt comes last, and stands for those of its sizes that are of the same kind.
        let own = own.filter_map(|it| it.doubt).collect_vec();
        let own = own.into_iter().rev().unique_by(std::mem::discriminant);
        own.map(move |doubt| (doubt, band))
    });
    let by_cause = group_by(found, |(doubt, _)| cause(*doubt)).into_iter();
    let causes = by_cause.filter_map(|(cause, bands)| {
        let places = bands.iter().map(|(_, band)| judged.name_of(band)).unique();
        let places = places.collect_vec();
        match places.len() == judged.bands.len() && places.len() > 1 {
            true => Some(format!("{}.", cause?)),
            false => some_of(&cause?, places),
        }
    });
    let lead = match is_open {
        true => "Looks slower, but may be noise",
        false => "Also looks slower, but may be noise",
    };
    some_of(lead, unsure).into_iter().chain(causes).collect()
}

fn all_doubts(Comparison { judged, .. }: &Comparison) -> Vec<Doubt> {
    let all = judged.bands.iter().flat_map(|band| judged.all_of(band));
    all.filter_map(|it| it.doubt).collect()
}

/// What to do about a verdict of "too noisy".
fn advice(comparison: &Comparison) -> Option<&'static str> {
    // The warning about a state has said what to do.
    let is_open =
        comparison.verdict == Verdict::TooNoisy && !all_doubts(comparison).contains(&Doubt::State);
    obstacle(comparison).or(is_open.then_some(match comparison.judged.method {
        Method::Runs if comparison.new.repeats > 0 => {
            "Measure NEW again when the host is idle, or with a longer --give-up-after."
        }
        Method::Runs => {
            "Measure NEW again. mrbench sweep --baseline BASE repeats until it is sure."
        }
        Method::Turns => "Use more --rounds, or fewer --sizes.",
        Method::OneBoot => {
            "One boot can be unlucky. Compare folders of two boots each, as mrbench lab does."
        }
        Method::SeveralBoots => "The boots disagree. Add a boot to each side.",
    }))
}

/// What to do about a verdict of "too noisy", if more runs of NEW would not end it.
pub fn obstacle(comparison: &Comparison) -> Option<&'static str> {
    let doubts = all_doubts(comparison);
    let has = |is_it: fn(&Doubt) -> bool| doubts.iter().any(is_it);
    Some(if comparison.verdict != Verdict::TooNoisy {
        return None;
    } else if comparison.may_be_cut_short() {
        "NEW may have been stopped before its end, so it cannot pass. Measure it again."
    } else if comparison.is_unlike {
        "Runs that measured different things cannot pass. Measure BASE and NEW with the same options."
    } else if !comparison.base.has_a_complete_run {
        "An incomplete BASE may hide a slow-down, so measure BASE again."
    } else if has(|it| *it == Doubt::Base(Fault::NaturalLayout)) {
        "BASE may hide a slow-down, so measure BASE again, with this mrbench and transparent huge pages on."
    } else if has(|it| matches!(it, Doubt::Base(_))) {
        "BASE may hide a slow-down, so measure BASE again, when the host is idle."
    } else if has(|it| *it == Doubt::New(Fault::NaturalLayout)) {
        "Measure NEW again, with this mrbench and transparent huge pages on."
    } else if has(|it| matches!(it, Doubt::SlowRun(_))) {
        "More runs cannot outvote one that was far slower. Find its cause, or measure NEW again in another folder."
    } else {
        return None;
    })
}

/// `None` if a warning has the cause.
fn cause(doubt: Doubt) -> Option<String> {
    let (own, other, fault) = match doubt {
        Doubt::Base(fault) => ("BASE", "NEW", fault),
        Doubt::New(fault) => ("NEW", "BASE", fault),
        Doubt::SlowRun(ratio) => {
            return Some(format!(
                "One of NEW's runs was about {ratio:.0} times slower"
            ));
        }
        Doubt::NotRuledOut(ratio) => {
            return Some(format!("Not ruled out is {} more", percent_at_least(ratio)));
        }
        Doubt::State => return None,
    };
    Some(match fault {
        Fault::Waited => format!("{own}'s calls waited for a CPU"),
        Fault::SharedTheHost => {
            format!(
                "{own} ran beside other work (calls elsewhere in it waited for a CPU), which may have slowed"
            )
        }
        Fault::SlowControlLoop(ratio) => format!(
            "The host was busy or slow during {own}, whose control loop took {}% longer than {other}'s",
            percent(ratio - 1.0)
        ),
        Fault::NaturalLayout => {
            format!("{own} was measured without the fixed layout of pages, and {other} with it")
        }
        Fault::Killed => format!("{own} was killed before it had recorded how busy the host was"),
    })
}

/// The line that announces a repeat.
pub fn repeating(comparison: &Comparison, elapsed: Duration) -> String {
    let judged = &comparison.judged;
    let count = |change| {
        judged
            .bands
            .iter()
            .filter(|it| judged.summary_of(it).change == change)
            .count()
    };
    format!(
        "{} s: of {} of sizes, slower {}, in doubt {}; measuring those again",
        elapsed.as_secs(),
        units::several(judged.bands.len() as u64, "range"),
        count(Change::Slower),
        count(Change::Unsure)
    )
}

/// The warnings for a run that has just ended.
pub fn cautions(side: &PooledRuns) -> Vec<String> {
    waits(side)
        .into_iter()
        .chain(unfit_baseline(side))
        .collect()
}

/// A warning if some rows waited for a CPU.
fn waits(side: &PooledRuns) -> Option<String> {
    let measured = side.run.rows.iter().filter(|row| row.is_ok());
    let waited = measured.clone().filter(|row| row.has_waited()).count();
    (waited > 0).then(|| {
        format!(
            "{waited} of {} waited for a CPU for over {}% of their time, so their figures may be too high, and as a baseline they allow no pass; summary.csv has queued_percent and best_round_queued_percent\n  \
             stop the other work, or choose an idle CPU with --cpu (cargo bench: MRBENCH_CPU), and measure again",
            units::several(measured.count() as u64, "row"),
            Row::MOST_QUEUED_PERCENT
        )
    })
}

/// A warning if the host was so busy that the run, as BASE, could give no pass to a NEW from an idle host.
fn unfit_baseline(side: &PooledRuns) -> Option<String> {
    let Run {
        facts, environment, ..
    } = &side.run;
    let is_judged_alone = side.clock() == Clock::Native && facts.pairing.is_none();
    let spread = facts
        .control_spread
        .filter(|&spread| is_judged_alone && spread > CLEARLY_SLOWER)?;
    let mut text = format!(
        "this is too noisy to be a good baseline: the control loop's median was {} above its least time, and an idle host stays within {}",
        percent_at_least(spread),
        percent_at_least(CLEARLY_SLOWER)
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
    (!items.is_empty()).then(|| format!("{lead}: {}.", at_most(items, MOST_NAMED).join("; ")))
}

/// NEW's time for the control loop over BASE's.
pub fn control_loop_ratio(Comparison { base, new, .. }: &Comparison) -> Option<f64> {
    Some(new.run.facts.control_ns? / base.run.facts.control_ns?)
}

/// What a pass rules out, and what the control loop did.
pub fn method(comparison: &Comparison) -> Vec<String> {
    let Comparison {
        judged, criteria, ..
    } = comparison;
    let limits = judged.bands.first().map(|band| {
        [&band.judgement, &judged.cells_of(band)[0].judgement].map(|it| percent_at_least(it.limit))
    });
    let promise = match limits {
        None if comparison.capacities.is_empty() => "BASE and NEW share no figure.".into(),
        None => format!(
            "To pass, no ceiling may fall by over {}%.",
            criteria.threshold
        ),
        Some([_, at_one_size]) if judged.method.is_counted() => {
            format!("To pass, no median may rise by over {at_one_size} at any size.")
        }
        Some([in_band, at_one_size]) => format!(
            "To pass, no median, trimmed mean or best round may rise by over {in_band} in any range of sizes, or by over {at_one_size} at one size."
        ),
    };
    let control_loop = control_loop_ratio(comparison).map(|ratio| {
        format!(
            "A control loop that registers nothing changed by {} between the runs.",
            signed_percent(ratio)
        )
    });
    [promise].into_iter().chain(control_loop).collect()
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
    assert_eq!(warning(&[1.3, 1.04], "powersave", "mrbench"), None);
    let text = warning(&[1.3], "powersave", "mrbench -o a").unwrap();
    assert!(
        text.contains("governor, powersave,") && text.ends_with("mrbench -o a --runs 3 --force")
    );
    let text = warning(&[1.3, 1.2], "performance", "mrbench --runs=2").unwrap();
    assert!(!text.contains("governor") && text.ends_with("mrbench --runs=2 --force"));
}
