//! What one process measured of one case.

use super::cell::{Cell, Op};
use super::error::{Error, Result};
use super::layout::Layout;
use super::note::Note;
use super::profile::Profile;
use super::sleeps::Sleeps;
use super::tally::Tally;
use super::timeline::Window;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::time::Duration;

/// One cell's calls in one round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    pub cell: Cell,
    /// The first call is kept apart from the rest.
    pub first: Option<u64>,
    pub repeated: Tally,
    /// How much of the repeated calls' time was spent waiting for a CPU. `None` if that is not known.
    pub waited_ns: Option<u64>,
    /// The sleep of each repeated call, if that is left out of its time.
    pub asleep: Tally,
    /// The share of a call's time in which the thread ran, from calls that were made only to find that.
    pub on_cpu: Option<f64>,
    pub profile: Profile,
}

impl Series {
    pub fn add_wait(&mut self, ns: Option<u64>) {
        self.waited_ns = self.waited_ns.into_iter().chain(ns).reduce(|a, b| a + b);
    }

    fn add(&mut self, ns: u64, asleep: Option<u64>) {
        self.repeated.add(ns);
        asleep.into_iter().for_each(|ns| self.asleep.add(ns));
    }

    /// Forgets the repeated calls.
    pub fn clear(&mut self) {
        self.repeated.clear();
        self.asleep.clear();
        self.waited_ns = None;
    }
}

/// The result of one case in one round. A workload fills it in, and what it measured before an error is kept.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    pub series: Vec<Series>,
    pub notes: Vec<Note>,
    pub huge_percent: Option<f64>,
    pub segments: Option<u64>,
    /// `None` if the case asked for no fixed layout.
    pub layout: Option<Layout>,
    /// The share of the time since the first call in which the thread waited for a CPU, whichever calls were kept.
    pub queued_percent: Option<f64>,
    /// How much of the run's patience was spent on calls that kept waiting for a CPU.
    pub retaken: Duration,
    /// The CPUs on which the process ran before and after the case, and those to which its threads were pinned.
    pub cpus: BTreeSet<usize>,
    /// The NUMA nodes on which the buffer's pages were found.
    pub page_nodes: BTreeSet<usize>,
    pub timeline: Vec<Window>,
    pub error: Option<Error>,
    /// `None` unless the stopwatch leaves sleeps out of the times.
    #[serde(skip)]
    pub sleeps: Option<Sleeps>,
}

impl Measurement {
    pub fn new(cells: Vec<Cell>) -> Self {
        let series = cells.into_iter().map(|cell| Series {
            cell,
            first: None,
            repeated: Tally::preallocated(),
            waited_ns: None,
            asleep: Tally::default(),
            on_cpu: None,
            profile: Profile::default(),
        });
        Self {
            series: series.collect(),
            ..Self::default()
        }
    }

    /// A copy that is cheap to send, however many calls were kept.
    pub fn condensed(&self) -> Self {
        let series = self.series.iter().map(|series| Series {
            cell: series.cell.clone(),
            first: series.first,
            repeated: series.repeated.folded(),
            waited_ns: series.waited_ns,
            asleep: series.asleep.folded(),
            on_cpu: series.on_cpu,
            profile: series.profile.clone(),
        });
        Self {
            series: series.collect(),
            notes: self.notes.clone(),
            huge_percent: self.huge_percent,
            segments: self.segments,
            layout: self.layout,
            queued_percent: self.queued_percent,
            retaken: self.retaken,
            cpus: self.cpus.clone(),
            page_nodes: self.page_nodes.clone(),
            timeline: self.timeline.clone(),
            error: self.error.clone(),
            sleeps: None,
        }
    }

    /// Fails for an op that the case has not declared, so that no time is silently dropped.
    pub fn series_mut(&mut self, op: &Op) -> Result<&mut Series> {
        self.series
            .iter_mut()
            .find(|series| series.cell.op == *op)
            .ok_or_else(|| {
                Error::new(format!(
                    "the workload timed '{op}', which it did not declare"
                ))
                .hint("this is a fault in mrbench: please report it")
            })
    }

    /// Adds one call of each op.
    pub fn add(&mut self, times: &[(Op, u64)]) -> Result<()> {
        let sleeps = self.sleeps.clone();
        let mut sleeps = sleeps.iter().flat_map(|it| it.take_for(times));
        for (op, ns) in times {
            let (series, asleep) = (self.series_mut(op)?, sleeps.next());
            match series.first {
                None => series.first = Some(*ns),
                Some(_) => series.add(*ns, asleep),
            }
        }
        Ok(())
    }

    /// Like [`Self::add`], and also adds the sum as the op `total`.
    pub fn add_with_total(&mut self, times: &[(Op, u64)]) -> Result<()> {
        let total = times.iter().map(|(_, ns)| ns).sum();
        self.add(&[times, &[(Op::TOTAL, total)]].concat())
    }

    /// Adds a call, and counts it even if it is the first. It is for ops that are never repeated on one buffer.
    pub fn add_counting_first(&mut self, op: &Op, ns: u64) -> Result<()> {
        let sleeps = self.sleeps.as_ref().map(Sleeps::take);
        let asleep = sleeps.map(|all| all.iter().map(|(_, ns)| ns).sum());
        self.series_mut(op).map(|series| series.add(ns, asleep))
    }

    pub fn note(&mut self, note: Note) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn remark(&mut self, text: impl Into<String>) {
        self.note(Note::Remark(text.into()));
    }

    pub fn flag(&mut self, text: impl Into<String>) {
        self.note(Note::Flag(text.into()));
    }
}

#[test]
fn an_op_that_was_not_declared_is_an_error() {
    let mut measurement = Measurement::new(vec![Cell::default()]);
    assert_eq!(measurement.add(&[(Op::REG, 5)]), Ok(()));
    let error = measurement.add(&[(Op::DEREG, 5)]).unwrap_err();
    assert!(
        error
            .to_string()
            .contains("'dereg', which it did not declare")
    );
}
