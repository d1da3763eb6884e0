//! The lines that the Windows ALTS test `register_var_mem` printed.

use crate::results::{Clock, Row, Run, Status, distinct};

/// Per mode, a `#` line that says what was measured, then averages in whole microseconds.
pub fn alts(run: &Run) -> String {
    let unit = if run.clock() == Clock::Counted {
        "thousands of instructions"
    } else {
        "microseconds"
    };
    let sweep = || run.rows.iter().filter(|row| row.cell.workload == "sweep");
    let mean = |row: &Row| {
        row.stats
            .mean
            .filter(|_| row.status == Status::Ok)
            .map(|ns| (ns / 1000.0).round())
    };
    let offset = sweep()
        .find(|row| row.cell.offset > 0)
        .map(|row| format!(", offset {}", row.cell.offset))
        .unwrap_or_default();
    let mut text = String::new();
    for mode in distinct(sweep().map(|row| &row.cell.mode)) {
        text += &format!("# mode {mode}: {}, {unit}{offset}\n", run.provenance());
        let of = |op: &'static str| {
            sweep().filter(move |row| row.cell.mode == *mode && row.cell.op == op)
        };
        let lines = of("reg")
            .zip(of("dereg"))
            .map(|(reg, dereg)| match (mean(reg), mean(dereg)) {
                (Some(up), Some(down)) => {
                    format!("sz {:#x} \treg {up} \tdereg {down}\n", reg.cell.size)
                }
                _ if reg.status == Status::Unsupported => format!("# unsupported: {}\n", reg.note),
                _ => format!("# size {:#x} failed: {}\n", reg.cell.size, reg.note),
            });
        text.extend(distinct(lines));
    }
    text
}
