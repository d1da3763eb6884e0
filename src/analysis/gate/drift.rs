//! How far the host itself moved between two runs, going by the control loops.

use super::pairing::Pair;
use super::rank::{Interval, RankTest, Ratios};
use crate::model::units::MIB;
use crate::model::{RoundMedian, Run, stats};
use itertools::Itertools;

/// The host was equally fast for two cases if the pacing loop's times lie within this factor.
const ALIKE: f64 = 1.2;
/// Up to this size a call works within the core's own caches, and feels nothing of the memory's load.
const CACHED: u64 = MIB;

pub struct Drift {
    /// Over the whole runs, for rounds that have no pacing of their own. None without control loops.
    overall: Option<f64>,
    /// What the memory loop shows for certain. It scatters too widely to be taken at its word.
    certain: Interval,
    /// The pacing times that both runs have most of.
    shared_pace: Option<Interval>,
}

impl Drift {
    /// For runs that took turns, and so had the same host.
    pub const NONE: Self = Self {
        overall: None,
        certain: Interval::ONE,
        shared_pace: None,
    };

    pub fn between(base: &Run, new: &Run, pairs: &[Pair]) -> Self {
        let ratios =
            |name: &str| Some(Ratios::new(base.control.get(name)?, new.control.get(name)?));
        let main_loops = [Run::PACING_LOOP, Run::CPU_LOOP];
        let mut certain = Interval::ONE;
        for name in base
            .control
            .keys()
            .filter(|name| !main_loops.contains(&name.as_str()))
        {
            if let Some(moved) = ratios(name).and_then(|it| RankTest::default().interval(&it)) {
                certain = certain.including(1f64.clamp(moved.low, moved.high));
            }
        }
        Self {
            overall: main_loops
                .into_iter()
                .find_map(ratios)
                .and_then(|it| it.median()),
            certain,
            shared_pace: shared_pace(
                &paces(pairs.iter().flat_map(|pair| &pair.base_rounds)),
                &paces(pairs.iter().flat_map(|pair| &pair.new_rounds)),
            ),
        }
    }

    pub fn is_known(&self) -> bool {
        self.overall.is_some()
    }

    /// Whether the round was measured at the speed that the two runs share.
    pub fn is_at_shared_pace(&self, round: &RoundMedian) -> bool {
        let pace = self.shared_pace.zip(round.pacing_ns);
        pace.is_some_and(|(shared, ns)| (shared.low..=shared.high).contains(&ns))
    }

    /// The factors by which the host may have changed the cost of these rounds, 1 among them: a
    /// call that waits for a NIC feels nothing of a busy host.
    pub fn during<'a>(
        &self,
        size: u64,
        base: impl IntoIterator<Item = &'a RoundMedian>,
        new: impl IntoIterator<Item = &'a RoundMedian>,
    ) -> Interval {
        let own = stats::median(paces(new)).zip(stats::median(paces(base)));
        let moved = self
            .overall
            .map(|overall| own.map_or(overall, |(new, base)| new / base));
        let memory = if size > CACHED {
            self.certain
        } else {
            Interval::ONE
        };
        memory.including(moved.unwrap_or(1.0))
    }
}

/// Rising.
fn paces<'a>(rounds: impl IntoIterator<Item = &'a RoundMedian>) -> Vec<f64> {
    stats::sorted(rounds.into_iter().filter_map(|round| round.pacing_ns))
}

/// The narrow range that holds the largest share of the side of which it holds less.
fn shared_pace(base: &[f64], new: &[f64]) -> Option<Interval> {
    let share = |paces: &[f64], range: &Interval| {
        let below = paces.partition_point(|&ns| ns < range.low);
        (paces.partition_point(|&ns| ns <= range.high) - below) as f64 / paces.len().max(1) as f64
    };
    let ranges = base.iter().chain(new).dedup().map(|&low| Interval {
        low,
        high: low * ALIKE,
    });
    ranges
        .map(|range| (share(base, &range).min(share(new, &range)), range))
        .max_by(|(a, _), (b, _)| a.total_cmp(b))
        .map(|(_, range)| range)
}

#[test]
fn the_shared_pace_is_where_both_sides_have_rounds() {
    let mostly_fast = [100.0, 101.0, 102.0, 103.0, 140.0, 141.0];
    let slow = [139.0, 140.0, 142.0, 143.0, 144.0, 190.0];
    let shared = shared_pace(&mostly_fast, &slow).unwrap();
    assert!((139.0..=140.0).contains(&shared.low) && shared.high < 190.0);
    assert_eq!(shared_pace(&[], &[]), None);
}
