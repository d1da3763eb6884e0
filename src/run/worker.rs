//! The parent's handle on a measuring process.

use super::protocol::{ANSWER_MARK, Answer, Order, Outcome, Request};
use super::serve::SERVE_COMMAND;
use crate::model::{Context, Environment, Error, Measurement, Result};
use crate::sys::{console, signals};
use crate::workload::Remaining;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

/// How long an interrupted worker has to hand over what it has.
const GRACE: Duration = Duration::from_secs(3);

pub struct Worker {
    child: Child,
    requests: Option<ChildStdin>,
    answers: BufReader<ChildStdout>,
    /// What it has measured of its latest case, with the reason if it died.
    pub outcome: Outcome,
    /// None once the case is over.
    pub remaining: Option<Remaining>,
    pub has_died: bool,
}

impl Worker {
    pub fn start(variables: &[(String, String)]) -> Result<Self> {
        // This path names the running program even if its file has been replaced since.
        let mut child = Command::new("/proc/self/exe")
            .arg0("mrbench")
            .args([SERVE_COMMAND, &std::process::id().to_string()])
            .envs(variables.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .tried("start a round's process")?;
        Ok(Self {
            requests: child.stdin.take(),
            answers: BufReader::new(child.stdout.take().expect("stdout is piped")),
            child,
            outcome: Outcome::default(),
            remaining: None,
            has_died: false,
        })
    }

    /// The libraries as that process has them, which its variables may have changed.
    pub fn describe_libraries(mut self) -> Result<Environment> {
        match self.ask(&Request::DescribeLibraries) {
            Ok(Answer::Libraries(facts)) => Ok(facts),
            _ => Err(Error::new("the measuring process does not start")
                .hint("check the variables that it is given")),
        }
    }

    /// Returns when the case is over or, where it is measured in turns, ready for its first call.
    pub fn begin(&mut self, order: Order) {
        self.outcome = Outcome {
            measurement: Measurement::new(order.cells.clone()),
            control: Vec::new(),
        };
        self.advance(&Request::Measure(Box::new(order)));
    }

    /// Gives it one more turn.
    pub fn resume(&mut self) {
        self.advance(&Request::Resume);
    }

    fn advance(&mut self, request: &Request) {
        self.remaining = None;
        match self.ask(request) {
            Ok(Answer::TurnOver(remaining)) => self.remaining = Some(remaining),
            Ok(Answer::Finished(outcome)) => self.outcome = outcome,
            _ => {
                self.has_died = true;
                let _ = self.child.kill();
                let status = self.child.wait();
                let how = status.map_or("unknown".into(), |status| status.to_string());
                let crash = Error::new(format!(
                    "the measuring process died during this measurement ({how})"
                ));
                self.outcome.measurement.error =
                    Some(crash.hint("see dmesg for an OOM kill or a driver's fault"));
            }
        }
    }

    /// Returns the first answer after which the worker waits.
    fn ask(&mut self, request: &Request) -> io::Result<Answer> {
        let requests = self.requests.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        requests.write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
        loop {
            self.await_output()?;
            let mut line = Vec::new();
            if self.answers.read_until(b'\n', &mut line)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let line = String::from_utf8_lossy(&line);
            let (stray, answer) = line.split_once(ANSWER_MARK).unwrap_or((&line, ""));
            console::say(stray);
            if !answer.is_empty() {
                match serde_json::from_str(answer)? {
                    Answer::Checkpoint(measurement) => self.outcome.measurement = measurement,
                    answer => return Ok(answer),
                }
            }
        }
    }

    /// Sleeps until the worker writes, passing on a signal that only this process received.
    fn await_output(&mut self) -> io::Result<()> {
        let mut told: Option<Instant> = None;
        while self.answers.buffer().is_empty() {
            if signals::interrupted() && told.is_none() {
                kill_process(Pid::from_child(&self.child), Signal::TERM)?;
                told = Some(Instant::now());
            }
            if told.is_some_and(|told| told.elapsed() > GRACE) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let mut output = [PollFd::new(self.answers.get_ref(), PollFlags::IN)];
            match poll(
                &mut output,
                Some(&Timespec {
                    tv_sec: 1,
                    tv_nsec: 0,
                }),
            ) {
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                ready => return ready.map(drop).map_err(Into::into),
            }
        }
        Ok(())
    }
}

impl Drop for Worker {
    /// Waits for the worker to leave, so that its teardown is not part of the next round.
    fn drop(&mut self) {
        if self.remaining.is_some() {
            let _ = self.child.kill();
        }
        self.requests = None;
        let _ = self.child.wait();
    }
}
