//! How much of a call's time each sample stands for.
//!
//! Pinning runs with interrupts off, so the samples that fall due in that time arrive late, as one. Counting samples would
//! lose that time. So each sample is weighted by the time on the CPU since the previous one.

use std::collections::HashMap;
use std::ops::Range;

pub enum Event {
    /// The kernel's addresses, innermost first; none for user space.
    Sample {
        time: u64,
        stack: Vec<u64>,
    },
    /// `stack` is where it went to sleep. It is empty if that is not known, or if the thread was preempted.
    LeftCpu {
        time: u64,
        stack: Vec<u64>,
    },
    BackOnCpu {
        time: u64,
    },
    /// The kernel dropped some events.
    Gap,
}

/// The weights of one op, summed over its calls.
#[derive(Default)]
pub struct Weights {
    pub calls: u64,
    pub samples: u64,
    pub stacks: HashMap<Vec<u64>, u64>,
    pub off_cpu: HashMap<Vec<u64>, u64>,
}

/// Follows all of a thread's events, between calls too.
pub struct Weigher {
    pub period: u64,
    /// The time of the last sample, plus the time spent off the CPU since then.
    previous: Option<u64>,
    left_at: Option<(u64, Vec<u64>)>,
}

impl Weigher {
    pub fn new(period: u64) -> Self {
        Self {
            period,
            previous: None,
            left_at: None,
        }
    }

    /// Adds the event to `weights` as far as it lies in `call`.
    pub fn weigh(&mut self, event: Event, call: &Range<u64>, weights: &mut Weights) {
        match event {
            // Sampling resumes just before the kernel reports the return. Such a sample would get the whole wait.
            Event::Sample { .. } if self.left_at.is_some() => {}
            Event::Sample { time, stack } => {
                let previous = self.previous.replace(time);
                if call.contains(&time) {
                    weights.samples += 1;
                    *weights.stacks.entry(stack).or_default() +=
                        previous.map_or(self.period, |previous| time.saturating_sub(previous));
                }
            }
            Event::LeftCpu { time, stack } => self.left_at = Some((time, stack)),
            Event::BackOnCpu { time } => {
                let (left_at, stack) = self.left_at.take().unwrap_or((time, Vec::new()));
                self.previous = self
                    .previous
                    .map(|previous| previous + time.saturating_sub(left_at));
                if let ns @ 1.. = time.min(call.end).saturating_sub(left_at.max(call.start)) {
                    *weights.off_cpu.entry(stack).or_default() += ns;
                }
            }
            Event::Gap => *self = Self::new(self.period),
        }
    }
}

#[test]
fn late_samples_and_sleeps_leave_no_time_out() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (mut weigher, mut weights) = (Weigher::new(100), Weights::default());
        let (mut time, mut asleep) = (1000, 0);
        let mut weigh = |event| weigher.weigh(event, &(1001..u64::MAX), &mut weights);
        weigh(Event::Sample {
            time,
            stack: Vec::new(),
        });
        for _ in 0..random.u32(1..50) {
            if random.bool() {
                let sleep = random.u64(1..5000);
                weigh(Event::LeftCpu {
                    time: time + 50,
                    stack: vec![1],
                });
                if random.bool() {
                    weigh(Event::Sample {
                        time: time + 49 + sleep,
                        stack: Vec::new(),
                    });
                }
                weigh(Event::BackOnCpu {
                    time: time + 50 + sleep,
                });
                (time, asleep) = (time + sleep, asleep + sleep);
            }
            time += random.u64(100..2000);
            weigh(Event::Sample {
                time,
                stack: vec![random.u64(..3)],
            });
        }
        assert_eq!(weights.off_cpu.values().sum::<u64>(), asleep);
        assert_eq!(weights.stacks.values().sum::<u64>() + asleep, time - 1000);
    }
}
