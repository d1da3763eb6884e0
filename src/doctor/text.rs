//! A checkup as text.

use super::checkup::{Checkup, DeviceReport};
use crate::model::units::rough_size;
use crate::model::{Status, group_by};
use crate::render::{Document, Table};
use itertools::Itertools;

const MOST_HOLDERS: usize = 8;
const MOST_COLUMNS: usize = 5;

pub fn document(checkup: &Checkup) -> Document {
    let mut document = Document::default();
    let calls = checkup.calls.lines();
    if !calls.is_empty() {
        document.heading("Calls under way");
        document.list(calls);
    }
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
    if !checkup.devices.is_empty() {
        document.heading("Devices, and the modes that work on each");
        document.list(checkup.devices.iter().map(describe));
        document.table(grid(&checkup.devices));
        document.list(reasons(&checkup.devices));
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

fn describe(device: &DeviceReport) -> String {
    let hardware = [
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
        device.link.clone(),
        device.numa_node.map(|node| format!("NUMA node {node}")),
    ];
    // A library's hardware is that of a device that has its own line.
    let hardware = hardware
        .into_iter()
        .flatten()
        .filter(|_| !device.is_library);
    format!(
        "{}: {}",
        device.name,
        [device.description.into()]
            .into_iter()
            .chain(hardware)
            .join(", ")
    )
}

/// Modes with the same result on every device share a row. With many devices, those that are alike share a column.
fn grid(devices: &[DeviceReport]) -> Table {
    let results = |device: &DeviceReport| device.modes.iter().map(|it| it.status).collect_vec();
    let columns = group_by(devices.iter().enumerate(), |&(at, it)| {
        (
            results(it),
            if devices.len() > MOST_COLUMNS { 0 } else { at },
        )
    });
    let word = |status: &str| {
        if status == Status::Unsupported.name() {
            "no".into()
        } else {
            status.to_owned()
        }
    };
    let rows = group_by(devices[0].modes.iter().enumerate(), |&(at, _)| {
        columns
            .keys()
            .map(|(results, _)| word(results[at]))
            .collect_vec()
    });
    let rows = rows.into_iter().map(|(words, modes)| {
        [modes.iter().map(|(_, it)| &it.mode).join(", ")]
            .into_iter()
            .chain(words)
            .collect()
    });
    let names = columns
        .values()
        .map(|alike| alike.iter().map(|(_, it)| &it.name).join(" "))
        .collect_vec();
    Table::new(
        &["mode"]
            .into_iter()
            .chain(names.iter().map(String::as_str))
            .collect_vec(),
        1,
        rows,
    )
}

/// Each note once, with the modes and devices that it is about.
fn reasons(devices: &[DeviceReport]) -> impl Iterator<Item = String> {
    let noted = devices
        .iter()
        .flat_map(|device| device.modes.iter().map(move |mode| (&device.name, mode)));
    let alike = group_by(
        noted.filter(|(_, it)| !it.note.is_empty()),
        |&(name, it)| it.note.replace(&format!("{name} "), "\0 "),
    );
    alike.into_iter().map(move |(note, alike)| {
        let names = alike.iter().map(|it| it.0).unique().collect_vec();
        let modes = alike.iter().map(|(_, it)| &it.mode).unique().join(", ");
        match names[..] {
            [only] => format!("{modes}: {}", note.replace('\0', only)),
            _ => format!("{modes}: {}", note.replace('\0', "the device")),
        }
    })
}
