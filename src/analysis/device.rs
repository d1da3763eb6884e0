//! Whether a later run has lost the device that an earlier one had.

use crate::device::{self, Realism};
use crate::model::{DeviceChoice, Run};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DeviceLoss {
    /// The later run took a lesser device, because the other was not there.
    Gone,
    /// It has a lesser device, and does not say whether that was asked for.
    Possible,
}

pub fn device_loss(earlier: &Run, later: &Run) -> Option<DeviceLoss> {
    if realism(later)? >= realism(earlier)? {
        return None;
    }
    match choice(later) {
        Some(DeviceChoice::Named) => None,
        Some(DeviceChoice::Default | DeviceChoice::Fallback) => Some(DeviceLoss::Gone),
        None => Some(DeviceLoss::Possible),
    }
}

/// A device of no known kind is a NIC, since only theirs can have any name.
fn realism(run: &Run) -> Option<Realism> {
    let kind = device::kind_of(run.environment.get("device_kind"), run.device());
    (!run.device().is_empty()).then(|| kind.map_or(Realism::Hardware, |kind| kind.realism))
}

/// A run that does not record its choice still has its command line.
fn choice(run: &Run) -> Option<DeviceChoice> {
    let record = &run.environment;
    if let Some(recorded) = record.get(DeviceChoice::KEY).and_then(DeviceChoice::named) {
        return Some(recorded);
    }
    record.get("front").filter(|&front| front == "cli")?;
    let flags = ["-d", "-qd", "--device", "--ib-dev"];
    let mut words = record
        .get("command_line")?
        .split(' ')
        .map(|word| word.trim_start_matches('\''));
    let is_named = words.any(|word| flags.iter().any(|flag| word.starts_with(flag)));
    Some(if is_named {
        DeviceChoice::Named
    } else {
        DeviceChoice::Default
    })
}
