//! A cell's statistics, and order statistics on small lists.

/// In nanoseconds, over the repeated calls.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Stats {
    pub mean: Option<f64>,
    pub median: Option<f64>,
    pub min: Option<f64>,
    pub p99: Option<f64>,
    pub max: Option<f64>,
    pub stddev: Option<f64>,
    /// The mean without the fastest and the slowest twentieth of the calls.
    pub trimmed_mean: Option<f64>,
}

impl Stats {
    /// Whether a few slow calls have raised the mean by over a quarter.
    pub fn is_stalled(&self) -> bool {
        self.trimmed_mean
            .is_some_and(|trimmed| self.mean > Some(1.25 * trimmed))
    }
}

pub fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let values = sorted(values);
    let upper = values.get(values.len() / 2)?;
    Some(values[(values.len() - 1) / 2].midpoint(*upper))
}

pub fn geometric_mean(values: &[f64]) -> f64 {
    match values {
        [only] => *only,
        _ => (values.iter().map(|value| value.ln()).sum::<f64>() / values.len() as f64).exp(),
    }
}
