//! How many times a case is repeated.

use crate::sys::pages::page_size;
use crate::sys::signals;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Repetitions {
    /// Repetitions after the first call.
    pub least: u64,
    pub most: u64,
    /// Between `least` and `most`, repeating goes on until this is spent.
    pub budget: Duration,
}

/// A turn is long enough that most of its calls find the caches warm, and short enough that the
/// host changes little between one process's turn and the next's.
const TURN: Repetitions = Repetitions {
    least: 1,
    most: 16,
    budget: Duration::from_millis(1),
};

/// What a process that ends its turn has left to do.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Remaining {
    Calls,
    /// Only the teardown is left. The process delays it until the others have made their calls, which it would disturb.
    Teardown,
}

/// Calls that criterion has asked for in one go.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Batch {
    pub calls: u64,
    /// Whether to forget the earlier batches, because criterion does.
    pub starts_afresh: bool,
    /// Whether criterion uses the batch only to plan its samples, from the batch's wall time.
    pub is_warm_up: bool,
}

impl Repetitions {
    pub fn exactly(repetitions: u64) -> Self {
        Self {
            least: repetitions,
            most: repetitions,
            budget: Duration::ZERO,
        }
    }

    /// Shares the time budget among the sizes up to one page, because they all measure the same thing.
    pub fn for_span(self, bytes: u64) -> Self {
        if bytes >= page_size() {
            return self;
        }
        Self {
            most: (self.most / 4).max(self.least),
            budget: self.budget / 4,
            ..self
        }
    }

    /// Counts from 0, the first call. Ends early on Ctrl-C.
    pub fn iterations(self) -> impl Iterator<Item = u64> {
        let mut started = None;
        (0..).take_while(move |&index| {
            let spent = match index {
                0 => Duration::ZERO,
                _ => started.get_or_insert_with(Instant::now).elapsed(),
            };
            self.allows(index, spent) && signals::checkpoint().is_ok()
        })
    }

    /// Like [`Self::iterations`], but split into turns, with a call of `end_turn` before and after each. The time in
    /// `end_turn` does not count against the budget.
    pub fn in_turns(self, end_turn: impl Fn(Remaining)) -> impl Iterator<Item = u64> {
        let (mut spent, mut began, mut calls) = (Duration::ZERO, Instant::now(), 0);
        (0..).take_while(move |&index| {
            // The first call has a turn of its own, which does not count against the budget.
            let in_turn = if index > 1 {
                began.elapsed()
            } else {
                Duration::ZERO
            };
            if !self.allows(index, spent + in_turn) || signals::checkpoint().is_err() {
                end_turn(Remaining::Teardown);
                return false;
            }
            calls += 1;
            if index <= 1 || !TURN.allows(calls, in_turn) {
                end_turn(Remaining::Calls);
                (spent, began, calls) = (spent + in_turn, Instant::now(), 1);
            }
            true
        })
    }

    fn allows(&self, repetition: u64, spent: Duration) -> bool {
        repetition <= self.least || (repetition <= self.most && spent < self.budget)
    }
}

#[test]
fn turns_are_short_and_teardown_waits() {
    let log = std::cell::RefCell::new(String::new());
    let end_turn = |left| *log.borrow_mut() += if left == Remaining::Calls { "|" } else { "." };
    Repetitions::exactly(100)
        .in_turns(end_turn)
        .for_each(|_| *log.borrow_mut() += "c");
    let log = log.take();
    assert!(log.starts_with("|c|c") && log.ends_with("c."), "{log}");
    assert_eq!(log.matches('c').count(), 101);
    assert!(log.split(['|', '.']).all(|turn| turn.len() <= 16), "{log}");
}

#[test]
fn bounds_hold_whatever_the_budget() {
    let count = |budget| {
        Repetitions {
            least: 3,
            most: 50,
            budget,
        }
        .iterations()
        .count()
    };
    assert_eq!((count(Duration::ZERO), count(Duration::MAX)), (4, 51));
}
