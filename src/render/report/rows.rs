//! The rows of several runs as one CSV file.

use crate::analysis::PooledRuns;
use crate::store::{SummaryLine, table};
use serde::Serialize;

#[derive(Default, Serialize)]
struct Line<'a> {
    run: String,
    #[serde(flatten)]
    row: SummaryLine<'a>,
    name: &'a str,
    host: Option<&'a str>,
    board: Option<&'a str>,
    firmware: Option<&'a str>,
    device_kind: Option<&'a str>,
}

pub fn csv(sides: &[PooledRuns]) -> Vec<u8> {
    table::csv(sides.iter().flat_map(|side| {
        let recorded = |key| side.run.environment.get(key);
        side.run.rows.iter().map(move |row| Line {
            run: side.first_path.display().to_string(),
            row: SummaryLine::of(row),
            name: &side.name,
            host: recorded("host"),
            board: recorded("board"),
            firmware: recorded("firmware"),
            device_kind: recorded("device_kind"),
        })
    }))
}
