//! Which functions of one kernel have another name in the next.

use crate::model::StackCost;
use indexmap::IndexMap;
use itertools::Itertools;
use std::collections::HashSet;

/// Two functions whose own costs are within this factor are alike.
const ALIKE: f64 = 1.05;

/// From the old name to the new one.
#[derive(Default)]
pub struct Renames<'a>(IndexMap<&'a str, &'a str>);

#[derive(Default)]
struct Function<'a> {
    depth: usize,
    callers: HashSet<&'a str>,
    /// The functions that it calls, directly or not.
    callees: HashSet<&'a str>,
    own_ns: f64,
}

fn functions(profile: &[StackCost]) -> IndexMap<&str, Function<'_>> {
    let mut all = IndexMap::<&str, Function>::new();
    for stack in profile {
        let frames = stack.frames().collect_vec();
        for (depth, &name) in frames.iter().enumerate() {
            let function = all.entry(name).or_default();
            function.depth = function.depth.max(depth);
            function.callers.extend(frames[..depth].last().copied());
            function.callees.extend(frames[depth + 1..].iter().copied());
        }
        all[stack.function()].own_ns += stack.ns;
    }
    all
}

impl<'a> Renames<'a> {
    /// A function that is gone is paired with a new one that has the same caller, if the two also
    /// share a callee or cost the same. Callers are paired before their callees.
    pub fn find(base: &'a [StackCost], new: &'a [StackCost]) -> Self {
        let (before, after) = (functions(base), functions(new));
        let gone = before.iter().filter(|(name, _)| !after.contains_key(*name));
        let mut renames = Self::default();
        for (&old_name, old) in gone.sorted_by_key(|(_, it)| it.depth) {
            let distance =
                |other: &Function| (other.own_ns.max(1.0) / old.own_ns.max(1.0)).ln().abs();
            let candidates = after.iter().filter(|&(name, other)| {
                let mut callers = old.callers.iter().map(|&caller| renames.new_name(caller));
                !before.contains_key(name)
                    && renames.old_name(name).is_none()
                    && callers.any(|caller| other.callers.contains(caller))
                    && (!old.callees.is_disjoint(&other.callees) || distance(other) < ALIKE.ln())
            });
            let closest = candidates.min_by(|a, b| distance(a.1).total_cmp(&distance(b.1)));
            if let Some((&new_name, _)) = closest {
                renames.0.insert(old_name, new_name);
            }
        }
        renames
    }

    pub fn new_name(&self, name: &'a str) -> &'a str {
        self.0.get(name).copied().unwrap_or(name)
    }

    pub fn old_name(&self, name: &str) -> Option<&'a str> {
        self.0
            .iter()
            .find(|(_, new)| **new == name)
            .map(|(&old, _)| old)
    }
}
