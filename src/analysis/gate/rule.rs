//! The rule that judges times. docs/compare.md states it.

use super::evidence::Evidence;
use super::judged::{Doubt, Judgement};
use super::verdict::{Change, Criteria};
use crate::model::Statistic;

/// The factor on both limits, as ratios, for the averages of a single size.
pub const WIDE: f64 = 1.3;
/// The factor on both limits for means, tails and first calls. The control loop explains no ratio past those.
pub const WIDEST: f64 = 1.75;
/// One stall moves a tail, so a figure other than the best round is a regression only past this ratio.
pub(super) const BEYOND_STALLS: f64 = 3.5;
/// A control loop is clearly slower than the other side's if it takes longer by this factor.
pub const CLEARLY_SLOWER: f64 = 1.05;

/// Why a side was measured badly. Its figures may then be too high.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// Its calls waited for a CPU.
    Waited,
    /// Its calls waited for a CPU in other rows. Work that takes CPUs also takes caches and memory bandwidth.
    SharedTheHost,
    /// On the same CPU model, its control loop took this many times as long as the other side's.
    SlowControlLoop(f64),
    /// Its base pages lay as they came, and the other side's had the fixed layout.
    NaturalLayout,
    /// It was killed before it had recorded its control loop.
    Killed,
}

pub(super) fn judge_times(found: &Evidence, criteria: &Criteria) -> Judgement {
    let [base_fault, new_fault] = found.faults();
    let (margin, limit) = found.limits(found.main().statistic, criteria);
    // The high figures of a side that was measured badly do not prove that it is the slower one.
    let is_proof = |ratio: f64, fault| match fault {
        None => true,
        Some(Fault::Waited) => false,
        Some(_) => ratio > criteria.margin() * WIDEST,
    };
    // Without a best round, an average stands in for it, and has to rise further.
    let bar = if found.new_has_a_best_round() {
        margin
    } else {
        limit.max(margin)
    };
    let (rise, fall) = (
        found.best_against_average(true),
        found.best_against_average(false),
    );
    let mut others = found
        .repeatable()
        .filter(|it| it.statistic != Statistic::BestRound);
    let far_slower = others.find(|it| it.ratio > BEYOND_STALLS * margin);
    let risen = found.past_a_pass(criteria);

    let (change, deciding) = if rise > bar && is_proof(rise, new_fault) {
        (Change::Slower, found.first_above(margin))
    } else if let Some(figure) = far_slower.filter(|it| is_proof(it.ratio, new_fault)) {
        (Change::Slower, figure)
    } else if rise > bar || risen.is_some() {
        (Change::Unsure, risen.unwrap_or(found.first_above(margin)))
    } else if fall > bar && is_proof(fall, base_fault) {
        (Change::Faster, found.main())
    } else {
        (found.unchanged(criteria), found.main())
    };
    let slow_run = found.slowest_run().filter(|&ratio| ratio > limit * WIDEST);
    let doubt = match change {
        Change::Slower => None,
        Change::Unsure => base_fault.map(Doubt::Base).or(new_fault.map(Doubt::New)),
        _ => slow_run.map(Doubt::SlowRun).or(base_fault.map(Doubt::Base)),
    };
    found.conclude(change, deciding, doubt, criteria)
}
