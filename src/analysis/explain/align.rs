//! Lining up the stacks of two kernels, which rename and inline functions.
//!
//! By name alone, a renamed function is a large loss beside a large gain. So renamed functions are
//! paired first. A callee that is still on one side only belongs to its *anchor*, the nearest caller
//! that both sides have in that place. If the gains and losses under an anchor cancel, they are
//! counted as the anchor's. If not, the callees are really new or gone, and keep their names.

use super::BeforeAndAfter;
use super::renames::Renames;
use crate::model::{StackCost, group_by};
use itertools::Itertools;
use std::collections::HashSet;

/// Gains and losses cancel if the smaller is more than this share of the larger.
const CANCELLING: f64 = 0.5;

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

/// A stack of one side, split at its anchor.
struct Anchored<'a> {
    /// The frames down to the anchor that both sides have.
    callers: Vec<&'a str>,
    /// The frames below the anchor.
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

/// One side's stack, with the new kernel's names.
struct Stack<'a> {
    frames: Vec<&'a str>,
    stage: &'a str,
    cost: BeforeAndAfter,
}

fn descents<'a>(stacks: &[Stack<'a>]) -> HashSet<Descent<'a>> {
    let pairs = stacks.iter().flat_map(|stack| {
        let pairs = stack.frames.iter().copied().array_combinations();
        pairs.map(|[caller, callee]| (stack.stage, caller, callee))
    });
    pairs.collect()
}

/// Walks from the outermost frame, and keeps each frame that both sides reach from the last one that was kept.
fn cut<'a>(shared: &HashSet<Descent>, stack: Stack<'a>) -> Anchored<'a> {
    let mut frames = stack.frames.into_iter();
    let mut cut = Anchored {
        callers: Vec::from_iter(frames.next()),
        callees: Vec::new(),
        stage: stack.stage,
        cost: stack.cost,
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

/// Every cost of either side ends up in one of the returned stacks, in its own stage. If both sides are the same build of a
/// kernel, nothing is folded.
pub fn align<'a>(
    base: &'a [StackCost],
    new: &'a [StackCost],
    renames: &Renames<'a>,
    is_one_build: bool,
) -> Vec<AlignedStack<'a>> {
    let before = base.iter().map(|it| Stack {
        frames: it.frames().map(|name| renames.new_name(name)).collect(),
        stage: &it.stage,
        cost: BeforeAndAfter {
            base_ns: it.ns,
            new_ns: 0.0,
        },
    });
    let after = new.iter().map(|it| Stack {
        frames: it.frames().collect(),
        stage: &it.stage,
        cost: BeforeAndAfter {
            base_ns: 0.0,
            new_ns: it.ns,
        },
    });
    let (before, after) = (before.collect_vec(), after.collect_vec());
    let shared = &descents(&before) & &descents(&after);
    let anchored = before.into_iter().chain(after).map(|it| cut(&shared, it));
    let mut aligned = Vec::new();
    for mut family in group_by(anchored, |it| (it.stage, it.anchor())).into_values() {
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
    use crate::model::StackCost;

    fn aligned<'a>(base: &'a [StackCost], new: &'a [StackCost]) -> Vec<AlignedStack<'a>> {
        align(base, new, &Renames::find(base, new), false)
    }

    fn profile(stacks: &[(impl AsRef<str>, f64)]) -> Vec<StackCost> {
        let costs = stacks.iter().map(|(stack, ns)| StackCost {
            stack: stack.as_ref().into(),
            stage: "any".into(),
            ns: *ns,
        });
        costs.collect()
    }

    fn changes(base: &[(&str, f64)], new: &[(&str, f64)]) -> String {
        let (base, new) = (profile(base), profile(new));
        let changed = aligned(&base, &new)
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
        assert_eq!(changes(&base, &renamed), "a;new +10");
        let grown = [&renamed[..], &[("a;new;extra", 300.0)]].concat();
        assert_eq!(changes(&base, &grown), "a;new +10, a;new;extra +300");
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
            let sum = BeforeAndAfter::sum(aligned(&base, &new).iter().map(|it| it.cost));
            let total = |side: &[StackCost]| side.iter().map(|it| it.ns).sum::<f64>();
            assert_eq!((sum.base_ns, sum.new_ns), (total(&base), total(&new)));
            assert!(
                aligned(&base, &base)
                    .iter()
                    .all(|it| it.cost.change() == 0.0)
            );
        }
    }
}
