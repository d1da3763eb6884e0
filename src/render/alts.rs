//! The lines that the Windows ALTS test `register_var_mem` printed.

use crate::model::{Op, Row, Run, Status, group_by};
use crate::workload::{self, Role};
use itertools::Itertools;

/// For each mode and offset, a `#` line that says what was measured, then averages in whole microseconds.
pub fn alts(run: &Run) -> String {
    let unit = if run.clock().is_time() {
        "microseconds"
    } else {
        "thousands of instructions"
    };
    let core = run
        .rows
        .iter()
        .filter(|row| workload::declared(&row.cell.workload).role == Role::Core);
    let mut text = String::new();
    for ((mode, offset), rows) in group_by(core, |&row| (&row.cell.mode, row.cell.offset)) {
        let offset = match offset {
            0 => String::new(),
            offset => format!(", offset {offset}"),
        };
        text += &format!("# mode {mode}: {}, {unit}{offset}\n", run.provenance());
        let sizes = group_by(rows, |row| row.cell.size).into_values();
        let lines = sizes.filter_map(|rows| {
            let pair = |ops: [Op; 2]| {
                ops.iter()
                    .filter_map(|op| rows.iter().find(|row| row.cell.op == *op))
                    .collect_tuple()
            };
            let (first, second) =
                pair([Op::REG, Op::DEREG]).or_else(|| pair([Op::EXPORT, Op::CLOSE]))?;
            Some(line(first, second))
        });
        text.extend(lines.unique());
    }
    text
}

/// A GPU without a NIC only exports and closes a dma-buf. That line is a comment, so that no reader takes it for a registration.
fn line(reg: &Row, dereg: &Row) -> String {
    match [reg, dereg].map(|row| {
        row.stats
            .mean
            .filter(|_| row.is_ok())
            .map(|ns| (ns / 1000.0).round())
    }) {
        [Some(up), Some(down)] if reg.cell.op == Op::EXPORT => {
            format!("# sz {:#x} \texport {up} \tclose {down}\n", reg.cell.size)
        }
        [Some(up), Some(down)] => format!("sz {:#x} \treg {up} \tdereg {down}\n", reg.cell.size),
        _ if reg.status == Status::Unsupported => format!("# unsupported: {}\n", reg.note()),
        _ => format!("# size {:#x} failed: {}\n", reg.cell.size, reg.note()),
    }
}
