//! The process that measures one round.

use super::protocol::{ANSWER_MARK, Answer, Order, Outcome, Request};
use crate::device;
use crate::model::{Context, Measurement, Result};
use crate::sys::{console, signals};
use crate::workload::control::ControlLoops;
use crate::workload::{Bench, Parent, counted};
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
    let mut kept = Kept::default();
    while let Some(request) = receive()? {
        match request {
            Request::Measure(order) => send(&Answer::Finished(kept.measure(*order)))?,
            Request::DescribeLibraries => send(&Answer::Libraries(device::library_facts()))?,
            Request::Resume => unreachable!("only a case that has ended its turn is resumed"),
        }
    }
    Ok(())
}

/// What lives from one case to the next.
#[derive(Default)]
struct Kept {
    bench: Option<Result<Bench>>,
    control: Option<Result<ControlLoops>>,
}

impl Kept {
    fn measure(&mut self, order: Order) -> Outcome {
        SILENCE.set((Instant::now(), order.stuck_after));
        let mut outcome = Outcome {
            measurement: Measurement::new(order.cells),
            control: Vec::new(),
        };
        let bench = || Bench::new(order.device, order.settings, PARENT);
        match self.bench.get_or_insert_with(bench) {
            Ok(bench) => {
                counted::settle();
                let mut control = counted::needs_control_loops()
                    .then(|| self.control.get_or_insert_with(ControlLoops::new))
                    .and_then(|control| control.as_mut().ok());
                outcome
                    .control
                    .extend(control.iter_mut().flat_map(|it| it.before_case()));
                order.case.measure(bench, &mut outcome.measurement);
                outcome.control.extend(control.map(|it| it.after_case()));
            }
            Err(error) => outcome.measurement.error = Some(error.clone()),
        }
        outcome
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
