//! The process that measures one round.

use super::protocol::{ANSWER_MARK, Answer, Order, Outcome, Request};
use crate::device;
use crate::model::{Context, Measurement, Result};
use crate::sys::{console, signals};
use crate::workload::{Bench, Parent, control, counted};
use std::cell::Cell;
use std::time::{Duration, Instant};

/// The hidden subcommand that runs [`serve`].
pub const SERVE_COMMAND: &str = "internal-round";

/// If an answer cannot be sent, the case's last one fails in the same way, and is reported.
const PARENT: Parent = Parent {
    checkpoint: |measurement| drop(send(&Answer::Checkpoint(measurement.condensed()))),
    end_turn: |remaining| drop(send(&Answer::TurnOver(remaining)).and_then(|()| receive())),
};

thread_local! {
    /// When the parent last heard from this process, and how long it may wait for the next word.
    static SILENCE: Cell<(Instant, Duration)> = Cell::new((Instant::now(), Duration::MAX));
}

/// Most cases are over long before this says anything.
fn report_progress() {
    let (since, allowed) = SILENCE.get();
    if since.elapsed() > allowed / 4 {
        SILENCE.set((Instant::now(), allowed));
        let _ = send(&Answer::Alive);
    }
}

/// The process's whole life: answer each request on stdin until there are no more.
pub fn serve(parent: u32) -> Result<()> {
    signals::die_with(parent)?;
    signals::catch()?;
    signals::on_every_check(report_progress);
    let _ = rustix::thread::set_name(c"mrbench");
    // If memory runs out despite the guard, this process should go before any other.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let mut bench = None;
    while let Some(request) = receive()? {
        match request {
            Request::Measure(order) => {
                let outcome = measure(&mut bench, *order);
                send(&if signals::interrupted() {
                    Answer::Interrupted(outcome)
                } else {
                    Answer::Finished(outcome)
                })?;
            }
            Request::DescribeLibraries => send(&Answer::Libraries(device::library_facts()))?,
            Request::Resume => unreachable!("only a case that has ended its turn is resumed"),
        }
    }
    Ok(())
}

/// `bench` lives from one case to the next.
fn measure(bench: &mut Option<Result<Bench>>, order: Order) -> Outcome {
    SILENCE.set((Instant::now(), order.stuck_after));
    let mut outcome = Outcome {
        measurement: Measurement::new(order.cells),
        control_ns: None,
        watch: order.watch,
    };
    match bench.get_or_insert_with(|| Bench::new(order.device, order.settings, PARENT)) {
        Ok(bench) => {
            if order.waits_for_calm {
                outcome.watch.await_calm(control::time_loop);
            }
            let started = Instant::now();
            counted::settle();
            order.case.measure(bench, &mut outcome.measurement);
            outcome.watch.measured += started.elapsed();
            outcome.control_ns = counted::needs_control_loop().then(control::time_loop);
        }
        Err(error) => outcome.measurement.error = Some(error.clone()),
    }
    outcome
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
