//! Writing to the terminal. Unlike `println!`, nothing here panics when the reader has gone.

use crate::model::{Context, Result};
use std::fmt::Display;
use std::io::{self, Write};

/// Results, to stdout. A closed pipe (`| head`) is not an error; a full disk is.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        other => other.tried("write to standard output"),
    }
}

/// Progress and warnings, to stderr, in one write so that the ranks of a job do not interleave.
pub fn say(message: impl Display) {
    let lines: String = message
        .to_string()
        .lines()
        .map(|line| printable(line) + "\n")
        .collect();
    let _ = io::stderr().write_all(lines.as_bytes());
}

pub fn warn(message: impl Display) {
    say(format_args!("warning: {message}"));
}

/// Replaces control characters, so that text from a file cannot drive a terminal or break XML.
pub fn printable(text: &str) -> String {
    text.replace(
        |c: char| c.is_control() || matches!(c, '\u{fffe}' | '\u{ffff}'),
        " ",
    )
}
