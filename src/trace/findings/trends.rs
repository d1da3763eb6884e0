//! What changes over a run: start-up and steady state, memory that keeps growing, and calls that slow down.

use super::held::Held;
use super::sites::{self, Owner, Site};
use crate::model::group_by;
use crate::model::units::MIB;
use crate::trace::{Action, Call, Trace};
use itertools::Itertools;
use serde::Serialize;
use std::collections::HashMap;

/// A site needs this many calls of about one size before their times are compared.
const FEWEST_TIMED: usize = 100;
/// A rise is reported from this ratio of the last quarter to the first, if each quarter is above the one before.
const SLOWER: f64 = 1.5;
/// The least number of a site's regions that must accumulate, and over how many tenths of the steady state. The limits
/// are higher if the program later ends those regions.
const PILE_THAT_STAYS: (usize, u64) = (8, 5);
const PILE_THAT_ENDS: (usize, u64) = (64, 9);
/// A library's pool grows in few, large steps.
const LEAST_POOL_GROWTH: u64 = 16 * MIB;

/// The registrations of start-up, or of the time after it.
#[derive(Default, Serialize)]
pub struct Phase {
    pub registrations: usize,
    pub median_ns: Option<u64>,
    pub p99_ns: Option<u64>,
}

/// A call site that goes on adding to what is pinned, after start-up.
#[derive(Serialize)]
pub struct Growth {
    pub site: Site,
    pub process: String,
    pub is_receive_pool: bool,
    pub regions: usize,
    pub bytes: u64,
    pub over_ns: u64,
    pub memlock_bytes: Option<u64>,
    /// The time until the memlock limit is reached at the same rate, from the site's last registration.
    pub ns_until_memlock: Option<u64>,
}

/// The medians of the first and the last quarter of one site's calls.
#[derive(Serialize)]
pub struct SlowDown {
    pub site: Site,
    pub function: String,
    pub in_call_ns: [u64; 2],
    /// The gap from the end of the thread's previous call to the start of this one.
    pub between_calls_ns: [u64; 2],
    #[serde(skip)]
    pub added_ns: u64,
}

#[derive(Default, Serialize)]
pub struct Trends {
    /// When the last process's start-up ended.
    pub start_up_ns: u64,
    pub start_up: Phase,
    pub steady: Phase,
    pub dereg_median_ns: Option<u64>,
    pub growth: Vec<Growth>,
    pub slow_downs: Vec<SlowDown>,
}

fn quantile(values: &mut [u64], share: f64) -> Option<u64> {
    let place = ((values.len() as f64 * share).ceil() as usize).checked_sub(1)?;
    Some(*values.select_nth_unstable(place).1)
}

fn quarters<T>(all: &[T]) -> [&[T]; 4] {
    [0, 1, 2, 3].map(|at| &all[at * all.len() / 4..(at + 1) * all.len() / 4])
}

impl Phase {
    fn of(mut times: Vec<u64>) -> Self {
        Self {
            registrations: times.len(),
            median_ns: quantile(&mut times, 0.5),
            p99_ns: quantile(&mut times, 0.99),
        }
    }
}

impl Trends {
    /// `sites` has the sites of each trace's origins.
    pub fn of(traces: &[Trace], sites: &[Vec<Site>]) -> Self {
        let (mut found, mut times) = (Self::default(), [Vec::new(), Vec::new()]);
        for (trace, sites) in traces.iter().zip(sites) {
            let initialises = trace
                .stacks
                .iter()
                .map(|stack| sites::initialises(stack))
                .collect_vec();
            let (ends, run_ns) = (trace.ends(), trace.duration_ns());
            let by_process = group_by(0..trace.calls.len() as u32, |&at| {
                trace.origin(&trace.calls[at as usize]).process
            });
            let mut start_ups = vec![0; trace.processes.len()];
            for (process, calls) in by_process {
                let own = Process {
                    trace,
                    sites,
                    process,
                    calls: &calls,
                    ends: &ends,
                    run_ns,
                };
                let start_up_ns = own.start_up_ns(&initialises);
                found.start_up_ns = found.start_up_ns.max(start_up_ns);
                start_ups[process] = start_up_ns;
                found.growth.extend(own.growth(start_up_ns));
            }
            for call in trace
                .calls
                .iter()
                .filter(|call| trace.origin(call).makes_a_region())
            {
                // In a watch, processes start at any time, so there is no common start-up.
                let is_steady = trace.facts.watched.is_some()
                    || call.start_ns >= start_ups[trace.origin(call).process];
                times[usize::from(is_steady)].push(call.ns);
            }
            found
                .slow_downs
                .extend(slow_downs(trace, sites, &start_ups));
        }
        [found.start_up, found.steady] = times.map(Phase::of);
        let ending = traces.iter().flat_map(|trace| {
            trace
                .calls
                .iter()
                .filter(|it| trace.origin(it).action == Action::Dereg)
        });
        found.dereg_median_ns = quantile(&mut ending.map(|it| it.ns).collect_vec(), 0.5);
        found.growth.sort_by_key(|it| std::cmp::Reverse(it.bytes));
        found
            .slow_downs
            .sort_by_key(|it| std::cmp::Reverse(it.added_ns));
        found
    }
}

struct Process<'a> {
    trace: &'a Trace,
    sites: &'a [Site],
    process: usize,
    /// The indexes of the process's calls. There is at least one.
    calls: &'a [u32],
    ends: &'a [Option<u64>],
    run_ns: u64,
}

impl Process<'_> {
    fn call(&self, place: u32) -> &Call {
        &self.trace.calls[place as usize]
    }

    fn calls(&self) -> impl DoubleEndedIterator<Item = &Call> {
        self.calls.iter().map(|&place| self.call(place))
    }

    /// Start-up ends with the last call under a library's initialisation. If there is none, it ends at a
    /// long pause in the first half of the time, before any deregistration. Failing that, it is the first tenth.
    fn start_up_ns(&self, initialises: &[bool]) -> u64 {
        // The process held regions before the watch, so its start-up was already over.
        if self.trace.processes[self.process].held_earlier() {
            return 0;
        }
        let first = self.call(self.calls[0]).start_ns;
        let tenth = self.run_ns.saturating_sub(first) / 10;
        let mut early = self
            .calls()
            .rev()
            .filter(|call| call.start_ns - first <= 9 * tenth);
        if initialises.contains(&true)
            && let Some(last) = early.find(|call| initialises[self.trace.origin(call).stack])
        {
            return last.end_ns();
        }
        let next_starts = self
            .calls()
            .skip(1)
            .map(|call| call.start_ns)
            .chain([self.run_ns]);
        let mut building = self
            .calls()
            .zip(next_starts)
            .take_while(|(call, _)| call.ends.is_none() && call.start_ns - first < 5 * tenth);
        let before_a_pause =
            building.find(|(call, next)| next.saturating_sub(call.end_ns()) > tenth);
        before_a_pause.map_or(first + tenth, |(call, _)| call.end_ns())
    }

    fn growth(&self, start_up_ns: u64) -> Vec<Growth> {
        let (trace, own) = (self.trace, &self.trace.processes[self.process]);
        let steady = self.calls.iter().copied().filter(|&place| {
            let origin = trace.origin(self.call(place));
            self.call(place).start_ns >= start_up_ns && origin.makes_a_region() && origin.pins()
        });
        let by_stack = group_by(
            steady.filter(|_| trace.facts.is_whole(Some(own.pid))),
            |&place| trace.origin(self.call(place)).stack,
        );
        let growing = by_stack.into_iter().filter_map(|(stack, made)| {
            let (first, last) = (self.call(made[0]), self.call(*made.last()?));
            let site = &self.sites[first.origin as usize];
            let is_kept =
                |&place: &u32| self.ends[place as usize].is_none_or(|end| end > last.end_ns());
            let kept = made
                .iter()
                .copied()
                .filter(is_kept)
                .map(|place| self.call(place))
                .collect_vec();
            let bytes = kept
                .iter()
                .fold(0, |sum: u64, call| sum.saturating_add(call.size));
            let (span, steady_ns) = (
                last.end_ns() - first.start_ns,
                self.run_ns.saturating_sub(start_up_ns),
            );
            let keeps_growing = if site.owner == Owner::Pool {
                kept.len() >= 2 && bytes >= LEAST_POOL_GROWTH
            } else {
                // Regions from every quarter are still there, so this is neither a full cache nor one batch of many.
                let quarter_of = |call: &&Call| {
                    4 * u128::from(call.start_ns - first.start_ns) / (u128::from(span) + 1)
                };
                // A batch job also piles regions up, and ends them when it is done.
                let is_never_ended =
                    self.ends[*made.iter().find(|place| is_kept(place))? as usize].is_none();
                let (fewest, tenths) = if is_never_ended {
                    PILE_THAT_STAYS
                } else {
                    PILE_THAT_ENDS
                };
                kept.len() >= fewest
                    && span >= steady_ns / 10 * tenths
                    && kept.iter().map(quarter_of).dedup().count() == 4
                    && self.is_still_rising(&made)
            };
            let over_ns = last.end_ns() - start_up_ns;
            let locked = keeps_growing.then(|| self.locked_at(last.end_ns()))?;
            let room = own
                .memlock
                .filter(|_| {
                    locked > 0 && !self.calls().any(|call| trace.ends_an_unseen_region(call))
                })
                .map(|limit| {
                    limit
                        .saturating_sub(locked)
                        .saturating_sub(own.earlier.map_or(0, |it| it.pinned_bytes))
                });
            Some(Growth {
                site: site.clone(),
                process: trace.process_name(self.process),
                is_receive_pool: site.owner == Owner::Pool && sites::receives(&trace.stacks[stack]),
                regions: kept.len(),
                bytes,
                over_ns,
                memlock_bytes: own.memlock,
                ns_until_memlock: room
                    .map(|room| (room as f64 / bytes as f64 * over_ns as f64) as u64),
            })
        });
        growing.collect()
    }

    /// Whether more of these regions are alive at their last call than at three quarters of the way.
    fn is_still_rising(&self, made: &[u32]) -> bool {
        let alive_at = |count: usize| {
            let now = self.call(made[count - 1]).end_ns();
            made[..count]
                .iter()
                .filter(|&&place| self.ends[place as usize].is_none_or(|end| end > now))
                .count()
        };
        let (before, at_the_end) = (alive_at(made.len() * 3 / 4), alive_at(made.len()));
        10 * at_the_end > 11 * before
    }

    fn locked_at(&self, ns: u64) -> u64 {
        let is_alive = |&&place: &&u32| {
            let call = self.call(place);
            self.trace.origin(call).makes_a_region()
                && call.end_ns() <= ns
                && self.ends[place as usize].is_none_or(|end| end > ns)
        };
        let alive = self.calls.iter().filter(is_alive);
        alive.fold(0, |sum, &place| {
            Held::by(self.trace, self.call(place))
                .locked_bytes
                .saturating_add(sum)
        })
    }
}

/// Finds the sites whose calls get slower. `start_ups` has the end of each process's start-up.
fn slow_downs(trace: &Trace, sites: &[Site], start_ups: &[u64]) -> Vec<SlowDown> {
    let (mut previous_ends, mut by_site) = (HashMap::new(), HashMap::<_, Vec<[u64; 2]>>::new());
    for call in &trace.calls {
        let process = trace.origin(call).process;
        let previous = previous_ends.insert((process, call.thread), call.end_ns());
        if let Some(previous) = previous.filter(|_| call.start_ns >= start_ups[process]) {
            let times = by_site
                .entry((call.origin, call.size.max(1).ilog2()))
                .or_default();
            times.push([call.ns, call.start_ns.saturating_sub(previous)]);
        }
    }
    let long_enough = by_site
        .into_iter()
        .filter(|(_, times)| times.len() >= FEWEST_TIMED);
    let slowing = long_enough
        .sorted_by_key(|(key, _)| *key)
        .filter_map(|((origin, _), times)| {
            let medians = |part: usize| {
                quarters(&times).map(|own| {
                    quantile(&mut own.iter().map(|it| it[part]).collect_vec(), 0.5).unwrap_or(0)
                })
            };
            let (inside, between) = (medians(0), medians(1));
            let sums = [0, 1, 2, 3].map(|at| inside[at].saturating_add(between[at]) as f64);
            // A busy host raises the times in one step, and a growing list or table in every quarter.
            let is_rising = sums.is_sorted_by(|a, b| *b > 1.1 * a) && sums[3] >= SLOWER * sums[0];
            let own = &trace.origins[origin as usize];
            (is_rising && (own.makes_a_region() || own.action == Action::Dereg)).then(|| SlowDown {
                site: sites[origin as usize].clone(),
                function: own.function.clone(),
                in_call_ns: [inside[0], inside[3]],
                between_calls_ns: [between[0], between[3]],
                added_ns: ((sums[3] - sums[0]) * times.len() as f64 / 2.0) as u64,
            })
        });
    slowing.collect()
}
