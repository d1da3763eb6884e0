//! From a file's bytes to text with plain line ends.

use crate::error::{Context, Error, Result};
use crate::units::{self, GIB, MIB};
use std::borrow::Cow;
use std::io::Read;
use std::path::Path;

pub const SUMMARY_LIMIT: u64 = 64 * MIB;
pub const SAMPLES_LIMIT: u64 = GIB;

pub fn read(path: &Path, limit: u64) -> Result<String> {
    let file = std::fs::File::open(path).tried_on("read", path)?;
    let stated = file.metadata().map_or(0, |metadata| metadata.len());
    let mut bytes = Vec::new();
    if stated <= limit {
        // A pipe states no length, so the limit applies to the reading as well.
        file.take(limit + 1)
            .read_to_end(&mut bytes)
            .tried_on("read", path)?;
    }
    if stated.max(bytes.len() as u64) > limit {
        return Err(Error::new(format!(
            "{} is over the limit of {}",
            path.display(),
            units::size(limit)
        ))
        .hint("check that it is the right file, or split it"));
    }
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(
            Error::new(format!("{} is a workbook or an archive", path.display()))
                .hint("save the sheet as CSV"),
        );
    }
    let text = without_debris(decode(bytes));
    Ok(if text.contains('\r') {
        text.replace("\r\r\n", "\n")
            .replace("\r\n", "\n")
            .replace('\r', "\n")
    } else {
        text
    })
}

fn decode(bytes: Vec<u8>) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(
            &bytes
                .chunks_exact(2)
                .map(|pair| unit([pair[0], pair[1]]))
                .collect::<Vec<_>>(),
        )
    };
    match bytes[..] {
        // Without a byte order mark, the zero half of the first ASCII letter tells the order.
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(u16::from_be_bytes),
        // What is not UTF-8 is taken as Latin-1, which keeps every digit and separator.
        _ => String::from_utf8(bytes)
            .unwrap_or_else(|error| error.as_bytes().iter().map(|&b| char::from(b)).collect()),
    }
}

/// Drops byte order marks, the NULs of fixed-width exports, and a terminal's colour codes.
fn without_debris(text: String) -> String {
    if !text.contains(['\u{feff}', '\0', '\u{1b}']) {
        return text;
    }
    let mut parts = text.split("\u{1b}[");
    let first = parts.next().unwrap_or_default();
    let rest = parts.map(|part| {
        part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';')
            .strip_prefix('m')
            .unwrap_or(part)
    });
    [first]
        .into_iter()
        .chain(rest)
        .collect::<String>()
        .replace(['\u{feff}', '\0'], "")
}

/// Full-width letters and digits as their ASCII twins.
pub fn narrow(text: &str) -> Cow<'_, str> {
    if text.is_ascii() {
        return text.into();
    }
    let twin = |c: char| {
        if ('！'..='～').contains(&c) {
            char::from((c as u32 - 0xfee0) as u8)
        } else {
            c
        }
    };
    text.chars().map(twin).collect()
}
