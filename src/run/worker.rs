//! The process that measures one round, and the parent's handle on it.
//!
//! The two take turns: the parent sends a case and sleeps until the measurement comes back, and the
//! worker sleeps while the parent stores it. So mrbench never competes with its own timed calls.

use crate::model::{Cell, Context, Error, Measurement, Result};
use crate::sys::{console, signals};
use crate::workload::control::ControlLoops;
use crate::workload::{Bench, Case, Settings, counted};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

/// The hidden subcommand that runs [`serve`].
pub const COMMAND: &str = "internal-round";
/// Tells a reply from whatever a provider library may print.
const REPLY: &str = "\u{1e}";
/// How long an interrupted worker has to hand over what it has.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub device: String,
    pub settings: Settings,
    pub case: Case,
    pub cells: Vec<Cell>,
}

#[derive(Serialize, Deserialize)]
pub struct Reply {
    pub measurement: Measurement,
    pub control: Vec<(String, u64)>,
    /// False for a checkpoint, and for the last one before a crash.
    pub finished: bool,
}

/// The worker's whole life: measure each order on stdin until there are no more.
pub fn serve(parent: u32) -> Result<()> {
    signals::die_with(parent)?;
    signals::catch()?;
    let _ = rustix::thread::set_name(c"mrbench");
    // If memory runs out despite the guard, this process should go before any other.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut bench = None;
    let mut control = None;
    for line in io::stdin().lines() {
        let order: Order =
            serde_json::from_str(&line.tried("read an order")?).tried("read an order")?;
        let mut measurement = Measurement::new(order.cells);
        let mut loops = Vec::new();
        match bench.get_or_insert_with(|| Bench::new(order.device, order.settings, checkpoint)) {
            Ok(bench) => {
                counted::settle();
                if counted::needs_control_loops()
                    && let Ok(control) = control.get_or_insert_with(ControlLoops::new)
                {
                    loops = control.measure();
                }
                order.case.measure(bench, &mut measurement);
            }
            Err(error) => measurement.error = Some(error.clone()),
        }
        send(&Reply {
            measurement,
            control: loops,
            finished: true,
        })?;
    }
    Ok(())
}

fn send(reply: &Reply) -> Result<()> {
    console::print(format!(
        "{REPLY}{}\n",
        serde_json::to_string(reply).tried("encode a reply")?
    ))
}

fn checkpoint(measurement: &Measurement) {
    // If this cannot be sent, the final reply fails in the same way, and is reported.
    let _ = send(&Reply {
        measurement: measurement.clone(),
        control: Vec::new(),
        finished: false,
    });
}

pub struct Worker {
    child: Child,
    orders: Option<ChildStdin>,
    replies: BufReader<ChildStdout>,
}

impl Worker {
    pub fn start() -> Result<Self> {
        // This path names the running program even if its file has been replaced since.
        let mut child = Command::new("/proc/self/exe")
            .arg0("mrbench")
            .args([COMMAND, &std::process::id().to_string()])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .tried("start a round's process")?;
        let replies = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Ok(Self {
            orders: child.stdin.take(),
            replies,
            child,
        })
    }

    /// A reply that is not finished means that the worker has died.
    pub fn measure(&mut self, order: &Order) -> Reply {
        let mut reply = Reply {
            measurement: Measurement::new(order.cells.clone()),
            control: Vec::new(),
            finished: false,
        };
        if self.exchange(order, &mut reply).is_err() {
            let _ = self.child.kill();
            let how = self
                .child
                .wait()
                .map_or("unknown".into(), |status| status.to_string());
            let crash = Error::new(format!("the measuring process died in this case ({how})"));
            reply.measurement.error =
                Some(crash.hint("see dmesg for an OOM kill or a driver's fault"));
        }
        reply
    }

    fn exchange(&mut self, order: &Order, latest: &mut Reply) -> io::Result<()> {
        let orders = self.orders.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
        orders.write_all((serde_json::to_string(order)? + "\n").as_bytes())?;
        while !latest.finished {
            self.await_output()?;
            let mut line = Vec::new();
            if self.replies.read_until(b'\n', &mut line)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let line = String::from_utf8_lossy(&line);
            let (stray, reply) = line.split_once(REPLY).unwrap_or((&line, ""));
            console::say(stray);
            if !reply.is_empty() {
                *latest = serde_json::from_str(reply)?;
            }
        }
        Ok(())
    }

    /// Sleeps until the worker writes, passing on a signal that only this process received.
    fn await_output(&mut self) -> io::Result<()> {
        let mut told: Option<Instant> = None;
        while self.replies.buffer().is_empty() {
            if signals::interrupted() && told.is_none() {
                kill_process(Pid::from_child(&self.child), Signal::TERM)?;
                told = Some(Instant::now());
            }
            if told.is_some_and(|told| told.elapsed() > GRACE) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let mut output = [PollFd::new(self.replies.get_ref(), PollFlags::IN)];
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
        self.orders = None;
        let _ = self.child.wait();
    }
}
