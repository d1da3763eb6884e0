//! Which changes to believe. The method and its reasons are in docs/compare.md.

use super::compare::Pair;
use super::rank::{RankTest, Ratios, holm};
use crate::results::{Clock, Run};

/// The chance of any false alarm in one comparison, on a host that does not drift.
const ALPHA: f64 = 0.05;
/// A change of this factor is believed without a test if the next size shows it too.
const GROSS: f64 = 2.0;
/// And one of this factor even if it stands alone.
const GROSS_ALONE: f64 = 3.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    Slower,
    Cheaper,
    /// Looks slower, but noise or the host's drift could explain it.
    Unsure,
    NoChange,
}

impl Call {
    pub fn name(self) -> &'static str {
        match self {
            Self::Slower => "slower",
            Self::Cheaper => "cheaper",
            Self::Unsure => "unsure",
            Self::NoChange => "no change",
        }
    }
}

/// From best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    NoRegression,
    TooNoisy,
    Regression,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::NoRegression => "no regression",
            Self::Regression => "regression",
            Self::TooNoisy => "too noisy to tell",
        }
    }
}

/// How far the control loops moved from BASE to NEW: the lowest and highest ratio, taking in 1.
pub fn drift(base: &Run, new: &Run) -> Option<(f64, f64)> {
    let ratios = base
        .control
        .iter()
        .filter_map(|(name, rounds)| Ratios::new(rounds, new.control.get(name)?).median());
    ratios
        .map(|ratio| (ratio.min(1.0), ratio.max(1.0)))
        .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
}

pub struct Judge {
    /// 1 + the threshold.
    pub margin: f64,
    pub drift: (f64, f64),
    pub clock: Clock,
    /// The sum of both sides' steps between times.
    pub resolution_ns: f64,
}

impl Judge {
    /// Sets each pair's interval and call. `pairs` is sorted by line, then size.
    pub fn call(&self, pairs: &mut [Pair]) {
        let mut test = RankTest::default();
        let (up, down) = (self.margin * self.drift.1, self.drift.0 / self.margin);
        let family = pairs.len() as f64;
        let mut p_values = [Vec::new(), Vec::new(), Vec::new()];
        for pair in pairs.iter_mut() {
            let ratios = Ratios::new(&pair.base_rounds, &pair.new_rounds);
            pair.interval = test
                .interval(&ratios)
                .map(|(low, high)| (low.min(pair.ratio()), high.max(pair.ratio())));
            pair.tested = self.clock == Clock::Counted || test.best_p(&ratios) <= ALPHA / family;
            let found = [
                test.p_above(&ratios, up),
                test.p_below(&ratios, down),
                test.p_above(&ratios, self.margin),
            ];
            p_values
                .iter_mut()
                .zip(found)
                .for_each(|(all, p)| all.push(p));
        }
        let [slower, cheaper, slower_but_for_drift] =
            p_values.map(|p_values| holm(&p_values, ALPHA));

        // How much slower, and how much cheaper, a pair is at the least.
        let least = |pair: &Pair| {
            let coarse = (
                (pair.new - self.resolution_ns) / pair.base,
                (pair.base - self.resolution_ns) / pair.new,
            );
            pair.interval.map_or(coarse, |(low, high)| {
                (low.min(coarse.0), (1.0 / high).min(coarse.1))
            })
        };
        let calls: Vec<_> = (0..pairs.len())
            .map(|at| {
                let pair = &pairs[at];
                let beside = [at.wrapping_sub(1), at + 1]
                    .map(|at| pairs.get(at).filter(|other| other.line == pair.line));
                let backed = |holds: &dyn Fn(&Pair) -> bool| {
                    holds(pair)
                        && (beside.iter().all(Option::is_none)
                            || beside.into_iter().flatten().any(holds))
                };
                let gross = |change: &dyn Fn(&Pair) -> f64, bar: f64| {
                    backed(&|pair| change(pair) >= bar * GROSS / self.margin.min(1.5))
                        || change(pair) >= bar * GROSS_ALONE / self.margin.min(1.5)
                };
                if self.clock == Clock::Counted {
                    match least(pair) {
                        (dearer, _) if dearer > self.margin => Call::Slower,
                        (_, cheaper) if cheaper > self.margin => Call::Cheaper,
                        _ => Call::NoChange,
                    }
                } else if (pair.tested && slower[at] && pair.ratio() > up)
                    || gross(&|pair| least(pair).0, up)
                {
                    Call::Slower
                } else if (pair.tested && cheaper[at] && pair.ratio() < down)
                    || gross(&|pair| least(pair).1, 1.0 / down)
                {
                    Call::Cheaper
                } else if slower_but_for_drift[at]
                    || backed(&|pair| least(pair).0 > self.margin)
                    || (!pair.tested && pair.ratio() > self.margin)
                {
                    Call::Unsure
                } else {
                    Call::NoChange
                }
            })
            .collect();
        pairs
            .iter_mut()
            .zip(calls)
            .for_each(|(pair, call)| pair.call = call);
    }
}
