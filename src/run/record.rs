//! From each round's measurements to rows over all rounds.

use crate::model::{Cell, Error, ErrorKind, Measurement, Note, Profile, Row, Status, Tally, stats};
use crate::workload;
use indexmap::IndexSet;
use std::collections::BTreeMap;

/// A cell's rounds agree if their median is within this factor of the best.
const AGREEMENT: f64 = 1.05;

/// The sort key of a row. It includes the cell, because a search may end at another size in each round.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    case: usize,
    op: usize,
    cell: Cell,
}

#[derive(Default)]
struct Entry {
    row: Row,
    calls: Tally,
    /// How much of the time of `calls` was spent waiting for a CPU.
    waited_ns: Option<u64>,
    /// The sleep that each of `calls` leaves out.
    asleep: Tally,
    /// The share on the CPU in each round.
    on_cpu: Vec<f64>,
    /// The trimmed mean of each round.
    rounds: Vec<f64>,
    firsts: Vec<f64>,
    profiles: Vec<Profile>,
    notes: IndexSet<Note>,
    error: Option<Error>,
}

pub struct Record {
    /// Holds the device, kernel and clock of every row.
    template: Row,
    entries: BTreeMap<Position, Entry>,
}

impl Record {
    pub fn new(template: Row) -> Self {
        Self {
            template,
            entries: BTreeMap::new(),
        }
    }

    /// Adds one round of the case at index `case` of the plan.
    pub fn add(&mut self, case: usize, measurement: &Measurement) {
        for (op, series) in measurement.series.iter().enumerate() {
            let measured = series.repeated.len() > 0;
            if !measured && measurement.error.is_none() {
                continue;
            }
            let position = Position {
                case,
                op,
                cell: series.cell.clone(),
            };
            let entry = self.entries.entry(position).or_insert_with(|| Entry {
                row: Row {
                    cell: series.cell.clone(),
                    ..self.template.clone()
                },
                ..Entry::default()
            });
            entry.firsts.extend(series.first.map(|ns| ns as f64));
            entry.error = entry.error.take().or(measurement.error.clone());
            if measured {
                entry.calls.merge(&series.repeated);
                entry.asleep.merge(&series.asleep);
                entry.on_cpu.extend(series.on_cpu);
                entry.waited_ns = series.waited_ns.map(|ns| ns + entry.waited_ns.unwrap_or(0));
                entry.add_round(series.repeated.stats().trimmed_mean, measurement);
                entry.profiles.push(series.profile.clone());
                entry.notes.extend(measurement.notes.iter().cloned());
                *entry.row.rounds.get_or_insert(0) += 1;
                entry.row.huge_percent = measurement.huge_percent;
                entry.row.segments = measurement.segments;
            }
            entry.refresh();
        }
    }

    /// Like [`Self::add`], but the round counts only towards the best round, and only of the cells that have a row.
    pub fn add_to_best_round(&mut self, case: usize, measurement: &Measurement) {
        for series in &measurement.series {
            let mut own = self.entries.iter_mut();
            if let Some((_, entry)) = own.find(|(at, _)| at.case == case && at.cell == series.cell)
            {
                entry.add_round(series.repeated.stats().trimmed_mean, measurement);
                entry.error = entry.error.take().or(measurement.error.clone());
                entry.refresh();
            }
        }
    }

    fn entries_of(&self, case: usize) -> impl Iterator<Item = &Entry> {
        let own = self.entries.iter().filter(move |(at, _)| at.case == case);
        own.map(|(_, entry)| entry)
    }

    pub fn has_rows(&self, case: usize) -> bool {
        self.entries_of(case).next().is_some()
    }

    /// Whether the rounds of one of the case's cells disagree. A cell that is not judged never needs more rounds.
    pub fn is_unsettled(&self, case: usize) -> bool {
        self.entries_of(case).any(|Entry { row, rounds, .. }| {
            let limit = row.best_round.map(|best| best * AGREEMENT);
            workload::is_judged(&row.cell) && stats::median(rounds.iter().copied()) > limit
        })
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> + Clone {
        self.entries.values().map(|entry| &entry.row)
    }
}

impl Entry {
    fn add_round(&mut self, trimmed_mean: Option<f64>, round: &Measurement) {
        self.rounds.extend(trimmed_mean);
        let row = &mut self.row;
        if trimmed_mean.is_some_and(|ns| row.best_round.is_none_or(|best| ns < best)) {
            (row.best_round, row.best_round_queued_percent) = (trimmed_mean, round.queued_percent);
        }
    }

    fn refresh(&mut self) {
        let row = &mut self.row;
        row.stats = self.calls.stats();
        row.samples = Some(self.calls.len()).filter(|&calls| calls > 0);
        let all_ns = row.stats.mean.map(|mean| mean * self.calls.len() as f64);
        let waits = self.waited_ns.zip(all_ns.filter(|&ns| ns > 0.0));
        row.queued_percent = waits.map(|(waited, all)| (100.0 * waited as f64 / all).min(100.0));
        let asleep = self.asleep.stats();
        (row.wait, row.mean_wait) = (asleep.median, asleep.mean);
        let counted = row
            .stats
            .median
            .zip(row.wait)
            .map(|(ns, wait)| 1.0 - wait / (ns + wait).max(1.0));
        let share = counted.or(stats::median(self.on_cpu.iter().copied()));
        row.on_cpu_percent = share.map(|share| 100.0 * share);
        row.profile = Profile::mean(&self.profiles);
        row.first = stats::median(self.firsts.iter().copied());
        row.status = match &self.error {
            None => Status::Ok,
            Some(error) if error.kind == ErrorKind::Unsupported && row.samples.is_none() => {
                Status::Unsupported
            }
            Some(_) => Status::Failed,
        };
        let reasons = self
            .error
            .iter()
            .flat_map(|error| error.lines.clone())
            .map(Note::Remark);
        row.notes = reasons.chain(self.notes.iter().cloned()).collect();
    }
}

#[test]
fn a_later_failure_marks_the_row_and_keeps_the_earlier_calls() {
    let empty = Measurement::new(vec![Cell::default()]);
    let mut good = empty.clone();
    for ns in [900, 10, 30] {
        good.add(&[(crate::model::Op::REG, ns)]).unwrap();
    }
    let mut record = Record::new(Row::default());
    record.add(0, &good);
    record.add(
        0,
        &Measurement {
            error: Some(Error::new("broke")),
            ..empty
        },
    );
    let row = record.rows().next().unwrap();
    assert_eq!(
        (row.status, row.note().as_str(), row.typical()),
        (Status::Failed, "broke", None)
    );
    assert_eq!(
        (row.first, row.stats.mean, row.rounds),
        (Some(900.0), Some(20.0), Some(1))
    );
}

#[test]
fn rounds_are_unsettled_until_half_of_them_are_near_the_best() {
    let mut record = Record::new(Row::default());
    let mut after = |ns| {
        let mut round = Measurement::new(vec![Cell::default()]);
        round
            .add_counting_first(&crate::model::Op::REG, ns)
            .unwrap();
        record.add(0, &round);
        let best = record.rows().next().unwrap().best_round;
        (best.unwrap() as u64, record.is_unsettled(0))
    };
    assert_eq!(
        [150, 151, 100, 104, 101].map(&mut after),
        [
            (150, false),
            (150, false),
            (100, true),
            (100, true),
            (100, false)
        ]
    );
}
