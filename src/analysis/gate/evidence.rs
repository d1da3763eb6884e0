//! What the two sides show of one band or one size, ready for a rule to judge.

use super::estimate::{Estimate, Interval, Method};
use super::judged::{Doubt, Judgement};
use super::pairing::{Pair, Side};
use super::rule::{Fault, WIDE, WIDEST};
use super::verdict::{Change, Criteria};
use crate::model::{Statistic, stats};
use itertools::{Itertools, iproduct};

pub(super) struct Evidence<'a> {
    pub pairs: &'a [Pair],
    pub is_band: bool,
    pub method: Method,
    /// One for each statistic that is judged here. The first is of the figure that tables show.
    pub estimates: Vec<Estimate>,
}

impl Evidence<'_> {
    pub fn main(&self) -> &Estimate {
        &self.estimates[0]
    }

    pub fn new_has_a_best_round(&self) -> bool {
        self.pairs
            .iter()
            .any(|pair| pair.new.shown.get(Statistic::BestRound).is_some())
    }

    fn is_average(&self, statistic: Statistic) -> bool {
        !self.pairs[0].is_tail(statistic)
    }

    /// The smallest ratio that counts as a change, and the largest that can pass.
    pub fn limits(&self, statistic: Statistic, criteria: &Criteria) -> (f64, f64) {
        let (margin, limit) = (criteria.margin(), criteria.limit());
        let slack = match (self.is_average(statistic), self.is_band) {
            (true, true) => 1.0,
            // Counts have no noise, so they are judged size by size.
            (true, false)
                if self.method.is_counted()
                    && [self.main().statistic, Statistic::Wait].contains(&statistic) =>
            {
                return (margin, margin.min(limit));
            }
            (true, false) => WIDE,
            (false, _) => WIDEST,
        };
        (margin * slack, limit * slack)
    }

    /// Why BASE, and why NEW, was measured badly at any of these sizes.
    pub fn faults(&self) -> [Option<Fault>; 2] {
        [0, 1].map(|side| {
            let all = self.pairs.iter().filter_map(|pair| pair.faults[side]);
            all.max_by_key(|&fault| fault == Fault::Waited)
        })
    }

    fn mean_of(&self, ratio: impl Fn(&Pair) -> Option<f64>) -> Option<f64> {
        let ratios: Option<Vec<_>> = self.pairs.iter().map(ratio).collect();
        ratios.map(|ratios| stats::geometric_mean(&ratios))
    }

    /// One side's best round over the other's trimmed mean: NEW's over BASE's, or the reverse. Without a best round, it is the
    /// lowest average of any run over the other side's highest.
    pub fn best_against_average(&self, is_new: bool) -> f64 {
        let ratio = |pair: &Pair| {
            let (own, other): (&Side, &Side) = match is_new {
                true => (&pair.new, &pair.base),
                false => (&pair.base, &pair.new),
            };
            let (median, trimmed) = (pair.typical(), Statistic::TrimmedMean);
            let ratio = match own.shown.get(Statistic::BestRound) {
                Some(best) => best / other.shown.get(trimmed).or(other.shown.get(median))?,
                None => {
                    let averages = |side: &Side| {
                        let all = iproduct!(&side.runs, [median, trimmed]);
                        Interval::around(all.filter_map(|(run, it)| run.get(it)))
                    };
                    averages(own)?.low / averages(other)?.high
                }
            };
            Some(ratio / pair.rounding())
        };
        self.mean_of(ratio).unwrap_or(0.0)
    }

    /// The average of NEW's slowest run that did not wait for a CPU, over BASE's.
    pub fn slowest_run(&self) -> Option<f64> {
        self.mean_of(|pair| {
            let base = match pair.typical() {
                Statistic::Mean => pair.base.shown.get(Statistic::Mean),
                _ => pair.base.shown.higher_average(),
            };
            Some(pair.new.slowest_run? / base?)
        })
    }

    /// The estimates that one stall cannot have caused: those of several sizes, or of several runs.
    pub fn repeatable(&self) -> impl Iterator<Item = &Estimate> {
        let all = self.estimates.iter();
        all.filter(|it| {
            self.is_band || self.pairs[0].new.runs.len() > 1 || self.is_average(it.statistic)
        })
    }

    /// The first estimate that is too high for a pass.
    pub fn past_a_pass(&self, criteria: &Criteria) -> Option<&Estimate> {
        let mut all = self.estimates.iter();
        all.find(|it| it.worst_case > self.limits(it.statistic, criteria).1)
    }

    /// The first average that rose by more than `margin`, or else the one that tables show.
    pub fn first_above(&self, margin: f64) -> &Estimate {
        let mut averages = self
            .estimates
            .iter()
            .filter(|it| self.is_average(it.statistic));
        averages.find(|it| it.ratio > margin).unwrap_or(self.main())
    }

    /// The finding for figures that pass, and are not faster. One run cannot show that nothing has changed.
    pub fn unchanged(&self, criteria: &Criteria) -> Change {
        let knows_its_noise = self.main().is_repeated || self.method.is_counted();
        match knows_its_noise && self.main().range.is_within(criteria.margin()) {
            true => Change::None,
            false => Change::Unsettled,
        }
    }

    pub fn conclude(
        &self,
        change: Change,
        deciding: &Estimate,
        doubt: Option<Doubt>,
        criteria: &Criteria,
    ) -> Judgement {
        let limit = self.limits(self.main().statistic, criteria).1;
        let averages = self.estimates.iter().filter(|it| {
            self.is_average(it.statistic) && self.limits(it.statistic, criteria).1 == limit
        });
        let averages = averages.collect_vec();
        let highest =
            |part: fn(&Estimate) -> f64| averages.iter().map(|it| part(it)).fold(0.0, f64::max);
        let mut trimmed = self
            .estimates
            .iter()
            .filter(|it| it.statistic == Statistic::TrimmedMean);
        Judgement {
            main: *self.main(),
            deciding: *deciding,
            change,
            doubt,
            trimmed: trimmed.next().map(|it| it.ratio),
            rise: highest(|it| it.ratio),
            worst_case: highest(|it| it.worst_case),
            limit,
        }
    }
}
