//! From a file's bytes to text with plain line ends.

use crate::model::units::{self, GIB, MIB};
use crate::model::{Context, Error, Result};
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
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // Joined files repeat the byte order mark, and fixed-width exports pad with NULs.
    let text = console::strip_ansi_codes(&text.replace(['\u{feff}', '\0'], "")).into_owned();
    Ok(if text.contains('\r') {
        text.replace("\r\r\n", "\n")
            .replace("\r\n", "\n")
            .replace('\r', "\n")
    } else {
        text
    })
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
