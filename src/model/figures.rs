//! The statistics by which two runs are compared.

use super::stats;
use super::tally::{Weighted, trimmed_mean};
use itertools::Itertools;
use serde::Serialize;

/// Each is named after its column in summary.csv.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Statistic {
    Median,
    #[serde(rename = "trimmed_mean")]
    TrimmedMean,
    #[serde(rename = "best_round")]
    BestRound,
    Mean,
    P99,
    First,
    /// A count with the wait that it leaves out: the median, and the mean. Times have neither.
    Wait,
    #[serde(rename = "mean_wait")]
    MeanWait,
}

impl Statistic {
    pub const ALL: [Self; 8] = [
        Self::Median,
        Self::TrimmedMean,
        Self::BestRound,
        Self::Mean,
        Self::P99,
        Self::First,
        Self::Wait,
        Self::MeanWait,
    ];

    pub fn name(self) -> &'static str {
        [
            "median",
            "trimmed_mean",
            "best_round",
            "mean",
            "p99",
            "first",
            "wait",
            "mean_wait",
        ][self as usize]
    }

    /// The statistic's name in a sentence.
    pub fn words(self) -> &'static str {
        match self {
            Self::BestRound => "the best round",
            Self::Median => "the median call",
            Self::TrimmedMean => "the trimmed mean",
            Self::Mean => "the mean",
            Self::P99 => "the 99th percentile",
            Self::First => "the first call",
            Self::Wait => "the median call with its wait",
            Self::MeanWait => "the mean with its wait",
        }
    }

    pub fn is_of_a_wait(self) -> bool {
        matches!(self, Self::Wait | Self::MeanWait)
    }
}

/// One cell's statistics in one run, or in one round. Other tools' files have only some of them.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures([Option<f64>; Statistic::ALL.len()]);

impl Figures {
    /// A time of 0 is dropped, because no ratio can be taken with it.
    pub fn new(figure: impl Fn(Statistic) -> Option<f64>) -> Self {
        Self(Statistic::ALL.map(|statistic| figure(statistic).filter(|&ns| ns > 0.0)))
    }

    /// From the calls that are stored for a round. The first call is not among them.
    pub fn of_calls(calls: &[Weighted]) -> Self {
        let times = stats::sorted(calls.iter().map(|call| call.ns as f64));
        let weight: f64 = calls.iter().map(|call| call.weight as f64).sum();
        let sum: f64 = calls
            .iter()
            .map(|call| call.ns as f64 * call.weight as f64)
            .sum();
        Self::new(|statistic| match statistic {
            Statistic::Median => stats::median(times.iter().copied()),
            Statistic::TrimmedMean => (weight > 0.0).then(|| {
                let rising: Vec<_> = calls.iter().copied().sorted().collect();
                trimmed_mean(&rising, weight as u64)
            }),
            Statistic::Mean => Some(sum / weight),
            Statistic::P99 => times
                .get((times.len() * 99).div_ceil(100).checked_sub(1)?)
                .copied(),
            Statistic::BestRound | Statistic::First | Statistic::Wait | Statistic::MeanWait => None,
        })
    }

    /// The higher of the median and the trimmed mean or, without those, the mean.
    pub fn higher_average(&self) -> Option<f64> {
        let both = [Statistic::Median, Statistic::TrimmedMean].map(|it| self.get(it));
        let higher = both.into_iter().flatten().reduce(f64::max);
        higher.or(self.get(Statistic::Mean))
    }

    pub fn get(&self, statistic: Statistic) -> Option<f64> {
        self.0[statistic as usize]
    }
}
