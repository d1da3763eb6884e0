//! The process that measures one round.

use super::protocol::{ANSWER_MARK, Answer, Order, Outcome, Request};
use crate::device;
use crate::model::{Context, Measurement, Result};
use crate::sys::{console, signals};
use crate::workload::{Batch, Bench, Parent, control, counted};
use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

/// The hidden subcommand that runs [`serve`].
pub const SERVE_COMMAND: &str = "internal-round";

/// Errors in sending are ignored here. The case's final answer would fail in the same way, and that error is reported.
const PARENT: Parent = Parent {
    checkpoint: |measurement| drop(send(&Answer::Checkpoint(measurement.condensed()))),
    end_turn: |remaining| drop(send(&Answer::TurnOver(remaining)).and_then(|()| receive())),
    next_batch,
};

thread_local! {
    /// When this process last wrote to the parent, and how long the parent will wait for the next message.
    static SILENCE: Cell<(Instant, Duration)> = Cell::new((Instant::now(), Duration::MAX));
    /// The control loop's time after the current case or, in batches, after each of criterion's samples.
    static LOOPS: RefCell<Vec<u64>> = RefCell::default();
}

fn time_the_control_loop() {
    let ns = counted::minds_a_busy_host().then(control::time_loop);
    LOOPS.with_borrow_mut(|loops| loops.extend(ns));
}

/// Reports a batch and gets the next. In between, it times the control loop, as between two cases.
fn next_batch(totals: Vec<u64>) -> Option<Batch> {
    time_the_control_loop();
    send(&Answer::BatchOver(totals)).ok()?;
    let Request::Batch(batch) = receive().ok()?? else {
        return None;
    };
    if batch.starts_afresh {
        LOOPS.take();
    }
    Some(batch)
}

/// Tells the parent that a long case is still alive. Most cases end before that is needed.
fn report_progress() {
    let (since, allowed) = SILENCE.get();
    if since.elapsed() > allowed / 4 {
        SILENCE.set((Instant::now(), allowed));
        let _ = send(&Answer::Alive);
    }
}

/// The main function of a measuring process. It answers each request on stdin until stdin is closed.
pub fn serve(parent: u32) -> Result<()> {
    signals::die_with(parent)?;
    signals::catch()?;
    signals::set_heartbeat(report_progress);
    let _ = rustix::thread::set_name(c"mrbench");
    // If memory runs out despite the guard, the OOM killer should choose this process.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut bench = None;
    while let Some(request) = receive()? {
        match request {
            Request::Measure(order) => {
                let outcome = measure(&mut bench, *order);
                send(&if signals::checkpoint().is_err() {
                    Answer::Interrupted(outcome)
                } else {
                    Answer::Finished(outcome)
                })?;
            }
            Request::DescribeLibraries => send(&Answer::Libraries(device::library_facts()))?,
            Request::Resume | Request::Batch(_) => unreachable!("no case is under way"),
        }
    }
    Ok(())
}

/// Measures one case. `bench` is created for the first case, and kept for the later ones.
fn measure(bench: &mut Option<Result<Bench>>, order: Order) -> Outcome {
    SILENCE.set((Instant::now(), order.stuck_after));
    let mut measurement = Measurement::new(order.cells);
    match bench.get_or_insert_with(|| Bench::new(order.device, order.settings, PARENT)) {
        Ok(bench) => {
            counted::settle();
            order.case.measure(bench, &mut measurement);
            time_the_control_loop();
        }
        Err(error) => measurement.error = Some(error.clone()),
    }
    let mut loops = LOOPS.take();
    loops.sort_unstable();
    Outcome {
        measurement,
        control_ns: loops.get(loops.len() / 2).copied(),
    }
}

fn receive() -> Result<Option<Request>> {
    let Some(line) = std::io::stdin().lines().next() else {
        return Ok(None);
    };
    serde_json::from_str(&line.tried("read a request")?).tried("read a request")
}

fn send(answer: &Answer) -> Result<()> {
    let answer = serde_json::to_string(answer).tried("encode an answer")?;
    console::print(format!("{ANSWER_MARK}{answer}\n"))
}
