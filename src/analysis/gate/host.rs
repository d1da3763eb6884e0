//! What a busy host may have added to each side's times, as the control loop shows it.

use super::bands::outgrows_the_caches;
use crate::model::{Facts, Statistic};
use crate::workload::control::CALM;

/// A slow period of a shared host has raised the minima of a whole run by this factor.
pub const SLOW_PERIOD: f64 = 1.75;

#[derive(Clone, Copy)]
pub struct Host {
    /// NEW's time for the loop over BASE's. None if a side does not record it.
    pub drift: Option<f64>,
    /// The loop's median over its least time, on the busier of the sides that never became calm.
    pub restless: Option<f64>,
    /// At least 1, as is what `added_to_new` returns.
    pub added_to_base: f64,
    new_spread: f64,
}

impl Host {
    /// For counts, and for sides that met the same noise.
    pub const STEADY: Self = Self {
        drift: None,
        restless: None,
        added_to_base: 1.0,
        new_spread: 1.0,
    };

    pub fn of(base: &Facts, new: &Facts) -> Self {
        let times = new.control_ns.zip(base.control_ns);
        let Some(drift) = times
            .map(|(new, base)| new / base)
            .filter(|it| it.is_normal())
        else {
            return Self::STEADY;
        };
        let [base, new] = [base, new].map(|side| side.control_spread.unwrap_or(1.0));
        let restless = |spread: f64| (spread > CALM).then_some(spread);
        Self {
            drift: Some(drift),
            restless: restless(base.max(new)),
            // Without calm, calls slow down more than the loop, so an equally busy NEW proves nothing.
            added_to_base: restless(base).unwrap_or(1.0).max(drift.recip()),
            new_spread: new,
        }
    }

    pub fn added_to_new(&self, statistic: Statistic, size: u64) -> f64 {
        // If even the loop's best time is higher, the cause is the change under test or another CPU.
        let busier = self.drift.unwrap_or(1.0).clamp(1.0, self.new_spread);
        if outgrows_the_caches(size) {
            // Neighbours also take the shared cache, which the loop cannot compare between the sides.
            self.new_spread
        } else if statistic == Statistic::Min {
            // It is of the calmest moment, and rises about half as much as the loop's median.
            busier.sqrt()
        } else {
            busier
        }
    }
}
