//! From what one process measured of one case (a sheet) to rows over all rounds (a record).

use super::{Cell, Row, Status, Tally, Window, stats};
use crate::error::{Error, Kind};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One cell's calls in one round.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Series {
    pub cell: Cell,
    pub first: Option<u64>,
    pub repeated: Tally,
}

impl Series {
    /// The first call is kept apart from the rest.
    #[inline]
    pub fn add(&mut self, ns: u64) {
        match self.first {
            None => self.first = Some(ns),
            Some(_) => self.repeated.add(ns),
        }
    }
}

/// What a workload fills in for one case. It keeps what came before an error.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sheet {
    pub series: Vec<Series>,
    pub notes: Vec<String>,
    pub huge_percent: Option<f64>,
    pub timeline: Vec<Window>,
    pub error: Option<Error>,
}

impl Sheet {
    pub fn new(cells: Vec<Cell>) -> Self {
        let series = |cell| Series {
            cell,
            first: None,
            repeated: Tally::preallocated(),
        };
        Self {
            series: cells.into_iter().map(series).collect(),
            notes: Vec::new(),
            huge_percent: None,
            timeline: Vec::new(),
            error: None,
        }
    }

    /// Adds one call of each op. Ops that this case does not have are passed over.
    pub fn add<const N: usize>(&mut self, times: [(&str, u64); N]) {
        for (op, ns) in times {
            if let Some(series) = self.series.iter_mut().find(|series| series.cell.op == op) {
                series.add(ns);
            }
        }
    }

    /// Adds the only call that a round makes of this op, which is therefore not kept apart.
    pub fn add_once(&mut self, op: &str, ns: u64) {
        self.series
            .iter_mut()
            .filter(|series| series.cell.op == op)
            .for_each(|series| series.repeated.add(ns));
    }

    /// As `add`, with the sum as the op `total`.
    pub fn add_with_total<const N: usize>(&mut self, times: [(&str, u64); N]) {
        self.add(times);
        let has = |op: &str| self.series.iter().any(|series| series.cell.op == op);
        self.add([(
            "total",
            times
                .iter()
                .filter(|(op, _)| has(op))
                .map(|(_, ns)| ns)
                .sum(),
        )]);
    }

    pub fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

#[derive(Default)]
struct Entry {
    row: Row,
    calls: Tally,
    firsts: Vec<f64>,
    notes: Vec<String>,
    error: Option<Error>,
}

/// All rounds so far.
pub struct Record {
    /// Holds the device, kernel and clock of every row.
    template: Row,
    /// Keyed by the case's place in the plan, then the op's place in the case.
    entries: BTreeMap<(usize, usize, Cell), Entry>,
}

impl Record {
    pub fn new(template: Row) -> Self {
        Self {
            template,
            entries: BTreeMap::new(),
        }
    }

    pub fn add(&mut self, case: usize, sheet: &Sheet) {
        for (op, series) in sheet.series.iter().enumerate() {
            let measured = series.repeated.len() > 0;
            if !measured && sheet.error.is_none() {
                continue;
            }
            let entry = self
                .entries
                .entry((case, op, series.cell.clone()))
                .or_insert_with(|| Entry {
                    row: Row {
                        cell: series.cell.clone(),
                        ..self.template.clone()
                    },
                    ..Entry::default()
                });
            entry.firsts.extend(series.first.map(|ns| ns as f64));
            entry.error = entry.error.take().or(sheet.error.clone());
            if measured {
                entry.calls.merge(&series.repeated);
                entry.notes = super::distinct([&entry.notes[..], &sheet.notes].concat());
                *entry.row.rounds.get_or_insert(0) += 1;
                entry.row.huge_percent = sheet.huge_percent;
            }
            entry.refresh();
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = &Row> {
        self.entries.values().map(|entry| &entry.row)
    }
}

impl Entry {
    fn refresh(&mut self) {
        let row = &mut self.row;
        row.stats = self.calls.stats();
        row.samples = Some(self.calls.len()).filter(|&calls| calls > 0);
        row.first = stats::median(self.firsts.iter().copied());
        row.status = match &self.error {
            None => Status::Ok,
            Some(error) if error.kind == Kind::Unsupported && row.samples.is_none() => {
                Status::Unsupported
            }
            Some(_) => Status::Failed,
        };
        let reasons = self.error.iter().map(Error::one_line);
        row.note = reasons
            .chain(self.notes.iter().cloned())
            .collect::<Vec<_>>()
            .join("; ");
    }
}

#[test]
fn a_later_failure_marks_the_row_and_keeps_the_earlier_calls() {
    let sheet = || {
        Sheet::new(vec![Cell {
            op: "reg".into(),
            ..Cell::default()
        }])
    };
    let mut good = sheet();
    [900, 10, 30]
        .into_iter()
        .for_each(|ns| good.add([("reg", ns)]));
    let mut record = Record::new(Row::default());
    record.add(0, &good);
    record.add(
        0,
        &Sheet {
            error: Some(Error::new("broke")),
            ..sheet()
        },
    );
    let row = record.rows().next().unwrap();
    assert_eq!(
        (row.status, row.note.as_str(), row.typical()),
        (Status::Failed, "broke", None)
    );
    assert_eq!(
        (row.first, row.stats.mean, row.rounds),
        (Some(900.0), Some(20.0), Some(1))
    );
}
