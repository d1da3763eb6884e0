//! Writing to the terminal. Unlike `println!`, nothing here panics when the reader has gone.

pub use crate::model::printable;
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
    let _ = io::stderr().write_all(lines(message).as_bytes());
}

/// A message as whole lines, which are wrapped for a terminal and not for a log.
pub fn lines(message: impl Display) -> String {
    let mut text = String::new();
    for line in message.to_string().lines().map(printable) {
        let words = line.trim_start();
        let indent = &line[..line.len() - words.len()];
        text += &match known_width() {
            Some(width) => wrap(words, width, indent, &format!("{indent}  ")),
            None => format!("{line}\n"),
        };
    }
    text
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
