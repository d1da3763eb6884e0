//! A checkup for people.

use super::checkup::Checkup;
use crate::model::group_by;
use crate::model::units::rough_size;
use crate::render::Document;
use itertools::Itertools;

const MOST_HOLDERS: usize = 8;

pub fn document(checkup: &Checkup) -> Document {
    let mut document = Document::default();
    if !checkup.obstacles.is_empty() {
        document.heading("Obstacles");
        document.list(
            checkup
                .obstacles
                .iter()
                .map(|obstacle| format!("{}: {}", obstacle.problem, obstacle.fix)),
        );
    }
    let process = checkup
        .pid
        .map(|pid| format!("; the limits of process {pid}"));
    document.heading(format!(
        "Kernel {}, {} clock{}",
        checkup.kernel,
        checkup.clock,
        process.unwrap_or_default()
    ));
    document.list(checkup.limits.facts());
    if !checkup.holders.is_empty() {
        document.heading("Who holds pinned memory");
        let rest = checkup
            .holders
            .len()
            .checked_sub(MOST_HOLDERS)
            .filter(|&rest| rest > 0);
        let rest = rest.map(|rest| format!("and {rest} more, which --format json lists"));
        document.list(
            checkup
                .holders
                .iter()
                .take(MOST_HOLDERS)
                .map(ToString::to_string)
                .chain(rest),
        );
    }
    for device in &checkup.devices {
        let facts = [
            Some(device.description.to_owned()),
            device
                .driver
                .as_ref()
                .map(|driver| format!("driver {driver}")),
            device
                .firmware
                .as_ref()
                .map(|firmware| format!("firmware {firmware}")),
            device
                .max_mr_size
                .map(|size| format!("max_mr_size {}", rough_size(size))),
            device.max_mr.map(|count| format!("max_mr {count}")),
        ];
        document.heading(format!(
            "{}: {}",
            device.name,
            facts.into_iter().flatten().collect::<Vec<_>>().join(", ")
        ));
        let node = device.numa_node.map(|node| format!("NUMA node {node}"));
        document.list(device.link.clone().into_iter().chain(node));
        let alike = group_by(&device.modes, |&mode| (mode.status, &mode.note)).into_iter();
        document.list(alike.map(|((status, note), modes)| {
            let names = modes.iter().map(|mode| &mode.mode).join(", ");
            [&names, status, note]
                .into_iter()
                .filter(|part| !part.is_empty())
                .join(": ")
        }));
    }
    for gpu in &checkup.gpus {
        let model = gpu.model.as_deref().unwrap_or("unknown model");
        document.heading(format!(
            "GPU {}, {model}: what its memory needs to reach a NIC",
            gpu.number
        ));
        document.list(gpu.facts());
    }
    document
}
