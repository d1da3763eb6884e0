//! The parent's handle on a measuring process.

use super::protocol::{ANSWER_MARK, Answer, Order, Outcome, Request};
use super::serve::SERVE_COMMAND;
use crate::model::{Context, Environment, Error, Measurement, Result};
use crate::sys::{console, cpus, signals};
use crate::workload::{Batch, Case, Remaining, counted};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::Duration;

/// How long an interrupted worker has to hand over what it has.
const GRACE: Duration = Duration::from_secs(3);
/// Waiting is counted in steps of this length, so time in which this process was stopped is not counted.
const STEP: Duration = Duration::from_secs(1);

pub struct Worker {
    child: Child,
    requests: Option<ChildStdin>,
    answers: BufReader<ChildStdout>,
    /// The results so far of the latest case, with the reason if the worker died, hung or was interrupted.
    pub outcome: Outcome,
    /// What the worker has left to do. `None` once the case is over.
    pub remaining: Option<Remaining>,
    pub has_died: bool,
    /// How long the latest case may go without progress.
    stuck_after: Duration,
    /// The worker's waits for a CPU so far. Its deadline has already been extended by this much.
    starved: Duration,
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
            stuck_after: Case::LEAST_PATIENCE,
            starved: Duration::ZERO,
        })
    }

    /// Asks the worker which libraries it has loaded. Its variables may have chosen others than this process has.
    pub fn describe_libraries(mut self) -> Result<Environment> {
        match self.ask(&Request::DescribeLibraries) {
            Ok(Answer::Libraries(facts)) => Ok(facts),
            _ => Err(Error::new("the measuring process does not start")
                .hint("check the variables that it is given")),
        }
    }

    /// Starts a case. Returns when the case is over, or when it waits for its next turn or batch.
    pub fn begin(&mut self, order: Order) {
        self.stuck_after = order.stuck_after;
        self.outcome = Outcome {
            measurement: Measurement::new(order.cells.clone()),
            control_ns: None,
        };
        self.advance(&Request::Measure(Box::new(order)));
    }

    /// Gives the worker one more turn.
    pub fn resume(&mut self) {
        self.advance(&Request::Resume);
    }

    /// Orders a batch of calls. Returns the total time of each op, or `None` if the case failed.
    pub fn batch(&mut self, batch: Batch) -> Option<Vec<u64>> {
        self.advance(&Request::Batch(batch))
    }

    /// Sends a request and handles the answer. Returns the totals if the answer is that of a batch.
    fn advance(&mut self, request: &Request) -> Option<Vec<u64>> {
        self.remaining = None;
        match self.ask(request) {
            Ok(Answer::TurnOver(remaining)) => self.remaining = Some(remaining),
            Ok(Answer::BatchOver(totals)) => {
                self.remaining = Some(Remaining::Calls);
                return Some(totals);
            }
            Ok(Answer::Finished(outcome)) => self.outcome = outcome,
            Ok(Answer::Interrupted(outcome)) => {
                (self.outcome, self.has_died) = (outcome, true);
                self.kill();
                self.outcome.measurement.error = Some(
                    Error::new("a signal stopped the measuring process during this measurement")
                        .hint("to stop a run, signal the mrbench that you started"),
                );
            }
            other => {
                self.has_died = true;
                let is_stuck = other.is_err_and(|error| error.kind() == io::ErrorKind::TimedOut);
                let status = self.kill();
                self.outcome.measurement.error = Some(match status {
                    Some(status) if !is_stuck => crash(status),
                    _ => Error::new(format!(
                        "this measurement made no progress for {:.0?}, so it was stopped",
                        self.stuck_after
                    ))
                    .hint("see dmesg for a driver that hangs; raise --stuck-after if the call is only slow"),
                });
            }
        }
        None
    }

    /// Kills the worker. Returns `None` if it does not end, because it is stuck inside the kernel.
    fn kill(&mut self) -> Option<ExitStatus> {
        let _ = self.child.kill();
        self.await_exit()
    }

    fn await_exit(&mut self) -> Option<ExitStatus> {
        let mut pause = Duration::from_micros(100);
        let mut waited = Duration::ZERO;
        while waited < self.stuck_after.max(GRACE) {
            if let Some(status) = self.child.try_wait().ok()? {
                return Some(status);
            }
            std::thread::sleep(pause);
            (waited, pause) = (waited + pause, (pause * 5 / 4).min(STEP));
        }
        None
    }

    /// Sends a request, and returns the worker's final answer to it. Checkpoints that come first are handled here.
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
                    Answer::Alive => {}
                    answer => return Ok(answer),
                }
            }
        }
    }

    /// Sleeps until the worker writes, passing on a signal that only this process received.
    fn await_output(&mut self) -> io::Result<()> {
        let (mut left, mut told) = (self.stuck_after, false);
        let mut has_really_passed = counted::deadline_on_the_host(left);
        while self.answers.buffer().is_empty() {
            if signals::interrupted() && !told {
                kill_process(Pid::from_child(&self.child), Signal::TERM)?;
                (left, told) = (GRACE, true);
            }
            let step = left.min(STEP);
            let mut output = [PollFd::new(self.answers.get_ref(), PollFlags::IN)];
            match poll(&mut output, Timespec::try_from(step).ok().as_ref()) {
                Ok(0) if step < left => left -= step,
                Ok(0) if told || has_really_passed() => {
                    let earlier =
                        std::mem::replace(&mut self.starved, cpus::time_starved(self.child.id()));
                    left = self.starved.saturating_sub(earlier);
                    // Time spent waiting for a CPU extends the deadline. That cannot go on for ever: a worker that hangs
                    // asleep waits for no CPU, and one that spins waits for only a part of each extension.
                    if left < STEP / 100 {
                        return Err(io::ErrorKind::TimedOut.into());
                    }
                }
                Ok(0) | Err(rustix::io::Errno::INTR) => {}
                ready => return ready.map(drop).map_err(Into::into),
            }
        }
        Ok(())
    }
}

fn crash(status: ExitStatus) -> Error {
    Error::new(format!(
        "the measuring process died during this measurement ({status})"
    ))
    .hint(match status.signal() {
        Some(libc::SIGBUS) => {
            "a page of the buffer could not be supplied: its file system or hugetlb pool is full"
        }
        _ => "see dmesg for an OOM kill or a driver's fault",
    })
}

impl Drop for Worker {
    /// Waits for the worker to leave, so that its teardown is not part of the next round.
    fn drop(&mut self) {
        self.requests = None;
        if !self.has_died && (self.remaining.is_some() || self.await_exit().is_none()) {
            self.kill();
        }
    }
}
