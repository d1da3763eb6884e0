//! Logs of the ALTS test `register_var_mem`, and of `--format alts`.

use super::grid::at;
use crate::model::Result;
use crate::model::{Cell, Clock, Note, Op, Row, Stats, Status};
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

/// Reads the log's rows. Returns `None` if the text is not such a log. Without a `# mode` line, the mode is plain and the clock unknown.
pub fn rows(path: &Path, text: &str) -> Result<Option<Vec<(u64, Row)>>> {
    if !text.lines().any(|line| measurement(line).is_some()) {
        return Ok(None);
    }
    let mut template = Row::default();
    let mut rows = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        let line = &line.split_whitespace().collect::<Vec<_>>().join(" ");
        let found = read_line(line, &mut template).map_err(|cause| at(path, number, cause))?;
        rows.extend(found.into_iter().map(|row| (number, row)));
    }
    Ok(Some(rows))
}

/// Returns the rows of one line. Each starts as a copy of `template`, which a heading line changes.
fn read_line(line: &str, template: &mut Row) -> Result<Vec<Row>, &'static str> {
    let mut rows = Vec::new();
    if let Some(heading) = line.strip_prefix("# mode ") {
        read_heading(heading, template).ok_or("this '# mode' line has been damaged")?;
    } else if let Some((size, note)) = line
        .strip_prefix("# size ")
        .and_then(|rest| rest.split_once(" failed: "))
    {
        let size = hexadecimal(size).ok_or("this '# size' line has been damaged")?;
        for op in [Op::REG, Op::DEREG] {
            let (cell, notes) = (
                Cell {
                    size,
                    op,
                    ..template.cell.clone()
                },
                vec![Note::Remark(note.into())],
            );
            rows.push(Row {
                cell,
                status: Status::Failed,
                notes,
                ..template.clone()
            });
        }
    } else if let Some(words) = measurement(line) {
        let (size, times) = read_measurement(&words)
            .ok_or("expected 'sz 0xSIZE reg MICROSECONDS dereg MICROSECONDS'")?;
        for (op, us) in [Op::REG, Op::DEREG].into_iter().zip(times) {
            let stats = Stats {
                mean: Some(us as f64 * RESOLUTION_NS),
                ..Stats::default()
            };
            rows.push(Row {
                cell: Cell {
                    size,
                    op,
                    ..template.cell.clone()
                },
                stats,
                ..template.clone()
            });
        }
    }
    Ok(rows)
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
        (mode.to_owned().into(), device.into(), kernel.into());
    Some(())
}
