//! From a file's bytes to text with plain line ends.

use crate::model::units::{self, MIB};
use crate::model::{Context, Error, Result};
use encoding_rs_io::DecodeReaderBytesBuilder;
use std::borrow::Cow;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

const WHOLE_FILE_LIMIT: u64 = 64 * MIB;
/// The size of a piece, and the most that its last line may add to that.
const PIECE: u64 = 4 * MIB;

pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let mut file = open(path)?.take(WHOLE_FILE_LIMIT + 1);
    file.read_to_end(&mut bytes).tried_on("read", path)?;
    if file.limit() == 0 {
        let limit = units::size(WHOLE_FILE_LIMIT);
        return Err(
            Error::new(format!("{} is over the limit of {limit}", path.display()))
                .hint("check that it is the right file, or split it"),
        );
    }
    if bytes.starts_with(b"PK\x03\x04") || bytes.starts_with(b"\xd0\xcf\x11\xe0") {
        return Err(
            Error::new(format!("{} is a workbook or an archive", path.display()))
                .hint("save the sheet as CSV"),
        );
    }
    Ok(tidy(&bytes).into())
}

/// Visits a file of any length in little memory. Only the last piece can end in the middle of a line.
pub fn each_piece(path: &Path, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
    let mut file = open(path)?;
    while !file.fill_buf().tried_on("read", path)?.is_empty() {
        let mut bytes = Vec::new();
        let whole_lines = file.by_ref().take(PIECE).read_to_end(&mut bytes);
        let rest_of_line =
            whole_lines.and_then(|_| file.by_ref().take(PIECE).read_until(b'\n', &mut bytes));
        if rest_of_line.tried_on("read", path)? as u64 == PIECE {
            let limit = units::size(PIECE);
            return Err(
                Error::new(format!("{} has a line of over {limit}", path.display()))
                    .hint("the file is damaged: restore it, or remove it to use the summary alone"),
            );
        }
        visit(&tidy(&bytes))?;
    }
    Ok(())
}

fn open(path: &Path) -> Result<impl BufRead> {
    let file = File::open(path).tried_on("read", path)?;
    Ok(BufReader::new(DecodeReaderBytesBuilder::new().build(file)))
}

fn tidy(bytes: &[u8]) -> Cow<'_, str> {
    match String::from_utf8_lossy(bytes) {
        text if text.contains('\r') => text.replace("\r\n", "\n").replace('\r', "\n").into(),
        text => text,
    }
}
