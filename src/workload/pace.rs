//! How many times a case is repeated.

use crate::sys::signals;
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pace {
    /// Repetitions after the first call.
    pub least: u64,
    pub most: u64,
    /// Between `least` and `most`, repeating goes on until this is spent.
    pub budget: Duration,
}

impl Pace {
    pub fn exactly(repetitions: u64) -> Self {
        Self {
            least: repetitions,
            most: repetitions,
            budget: Duration::ZERO,
        }
    }

    /// Counts from 0, the first call. Ends early on Ctrl-C.
    pub fn iterations(self) -> impl Iterator<Item = u64> {
        let mut started = None;
        (0..=self.most).take_while(move |&index| {
            let in_budget =
                index > 0 && started.get_or_insert_with(Instant::now).elapsed() < self.budget;
            (index <= self.least || in_budget) && !signals::interrupted()
        })
    }
}

#[test]
fn bounds_hold_whatever_the_budget() {
    let count = |budget| {
        Pace {
            least: 3,
            most: 50,
            budget,
        }
        .iterations()
        .count()
    };
    assert_eq!((count(Duration::ZERO), count(Duration::MAX)), (4, 51));
}
