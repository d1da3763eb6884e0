//! What the parent and a measuring process say to each other, a line of JSON at a time.
//!
//! Only one of them is ever awake: the parent sends a request and sleeps until the answer comes,
//! and the worker sleeps while the parent stores it. So mrbench never competes with its own calls.

use crate::model::{Cell, Environment, Measurement};
use crate::workload::{Batch, Case, Remaining, Settings};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Starts each answer, so that the parent can tell answers from anything that a provider library prints.
pub const ANSWER_MARK: &str = "\u{1e}";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Measure(Box<Order>),
    /// Go on with the case for one more turn. A case that is measured in batches ends.
    Resume,
    Batch(Batch),
    DescribeLibraries,
}

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub device: String,
    pub settings: Settings,
    pub case: Case,
    pub cells: Vec<Cell>,
    /// The parent gives the case up if the worker says nothing for this long.
    pub stuck_after: Duration,
}

#[derive(Serialize, Deserialize)]
pub enum Answer {
    /// The results so far of a long case. The worker continues without a request.
    Checkpoint(Measurement),
    /// A long case is still making progress. The worker continues without a request.
    Alive,
    TurnOver(Remaining),
    /// The total time of each op in the batch. It is empty after the first call.
    BatchOver(Vec<u64>),
    Finished(Outcome),
    /// Like `Finished`, but the case was cut short by a signal.
    Interrupted(Outcome),
    Libraries(Environment),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub measurement: Measurement,
    /// The time of the control loop right after the case or, in batches, its median over criterion's samples.
    pub control_ns: Option<u64>,
}
