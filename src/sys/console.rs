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
/// They are wrapped for a terminal, and left whole for a log.
pub fn say(message: impl Display) {
    let mut text = String::new();
    for line in message.to_string().lines().map(printable) {
        let words = line.trim_start();
        let indent = &line[..line.len() - words.len()];
        text += &match known_width() {
            Some(width) => wrap(words, width, indent, &format!("{indent}  ")),
            None => format!("{line}\n"),
        };
    }
    let _ = io::stderr().write_all(text.as_bytes());
}

/// `COLUMNS`, else the terminal's.
pub fn known_width() -> Option<usize> {
    let given = std::env::var("COLUMNS")
        .ok()
        .and_then(|text| text.parse().ok());
    let measured = || {
        let size = console::Term::stdout().size_checked();
        Some(usize::from(
            size.or_else(|| console::Term::stderr().size_checked())?.1,
        ))
    };
    given.or_else(measured).filter(|&width| width >= 20)
}

pub fn width() -> usize {
    known_width().unwrap_or(80)
}

/// Whole lines, broken only at spaces, so that a path or a flag can still be copied.
pub fn wrap(text: &str, width: usize, first: &str, later: &str) -> String {
    let options = textwrap::Options::new(width)
        .initial_indent(first)
        .subsequent_indent(later)
        .break_words(false)
        .word_splitter(textwrap::WordSplitter::NoHyphenation);
    textwrap::fill(text, options) + "\n"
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
