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
        let (regs, deregs): (Vec<&Row>, Vec<&Row>) =
            rows.iter().partition(|row| row.cell.op == Op::REG);
        text.extend(
            regs.into_iter()
                .zip(deregs)
                .map(|(reg, dereg)| line(reg, dereg))
                .unique(),
        );
    }
    text
}

fn line(reg: &Row, dereg: &Row) -> String {
    match [reg, dereg].map(|row| {
        row.stats
            .mean
            .filter(|_| row.is_ok())
            .map(|ns| (ns / 1000.0).round())
    }) {
        [Some(up), Some(down)] => format!("sz {:#x} \treg {up} \tdereg {down}\n", reg.cell.size),
        _ if reg.status == Status::Unsupported => format!("# unsupported: {}\n", reg.note()),
        _ => format!("# size {:#x} failed: {}\n", reg.cell.size, reg.note()),
    }
}
