//! One command of a self-test, run in a process of its own so that a crash or a hang is a finding.

use crate::model::{Context, Result, Row, Run, Status};
use crate::store::read::{self, Detail};
use crate::sys::scratch::Scratch;
use crate::sys::{files, signals};
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

pub struct Trial {
    /// How the process ended, unless it exited by itself.
    pub mishap: Option<String>,
    pub ran_out_of_time: bool,
    /// Its stdout and stderr together.
    pub printed: String,
    pub runs: Vec<Run>,
}

impl Trial {
    /// Runs mrbench with these arguments in an empty folder, and reads the runs that it leaves there.
    pub fn run(words: &[String], limit: Duration) -> Result<Self> {
        let folder = Scratch::inside(&std::env::temp_dir())?;
        let log_path = folder.path.join("log");
        let log = File::create(&log_path).tried_on("write", &log_path)?;
        let mut child = Command::new("/proc/self/exe")
            .arg0("mrbench")
            .args(words)
            .current_dir(&folder.path)
            .stdin(Stdio::null())
            .stdout(log.try_clone().tried_on("write", &log_path)?)
            .stderr(log)
            .spawn()
            .tried("start mrbench")?;
        let status = wait(&mut child, limit)?;
        signals::checkpoint()?;
        Ok(Self {
            mishap: match status {
                Some(status) if matches!(status.code(), Some(0..=2)) => None,
                Some(status) => Some(format!("crashed ({status})")),
                None => Some(format!("stopped after {:.0} s", limit.as_secs_f64())),
            },
            ran_out_of_time: status.is_none(),
            printed: files::text(log_path).unwrap_or_default(),
            runs: read::load(&folder.path, Detail::Summary).unwrap_or_default(),
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.runs.iter().flat_map(|run| &run.rows)
    }

    pub fn has_failed_rows(&self) -> bool {
        self.rows().any(|row| row.status == Status::Failed)
    }
}

/// Returns `None` if the child had to be killed.
fn wait(child: &mut Child, limit: Duration) -> Result<Option<ExitStatus>> {
    let started = Instant::now();
    while started.elapsed() < limit && !signals::interrupted() {
        if let Some(status) = child.try_wait().tried("wait for mrbench")? {
            return Ok(Some(status));
        }
        signals::sleep(Duration::from_millis(10));
    }
    // There is no wait after the kill, because a process that is stuck in a driver may never end.
    let _ = child.kill();
    Ok(None)
}
