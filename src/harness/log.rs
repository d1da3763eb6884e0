//! Sending criterion's own output, some ten lines for each benchmark, to a file.

use crate::model::{Context, Result};
use crate::sys::console;
use rustix::stdio::{dup2_stderr, dup2_stdout};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

const VARIABLE: &str = "MRBENCH_CRITERION_LOG";

/// None if criterion is to print as usual.
pub struct Log(Option<Files>);

struct Files {
    path: PathBuf,
    log: OwnedFd,
    stdout: OwnedFd,
    stderr: OwnedFd,
}

impl Log {
    /// Only a measuring run obeys the variable: a listing is wanted on the screen.
    pub fn requested(is_measuring: bool) -> Result<Self> {
        let path = std::env::var_os(VARIABLE).filter(|path| is_measuring && !path.is_empty());
        let Some(path) = path.map(PathBuf::from) else {
            return Ok(Self(None));
        };
        Ok(Self(Some(Files {
            log: File::create(&path).tried_on("write", &path)?.into(),
            stdout: io::stdout()
                .as_fd()
                .try_clone_to_owned()
                .tried("keep standard output")?,
            stderr: io::stderr()
                .as_fd()
                .try_clone_to_owned()
                .tried("keep standard error")?,
            path,
        })))
    }

    pub fn path(&self) -> Option<&Path> {
        self.0.as_ref().map(|files| &*files.path)
    }

    /// What `work` prints goes to the file.
    pub fn around(&self, work: impl FnOnce()) {
        self.direct(true);
        let result = panic::catch_unwind(AssertUnwindSafe(work));
        self.direct(false);
        if let Err(cause) = result {
            if let Some(path) = self.path().filter(|_| !cause.is::<super::Abandon>()) {
                console::say(format!(
                    "error: criterion stopped; {} says why",
                    path.display()
                ));
            }
            panic::resume_unwind(cause);
        }
    }

    /// Inside [`Self::around`], for what the user must see.
    pub fn aside<T>(&self, work: impl FnOnce() -> T) -> T {
        self.direct(false);
        let result = work();
        self.direct(true);
        result
    }

    fn direct(&self, to_file: bool) {
        let Some(Files {
            log,
            stdout,
            stderr,
            ..
        }) = &self.0
        else {
            return;
        };
        let (out, err) = if to_file {
            (log, log)
        } else {
            (stdout, stderr)
        };
        let _ = io::stdout().flush();
        let _ = dup2_stdout(out).and(dup2_stderr(err));
    }
}
