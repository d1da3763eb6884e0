//! Which changes in counts to believe. Counts have no noise, but a boot can have an accident.

use super::judge::neighbours;
use super::pairing::Pair;
use super::rank::Interval;
use super::verdict::{Change, Direction};
use crate::model::{RoundMedian, Row, stats};
use itertools::Itertools;

/// `pairs` is sorted by line, then size.
pub fn judge(pairs: &[Pair], margin: f64) -> Vec<Change> {
    let is_believed = |at: usize, direction| {
        let shows_it = |at: usize| {
            least_change(&pairs[at], direction) > margin && pairs[at].state_differs.is_none()
        };
        shows_it(at) && (is_confirmed(&pairs[at]) || neighbours(pairs, at).any(shows_it))
    };
    let changes = pairs.iter().enumerate().map(|(at, pair)| {
        let Interval { low, high } = ratios(pair);
        if is_believed(at, Direction::Slower) {
            Change::Slower
        } else if high > margin || pair.state_differs.is_some() {
            Change::Unsure
        } else if is_believed(at, Direction::Cheaper) {
            Change::Cheaper
        } else if low < 1.0 / margin {
            Change::Unsettled
        } else {
            Change::None
        }
    });
    changes.collect()
}

/// Whether each side was measured in several boots.
pub fn is_confirmed(pair: &Pair) -> bool {
    pair.base_rounds.len().min(pair.new_rounds.len()) > 1
}

/// What one row says of the kernel's state and the other does not.
pub fn state_difference(base: &Row, new: &Row) -> Option<String> {
    let only = |one: &Row, other: &Row| {
        one.states()
            .find(|state| !other.states().contains(state))
            .map(String::from)
    };
    let in_new = only(new, base).map(|state| format!("in NEW alone, {state}"));
    in_new.or_else(|| only(base, new).map(|state| format!("in BASE alone, {state}")))
}

fn least_change(pair: &Pair, direction: Direction) -> f64 {
    match direction {
        Direction::Slower => ratios(pair).low,
        Direction::Cheaper => 1.0 / ratios(pair).high,
    }
}

/// The least and greatest ratio between any two boots.
fn ratios(pair: &Pair) -> Interval {
    let (base, new) = (
        range(&pair.base_rounds, pair.base),
        range(&pair.new_rounds, pair.new),
    );
    Interval {
        low: new.low / base.high,
        high: new.high / base.low,
    }
}

/// Of three boots or more, the highest and the lowest are outvoted.
fn range(boots: &[RoundMedian], figure: f64) -> Interval {
    let counts = stats::sorted(boots.iter().map(|boot| boot.ns));
    let outvoted = usize::from(counts.len() > 2);
    let kept = counts[outvoted..counts.len() - outvoted].iter().copied();
    Interval::around(kept).unwrap_or(Interval {
        low: figure,
        high: figure,
    })
}
