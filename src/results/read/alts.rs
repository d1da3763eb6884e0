//! Logs of the ALTS test `register_var_mem`, and of `--format alts`.

use super::at;
use crate::error::Result;
use crate::results::{Cell, Clock, Row, Stats, Status};
use std::path::Path;

/// The log has whole microseconds.
pub const RESOLUTION_NS: f64 = 1000.0;

/// The words from `sz` on, if the line has a measurement. A debugger may put its own words first.
fn measurement(line: &str) -> Option<Vec<&str>> {
    let (before, rest) = line.split_once("sz")?;
    let words: Vec<_> = rest.split_whitespace().collect();
    let alone = !before.ends_with(char::is_alphanumeric) && rest.starts_with(char::is_whitespace);
    (alone && words.get(1) == Some(&"reg")).then_some(words)
}

fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x").or(text.strip_prefix("0X"))?, 16).ok()
}

/// None if this is not such a log. Without a `# mode` line, the mode is plain and the clock unknown.
pub fn rows(path: &Path, text: &str) -> Result<Option<Vec<(u64, Row)>>> {
    if !text.lines().any(|line| measurement(line).is_some()) {
        return Ok(None);
    }
    let cell = Cell {
        workload: "sweep".into(),
        mode: "plain".into(),
        threads: 1,
        ..Cell::default()
    };
    let mut template = Row {
        cell,
        ..Row::default()
    };
    let mut rows = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let line = &line.split_whitespace().collect::<Vec<_>>().join(" ");
        let mut add = |size, op: &str, row: Row| {
            rows.push((
                number,
                Row {
                    cell: Cell {
                        size,
                        op: op.into(),
                        ..row.cell
                    },
                    ..row
                },
            ))
        };
        if let Some(heading) = line.strip_prefix("# mode ") {
            read_heading(heading, &mut template)
                .ok_or_else(|| at(path, number, "this '# mode' line has been damaged"))?;
        } else if let Some((size, note)) = line
            .strip_prefix("# size ")
            .and_then(|rest| rest.split_once(" failed: "))
        {
            let size = hexadecimal(size)
                .ok_or_else(|| at(path, number, "this '# size' line has been damaged"))?;
            for op in ["reg", "dereg"] {
                add(
                    size,
                    op,
                    Row {
                        status: Status::Failed,
                        note: note.into(),
                        ..template.clone()
                    },
                );
            }
        } else if let Some(words) = measurement(line) {
            let (size, times) = read_measurement(&words).ok_or_else(|| {
                at(
                    path,
                    number,
                    "expected 'sz 0xSIZE reg MICROSECONDS dereg MICROSECONDS'",
                )
            })?;
            for (op, us) in ["reg", "dereg"].into_iter().zip(times) {
                let stats = Stats {
                    mean: Some(us as f64 * RESOLUTION_NS),
                    ..Stats::default()
                };
                add(
                    size,
                    op,
                    Row {
                        stats,
                        ..template.clone()
                    },
                );
            }
        }
    }
    Ok(Some(rows))
}

fn read_measurement(words: &[&str]) -> Option<(u64, [u64; 2])> {
    let [size, "reg", reg, "dereg", dereg, ..] = words else {
        return None;
    };
    let size = hexadecimal(size)
        .or(size.parse().ok())
        .filter(|&size| size > 0)?;
    Some((size, [reg.parse().ok()?, dereg.parse().ok()?]))
}

/// `MODE: DEVICE, kernel KERNEL, CLOCK clock, UNIT`, and then `, offset N` if there is one.
fn read_heading(heading: &str, template: &mut Row) -> Option<()> {
    let (mode, rest) = heading.split_once(": ")?;
    let (device, rest) = rest.split_once(", kernel ")?;
    let (kernel, rest) = rest.split_once(", ")?;
    template.clock = Clock::named(rest.split_once(" clock")?.0)?;
    template.cell.offset = rest
        .split_once(", offset ")
        .map_or(Some(0), |(_, offset)| offset.parse().ok())?;
    (template.cell.mode, template.device, template.kernel) =
        (mode.into(), device.into(), kernel.into());
    Some(())
}
