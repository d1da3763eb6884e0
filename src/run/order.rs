//! The order of a round's cases, and of the processes that take turns at each.

use crate::model::group_by;
use crate::workload::Plan;
use itertools::Itertools;
use std::cmp::Reverse;

/// Returns the indexes of a round's cases, shuffled. Cases that share a buffer stay together, the largest first.
pub fn of_cases(plan: &Plan, round: u64, random: &mut fastrand::Rng) -> Vec<usize> {
    let mut order = plan.cases_of(round).collect_vec();
    if plan.in_step_with_peer {
        return order;
    }
    random.shuffle(&mut order);
    let families = group_by(order, |&index| {
        let case = &plan.cases[index];
        let shares = case.shares_buffer(&plan.settings);
        (
            shares.then_some(&case.mode.memory),
            (!shares).then_some(index),
        )
    });
    let mut families = families.into_values().collect_vec();
    random.shuffle(&mut families);
    for family in &mut families {
        family.sort_by_key(|&index| Reverse(plan.cases[index].span()));
    }
    families.sort_by_key(|family| !plan.cases[family[0]].workload.comes_first());
    families.concat()
}

/// The order in which runs allocate and call. Each of the two orders biases a ratio, so the rounds go through every combination.
pub struct Rotation {
    pub allocating: Vec<usize>,
    pub calling: Vec<usize>,
}

impl Rotation {
    pub fn new(runs: usize, round: u64) -> Self {
        let from = |first: usize| (0..runs).map(|at| (first + at) % runs).collect();
        Self {
            allocating: from(round as usize),
            calling: from(round as usize / runs),
        }
    }

    /// The number of rounds after which every combination has been used.
    pub fn period(runs: usize) -> u64 {
        (runs * runs) as u64
    }
}

#[test]
fn any_four_rounds_in_a_row_are_fair_to_two_sides() {
    for start in 1..5 {
        let firsts = (start..start + Rotation::period(2)).map(|round| {
            let rotation = Rotation::new(2, round);
            (rotation.allocating[0], rotation.calling[0])
        });
        assert!(firsts.into_iter().all_unique());
    }
}
