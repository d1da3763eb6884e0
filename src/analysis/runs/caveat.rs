//! The sentence that keeps a figure from being taken for a NIC's.

use crate::device::{self, Kind};
use crate::model::{Clock, Run};

/// Why the run's figures are not a NIC's, if they are not.
pub fn caveat(run: &Run) -> Option<String> {
    caveat_of(device::kind_of(run), run.clock())
}

pub fn caveat_of(kind: Option<&Kind>, clock: Clock) -> Option<String> {
    let reasons: Vec<_> = kind
        .and_then(|kind| kind.caveat)
        .into_iter()
        .chain(clock.caveat())
        .collect();
    (!reasons.is_empty()).then(|| format!("Not a NIC's figures: {}.", reasons.join(", ")))
}
