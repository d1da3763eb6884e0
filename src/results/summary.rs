//! The columns of summary.csv, and how a value is written in CSV and JSON.

use super::{Cell, Row};
use serde_json::Value;

const COLUMNS: [&str; 16] = [
    "device",
    "kernel",
    "clock",
    "status",
    "note",
    "rounds",
    "samples",
    "mean_ns",
    "median_ns",
    "min_ns",
    "p99_ns",
    "max_ns",
    "stddev_ns",
    "first_ns",
    "gib_per_s",
    "huge_percent",
];

#[derive(Clone, Copy)]
pub enum Field<'a> {
    Text(&'a str),
    Integer(u64),
    /// Rounded to this many decimals.
    Real(f64, usize),
    Absent,
}

impl Field<'_> {
    pub fn real(value: Option<f64>, decimals: usize) -> Self {
        value.map_or(Self::Absent, |value| Self::Real(value, decimals))
    }

    /// One decimal, so that no time can be taken for a number with a thousands separator.
    pub fn ns(value: Option<f64>) -> Self {
        Self::real(value, 1)
    }

    pub fn csv(self) -> String {
        match self {
            Self::Text(text) if is_guarded(text) => format!("'{text}"),
            Self::Text(text) => text.into(),
            Self::Integer(value) => value.to_string(),
            Self::Real(value, 0) => format!("{value:.0}"),
            Self::Real(value, decimals) => format!("{value:.decimals$}")
                .trim_end_matches('0')
                .trim_end_matches('.')
                .into(),
            Self::Absent => String::new(),
        }
    }

    pub fn json(self) -> Value {
        match self {
            Self::Text(text) => text.into(),
            _ => self.csv().parse().unwrap_or(Value::Null),
        }
    }
}

/// Text that a spreadsheet would run as a formula is written after an apostrophe. So is text that
/// already looks guarded, which makes the step reversible.
pub fn is_guarded(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    let formula =
        bare.trim_start().starts_with(['=', '+', '-', '@']) || bare.starts_with(['\t', '\r']);
    formula && bare.parse::<i64>().is_err()
}

pub fn columns() -> impl Iterator<Item = &'static str> {
    Cell::COLUMNS.into_iter().chain(COLUMNS)
}

pub fn fields(row: &Row) -> impl Iterator<Item = Field<'_>> {
    let count = |value: Option<u64>| value.map_or(Field::Absent, Field::Integer);
    let rest: [Field; COLUMNS.len()] = [
        Field::Text(&row.device),
        Field::Text(&row.kernel),
        Field::Text(row.clock.name()),
        Field::Text(row.status.name()),
        Field::Text(&row.note),
        count(row.rounds),
        count(row.samples),
        Field::ns(row.stats.mean),
        Field::ns(row.stats.median),
        Field::ns(row.stats.min),
        Field::ns(row.stats.p99),
        Field::ns(row.stats.max),
        Field::ns(row.stats.stddev),
        Field::ns(row.first),
        Field::real(row.gib_per_s(), 9),
        Field::real(row.huge_percent, 1),
    ];
    row.cell.fields().into_iter().chain(rest)
}

/// CSV text for these records.
pub fn csv<'a, R: IntoIterator<Item = Field<'a>>>(records: impl IntoIterator<Item = R>) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new()
        .flexible(true)
        .from_writer(Vec::new());
    for record in records {
        writer
            .write_record(record.into_iter().map(Field::csv))
            .expect("memory takes any record");
    }
    writer.into_inner().expect("memory takes any record")
}

pub fn header<'a>(columns: impl IntoIterator<Item = &'a str>) -> Vec<u8> {
    csv([columns.into_iter().map(Field::Text)])
}

/// The whole of a summary.csv.
pub fn table<'a>(rows: impl IntoIterator<Item = &'a Row>) -> Vec<u8> {
    [header(columns()), csv(rows.into_iter().map(fields))].concat()
}

/// A JSON object with these keys and values.
pub fn object<'a, 'b>(
    columns: impl IntoIterator<Item = &'a str>,
    fields: impl IntoIterator<Item = Field<'b>>,
) -> Value {
    columns
        .into_iter()
        .zip(fields)
        .map(|(key, field)| (key, field.json()))
        .collect()
}

#[test]
fn values_are_plain_and_text_stays_text() {
    let written = [
        Field::ns(Some(1200.0)),
        Field::ns(Some(12.26)),
        Field::ns(Some(0.0)),
        Field::ns(None),
        Field::Text("=1+1"),
        Field::Text("-1"),
        Field::Text("a,\"b\""),
    ];
    assert_eq!(csv([written]), b"1200,12.3,0,,'=1+1,-1,\"a,\"\"b\"\"\"\n");
}
