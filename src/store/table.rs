//! Structs as lines of CSV. The same struct gives the same values in JSON.

use crate::model::printable;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value};
use std::borrow::Cow;

/// A figure that is written with at most this many decimals. `None` is an empty field.
#[derive(Clone, Copy, Default)]
pub struct Rounded<const DECIMALS: usize>(pub Option<f64>);

/// One decimal, so that no time can be taken for a number with a thousands separator.
pub type Nanoseconds = Rounded<1>;

impl<const DECIMALS: usize> Serialize for Rounded<DECIMALS> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self
            .0
            .and_then(|value| format!("{value:.DECIMALS$}").parse::<f64>().ok())
        {
            Some(value) if value == value as i64 as f64 => serializer.serialize_i64(value as i64),
            other => other.serialize(serializer),
        }
    }
}

/// Whether `text` is written with a leading apostrophe. That is so for text that a spreadsheet would run as a formula.
/// It is also so for text that already looks guarded, so that the reader can always undo the step.
pub(super) fn is_guarded(text: &str) -> bool {
    let bare = text.trim_start_matches('\'');
    let formula =
        bare.trim_start().starts_with(['=', '+', '-', '@']) || bare.starts_with(['\t', '\r']);
    formula && bare.parse::<i64>().is_err()
}

/// A struct's fields by name. This goes through JSON, because the csv crate does not support `#[serde(flatten)]`.
fn fields(line: impl Serialize) -> Map<String, Value> {
    match serde_json::to_value(line) {
        Ok(Value::Object(fields)) => fields,
        _ => unreachable!("a line is a struct of plain values"),
    }
}

pub fn guarded(text: &str) -> Cow<'_, str> {
    if is_guarded(text) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

fn text(value: Value) -> String {
    match value {
        Value::String(text) => guarded(&printable(&text)).into(),
        Value::Null => String::new(),
        // Rust's own formatting never uses an exponent, as JSON's can.
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string(),
        other => other.to_string(),
    }
}

/// Like [`lines`], but much faster, and without the guard against formulas. Use it only for text that mrbench wrote.
pub fn plain_lines(lines: impl IntoIterator<Item = impl Serialize>) -> Vec<u8> {
    let mut writer = csv::WriterBuilder::new()
        .has_headers(false)
        .from_writer(Vec::new());
    for line in lines {
        writer.serialize(line).expect("memory takes any line");
    }
    writer.into_inner().expect("memory takes any line")
}

pub fn columns<T: Serialize + Default>() -> Vec<String> {
    fields(T::default())
        .into_iter()
        .map(|(name, _)| name)
        .collect()
}

pub fn lines(lines: impl IntoIterator<Item = impl Serialize>) -> Vec<u8> {
    plain_lines(
        lines
            .into_iter()
            .map(|line| fields(line).into_values().map(text).collect::<Vec<_>>()),
    )
}

/// A whole file: the header, then the lines.
pub fn csv<T: Serialize + Default>(body: impl IntoIterator<Item = T>) -> Vec<u8> {
    [plain_lines([columns::<T>()]), lines(body)].concat()
}

#[test]
fn values_are_plain_and_text_stays_text() {
    let line = serde_json::json!({
        "a": Rounded::<1>(Some(1200.0)),
        "b": Rounded::<1>(Some(12.26)),
        "c": Rounded::<9>(Some(9.313e-7)),
        "d": Rounded::<1>(None),
        "e": "=1+1",
        "f": "-1",
        "g": "a,\"b\"",
    });
    assert_eq!(
        lines([line]),
        b"1200,12.3,0.000000931,,'=1+1,-1,\"a,\"\"b\"\"\"\n"
    );
}
