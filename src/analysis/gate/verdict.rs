//! The verdicts and findings of a comparison, and its thresholds. docs/compare.md has the rules.

use super::pairing::Matching;
use crate::model::Clock;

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

/// The finding for a cell or a band, from the least to the most noteworthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    /// It is not judged.
    Control,
    /// Shown to be within the threshold.
    None,
    /// The runs show neither a change nor that there is none.
    Unsettled,
    Faster,
    Larger,
    /// Like `Unsettled`, but the ratio is too high for a pass.
    Unsure,
    Slower,
    Smaller,
}

impl Change {
    /// The name in CSV and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Control => "control",
            Self::None => "no change",
            Self::Unsettled => "unsettled",
            Self::Faster => "cheaper",
            Self::Larger => "larger",
            Self::Unsure => "unsure",
            Self::Slower => "slower",
            Self::Smaller => "smaller",
        }
    }

    /// The words in tables.
    pub fn words(self, clock: Clock) -> &'static str {
        match self {
            Self::Slower if !clock.is_time() => "more",
            Self::Faster if !clock.is_time() => "fewer",
            Self::Unsure if !clock.is_time() => "may be more",
            Self::Faster => "faster",
            Self::Unsettled if !clock.is_time() => "unclear",
            Self::Unsettled => "within noise",
            Self::Unsure => "looks slower",
            other => other.name(),
        }
    }

    pub fn verdict(self) -> Verdict {
        match self {
            Self::Slower | Self::Smaller => Verdict::Regression,
            Self::Unsure => Verdict::TooNoisy,
            _ => Verdict::NoRegression,
        }
    }
}

impl serde::Serialize for Change {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.name())
    }
}

#[derive(Clone)]
pub struct Criteria {
    /// The smallest change that counts, in percent.
    pub threshold: f64,
    /// The slow-down that a pass must rule out, in percent.
    pub rule_out: f64,
    /// Whether it is a regression for NEW to lack something.
    pub strict: bool,
    pub matching: Matching,
}

impl Criteria {
    pub const DEFAULT_THRESHOLD: f64 = 5.0;

    pub fn new(threshold: f64, rule_out: Option<f64>) -> Self {
        Self {
            threshold,
            rule_out: rule_out.unwrap_or(threshold + (2.0 * threshold).clamp(1.0, 10.0)),
            strict: false,
            matching: Matching::default(),
        }
    }

    /// The threshold as a factor.
    pub fn margin(&self) -> f64 {
        1.0 + self.threshold / 100.0
    }

    /// What a pass must rule out in each band, as a factor.
    pub fn limit(&self) -> f64 {
        1.0 + self.rule_out / 100.0
    }
}
