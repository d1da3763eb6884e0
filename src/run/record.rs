//! From each round's measurements to rows over all rounds.

use crate::model::{Cell, Error, ErrorKind, Measurement, Note, Profile, Row, Status, Tally, stats};
use indexmap::IndexSet;
use std::collections::BTreeMap;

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
                entry.profiles.push(series.profile.clone());
                entry.notes.extend(measurement.notes.iter().cloned());
                *entry.row.rounds.get_or_insert(0) += 1;
                entry.row.huge_percent = measurement.huge_percent;
                entry.row.segments = measurement.segments;
            }
            entry.refresh();
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> + Clone {
        self.entries.values().map(|entry| &entry.row)
    }
}

impl Entry {
    fn refresh(&mut self) {
        let row = &mut self.row;
        row.stats = self.calls.stats();
        row.samples = Some(self.calls.len()).filter(|&calls| calls > 0);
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
