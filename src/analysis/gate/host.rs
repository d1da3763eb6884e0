//! What the control loop says of the host on each side.

use crate::model::Facts;

/// Two sides had an equally fast host if their control loops differ by at most this factor.
const SAME_SPEED: f64 = 1.05;
/// On a busy host, calls slow down by up to this power of the control loop's slow-down.
const POWER: i32 = 3;

/// How far the host may have slowed one side down, compared with the other side.
#[derive(Clone, Copy)]
pub struct Load {
    /// Whether the side has a control loop. Another tool's file or an old run has none, and gets no allowance for a busy
    /// host.
    pub is_recorded: bool,
    /// The control loop's median over its least time, if the side was not calm.
    pub spread: Option<f64>,
    /// The control loop's time over the other side's, if it was clearly longer.
    pub drift: Option<f64>,
}

impl Load {
    /// No allowance for the host. Counts need none, and neither do sides that took turns.
    pub const NONE: Self = Self {
        is_recorded: true,
        spread: None,
        drift: None,
    };

    pub fn of(own: &Facts, other: &Facts) -> Self {
        Self {
            is_recorded: own.control_ns.is_some(),
            spread: own.control_spread.filter(|_| !own.is_calm()),
            drift: drift(other, own).filter(|&drift| drift > SAME_SPEED),
        }
    }

    pub fn is_steady(&self) -> bool {
        self.spread.or(self.drift).is_none()
    }

    /// The factor by which a busy host may have slowed the side's calls down. It is 1 for a calm side.
    pub fn of_being_busy(&self) -> f64 {
        self.spread
            .map_or(1.0, |spread| (spread / Facts::CALM).powi(POWER))
    }

    /// The most that the host may have added to the side's figures, as a factor.
    pub fn at_most(&self) -> f64 {
        self.of_being_busy()
            .max(self.drift.unwrap_or(1.0).powi(POWER))
    }
}

/// NEW's time for the control loop over BASE's.
pub fn drift(base: &Facts, new: &Facts) -> Option<f64> {
    Some(new.control_ns? / base.control_ns?).filter(|drift| drift.is_normal())
}
