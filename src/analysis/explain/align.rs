//! Lining up the stacks of two kernels, which rename and inline functions.
//!
//! By name alone, a renamed function is a large loss beside a large gain. So a callee that only one
//! side has is put down to its *anchor*: the nearest caller that both have in that place. Where gains
//! and losses under an anchor cancel, they are folded into it. Where they do not, the callees are
//! really new or gone, and keep their names.

use super::BeforeAndAfter;
use crate::model::{Profile, StackCost, group_by};
use itertools::Itertools;
use std::collections::HashSet;

/// Gains and losses cancel if the smaller is more than this share of the larger.
const CANCELLING: f64 = 0.25;

pub struct AlignedStack<'a> {
    pub frames: Vec<&'a str>,
    pub stage: &'a str,
    pub cost: BeforeAndAfter,
    /// The callees whose cost is part of `cost`.
    pub folded: Vec<(&'a str, BeforeAndAfter)>,
}

impl<'a> AlignedStack<'a> {
    pub fn function(&self) -> &'a str {
        self.frames[self.frames.len() - 1]
    }
}

/// One side's stack, cut at its anchor.
struct Anchored<'a> {
    /// Those down to the anchor that both sides have.
    callers: Vec<&'a str>,
    /// All below it.
    callees: Vec<&'a str>,
    stage: &'a str,
    cost: BeforeAndAfter,
}

impl<'a> Anchored<'a> {
    fn anchor(&self) -> &'a str {
        self.callers[self.callers.len() - 1]
    }

    fn function(&self) -> &'a str {
        self.callees.last().copied().unwrap_or(self.anchor())
    }
}

/// A stage, a function, and one that it calls there, directly or not.
type Descent<'a> = (&'a str, &'a str, &'a str);

fn descents(profile: &Profile) -> HashSet<Descent<'_>> {
    let pairs = profile.stacks().iter().flat_map(|cost| {
        let pairs = cost.frames().array_combinations();
        pairs.map(|[caller, callee]| (cost.stage.as_str(), caller, callee))
    });
    pairs.collect()
}

/// From the outermost frame on, keeps each that both sides reach from the last one kept.
fn cut<'a>(shared: &HashSet<Descent>, stack: &'a StackCost, cost: BeforeAndAfter) -> Anchored<'a> {
    let mut frames = stack.frames();
    let mut cut = Anchored {
        callers: Vec::from_iter(frames.next()),
        callees: Vec::new(),
        stage: &stack.stage,
        cost,
    };
    for frame in frames {
        if shared.contains(&(cut.stage, cut.anchor(), frame)) {
            cut.callers.push(frame);
            cut.callees.clear();
        } else {
            cut.callees.push(frame);
        }
    }
    cut
}

/// Every cost of either side is in one of the stacks, in its own stage. One build of a kernel has
/// renamed nothing, so there nothing is folded.
pub fn align<'a>(base: &'a Profile, new: &'a Profile, is_one_build: bool) -> Vec<AlignedStack<'a>> {
    let shared = &descents(base) & &descents(new);
    let before = base.stacks().iter().map(|it| {
        cut(
            &shared,
            it,
            BeforeAndAfter {
                base_ns: it.ns,
                new_ns: 0.0,
            },
        )
    });
    let after = new.stacks().iter().map(|it| {
        cut(
            &shared,
            it,
            BeforeAndAfter {
                base_ns: 0.0,
                new_ns: it.ns,
            },
        )
    });
    let mut aligned = Vec::new();
    for mut family in group_by(before.chain(after), |it| (it.stage, it.anchor())).into_values() {
        if is_one_build || !cancels(&family) {
            family
                .iter_mut()
                .for_each(|it| it.callers.append(&mut it.callees));
        }
        for (frames, stacks) in group_by(family, |it| it.callers.clone()) {
            let folded = stacks.iter().filter(|it| !it.callees.is_empty());
            aligned.push(AlignedStack {
                frames,
                stage: stacks[0].stage,
                cost: BeforeAndAfter::sum(stacks.iter().map(|it| it.cost)),
                folded: folded.map(|it| (it.function(), it.cost)).collect(),
            });
        }
    }
    aligned
}

fn cancels(family: &[Anchored]) -> bool {
    let (mut gains, mut losses) = (0.0, 0.0);
    for stacks in group_by(family, |it| it.function()).into_values() {
        let change = BeforeAndAfter::sum(stacks.iter().map(|it| it.cost)).change();
        gains += change.max(0.0);
        losses -= change.min(0.0);
    }
    gains.min(losses) > CANCELLING * gains.max(losses)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn profile(stacks: &[(impl AsRef<str>, f64)]) -> Profile {
        let costs = stacks.iter().map(|(stack, ns)| StackCost {
            stack: stack.as_ref().into(),
            stage: "any".into(),
            ns: *ns,
        });
        costs.collect()
    }

    fn changes(base: &[(&str, f64)], new: &[(&str, f64)]) -> String {
        let (base, new) = (profile(base), profile(new));
        let changed = align(&base, &new, false)
            .into_iter()
            .filter(|it| it.cost.change() != 0.0);
        changed
            .map(|it| format!("{} {:+}", it.frames.join(";"), it.cost.change()))
            .sorted()
            .join(", ")
    }

    #[test]
    fn renaming_and_inlining_cancel_and_new_work_keeps_its_name() {
        let base = [("a", 5.0), ("a;old", 900.0), ("a;old;helper", 70.0)];
        let renamed = [("a", 5.0), ("a;new", 910.0), ("a;new;helper", 70.0)];
        assert_eq!(changes(&base, &renamed), "a +10");
        assert_eq!(
            changes(&base, &[("a", 905.0), ("a;helper", 75.0)]),
            "a;helper +5"
        );
        let added = [&base[..], &[("a;old;extra;inner", 400.0)]].concat();
        assert_eq!(changes(&base, &added), "a;old;extra;inner +400");
    }

    #[test]
    fn a_helper_that_is_inlined_in_one_place_cancels_there() {
        let base = [("a;b", 10.0), ("a;b;helper", 500.0), ("a;c;helper", 7.0)];
        assert_eq!(
            changes(&base, &[("a;b", 490.0), ("a;c;helper", 7.0)]),
            "a;b -20"
        );
    }

    #[test]
    fn one_helper_in_place_of_another_cancels_though_both_kernels_have_both() {
        let both = [("a;c;clear", 1.0), ("a;c;memset", 1.0)];
        let [base, new] =
            [("a;b;memset", 600.0), ("a;b;clear", 610.0)].map(|own| [&both[..], &[own]].concat());
        assert_eq!(changes(&base, &new), "a;b +10");
    }

    #[test]
    fn nothing_is_lost_or_counted_twice() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let [base, new] = [(); 2].map(|()| {
                let stacks = (0..12).map(|_| {
                    let stack = (0..random.u8(1..6))
                        .map(|_| random.char('a'..'l'))
                        .join(";");
                    (stack, f64::from(random.u16(1..)))
                });
                profile(&stacks.collect_vec())
            });
            let sum = BeforeAndAfter::sum(align(&base, &new, false).iter().map(|it| it.cost));
            assert_eq!((sum.base_ns, sum.new_ns), (base.total(), new.total()));
            assert!(
                align(&base, &base, false)
                    .iter()
                    .all(|it| it.cost.change() == 0.0)
            );
        }
    }
}
