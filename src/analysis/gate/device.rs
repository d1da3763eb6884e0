//! Whether a later run has lost the device that an earlier one had.

use crate::device::{self, Class};
use crate::model::{DeviceChoice, Run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceLoss {
    /// The later run took a lesser device, because the other was not there.
    Gone,
    /// It has a lesser device, and does not say whether that was asked for.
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

/// The default moves on to the next NIC when one goes, or when its port does.
fn is_another_default(earlier: &Run, later: &Run) -> bool {
    earlier.device() != later.device()
        && earlier.facts.host == later.facts.host
        && [earlier, later].map(|run| run.facts.device_choice) == [Some(DeviceChoice::Default); 2]
}

/// A device of no known kind is a NIC, since only theirs can have any name.
fn class(run: &Run) -> Option<Class> {
    let kind = device::kind_of(run);
    (!run.device().is_empty()).then(|| kind.map_or(Class::Hardware, |kind| kind.class))
}
