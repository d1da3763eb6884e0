//! The one error type: what was tried, then why it failed and what to do, a line each.

use super::cause::Cause;
use nix::errno::Errno;
use serde::{Deserialize, Serialize};
use std::{fmt, io, path::Path};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Failed,
    /// The device or host lacks a feature. This is a finding, not a fault.
    Unsupported,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error {
    pub kind: ErrorKind,
    pub cause: Option<Cause>,
    pub lines: Vec<String>,
}

impl Error {
    pub fn new(what: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Failed,
            cause: None,
            lines: vec![what.into()],
        }
    }

    pub fn unsupported(what: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Unsupported,
            cause: None,
            lines: vec![what.into()],
        }
    }

    pub fn os(tried: impl fmt::Display, cause: &io::Error) -> Self {
        Self::new(format!("cannot {tried}: {}", errno_text(cause)))
    }

    pub fn because(mut self, cause: Cause) -> Self {
        self.cause = Some(cause);
        self
    }

    /// Adds a line that gives a cause or a fix.
    pub fn hint(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Adds to the first line when or where it happened.
    pub fn after(mut self, circumstance: impl fmt::Display) -> Self {
        self.lines[0] += &format!(", {circumstance}");
        self
    }

    pub fn one_line(&self) -> String {
        super::printable(&self.lines.join("; "))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.lines.join("\n  "))
    }
}

impl std::error::Error for Error {}

/// Turns an OS error into "cannot DO THIS: ERRNO (meaning)".
pub trait Context<T> {
    fn tried(self, what: &str) -> Result<T>;
    fn tried_on(self, what: &str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn tried(self, what: &str) -> Result<T> {
        self.map_err(|cause| Error::os(what, &cause.into()))
    }

    fn tried_on(self, what: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::os(format_args!("{what} {}", path.display()), &cause.into()))
    }
}

/// As in `ENOMEM (Cannot allocate memory)`.
pub fn errno_text(error: &io::Error) -> String {
    let text = error.to_string();
    match (
        error.raw_os_error().map(Errno::from_raw),
        text.split_once(" (os error"),
    ) {
        (Some(Errno::UnknownErrno) | None, _) | (_, None) => text,
        (Some(errno), Some((meaning, _))) => format!("{errno:?} ({meaning})"),
    }
}

#[test]
fn an_errno_has_its_name() {
    let text = |errno| errno_text(&io::Error::from_raw_os_error(errno));
    assert_eq!(
        text(libc::EOPNOTSUPP),
        "EOPNOTSUPP (Operation not supported)"
    );
    assert!(text(524).contains("524"));
}
