//! The sentence that keeps a figure from being taken for a NIC's.

use crate::device;
use crate::model::Run;

/// Why the run's figures are not a NIC's, if they are not.
pub fn caveat(run: &Run) -> Option<String> {
    let kind = device::kind_of(run);
    let reasons: Vec<_> = kind
        .and_then(|kind| kind.caveat)
        .into_iter()
        .chain(run.clock().caveat())
        .collect();
    (!reasons.is_empty()).then(|| format!("Not a NIC's figures: {}.", reasons.join(", ")))
}
