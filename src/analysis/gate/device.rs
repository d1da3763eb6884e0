//! Whether a later run has lost the device that an earlier one had.

use crate::device::{self, Class};
use crate::model::{DeviceChoice, Run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceLoss {
    /// The later run fell back to a lesser device, because the earlier device was missing.
    Gone,
    /// The later run has a lesser device, and does not record whether the user asked for it.
    Possible,
    /// On the same host, the default has become another device of the same kind.
    Replaced,
}

pub fn device_loss(earlier: &Run, later: &Run) -> Option<DeviceLoss> {
    if let Some(loss) = loss_under_a_library(earlier, later) {
        return Some(loss);
    }
    if class(later)? >= class(earlier)? {
        return is_another_default(earlier, later).then_some(DeviceLoss::Replaced);
    }
    match later.facts.device_choice {
        Some(DeviceChoice::Named) => None,
        Some(DeviceChoice::Default | DeviceChoice::Fallback) => Some(DeviceLoss::Gone),
        None => Some(DeviceLoss::Possible),
    }
}

/// A library keeps its name when it moves to another device.
fn loss_under_a_library(earlier: &Run, later: &Run) -> Option<DeviceLoss> {
    let [before, after] = [earlier, later].map(|run| run.facts.underlying_device.as_ref());
    if earlier.device() != later.device() || before? == after? {
        None
    } else if class(later)? < class(earlier)? {
        Some(DeviceLoss::Gone)
    } else {
        (earlier.facts.host == later.facts.host).then_some(DeviceLoss::Replaced)
    }
}

/// Whether the default device has changed. It moves to the next NIC when a NIC goes, or its port goes down.
fn is_another_default(earlier: &Run, later: &Run) -> bool {
    earlier.device() != later.device()
        && earlier.facts.host == later.facts.host
        && [earlier, later].map(|run| run.facts.device_choice) == [Some(DeviceChoice::Default); 2]
}

/// A device of no known kind is taken for a NIC, because only NICs have arbitrary names.
fn class(run: &Run) -> Option<Class> {
    let kind = device::kind_of(run);
    (!run.device().is_empty()).then(|| kind.map_or(Class::Hardware, |kind| kind.class))
}
