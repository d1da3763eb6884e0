//! Sending criterion's own output, some five lines for each benchmark, to a file.

use crate::model::{Context, Result};
use rustix::stdio::{dup2_stderr, dup2_stdout};
use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

pub struct Log {
    pub path: PathBuf,
    file: OwnedFd,
    /// The original stdout and stderr.
    screen: [OwnedFd; 2],
}

impl Log {
    pub fn requested() -> Result<Option<Self>> {
        let path = std::env::var_os("MRBENCH_CRITERION_LOG").filter(|path| !path.is_empty());
        let Some(path) = path.map(PathBuf::from) else {
            return Ok(None);
        };
        let keep = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().tried("keep the screen");
        Ok(Some(Self {
            file: File::create(&path).tried_on("write", &path)?.into(),
            screen: [keep(&io::stdout())?, keep(&io::stderr())?],
            path,
        }))
    }

    /// Chooses where this process prints from now on.
    pub fn direct(&self, to_file: bool) {
        let [out, err] = if to_file {
            [&self.file; 2]
        } else {
            self.screen.each_ref()
        };
        let _ = io::stdout().flush();
        let _ = dup2_stdout(out).and(dup2_stderr(err));
    }
}
