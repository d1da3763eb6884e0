//! Copies of recorded runs, with chosen changes.

use super::{ROOT, Row, Scratch};
use std::path::{Path, PathBuf};

/// The first four are the averages.
pub const EVERY_CALL: &[&str] = &[
    "mean_ns",
    "median_ns",
    "trimmed_mean_ns",
    "best_round_ns",
    "min_ns",
    "p99_ns",
    "max_ns",
    "first_ns",
];

/// Identical default sweeps. See `tests/sweeps/README.md`.
pub fn sweeps() -> Vec<PathBuf> {
    runs_in(&std::env::var("MRBENCH_TEST_SWEEPS").unwrap_or(format!("{ROOT}/tests/sweeps")))
}

/// One of the sets in `tests/other-sweeps/README.md`.
pub fn other_sweeps(set: &str) -> Vec<PathBuf> {
    runs_in(&format!("{ROOT}/tests/other-sweeps/{set}"))
}

pub fn runs_in(folder: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut runs: Vec<_> = entries.filter(|path| path.is_dir()).collect();
    runs.sort();
    runs
}

/// Multiplies the figures in these columns, in a row that has some.
pub fn scale(row: &mut Row, columns: &[&str], factor: f64) {
    for column in columns {
        if let Some(Ok(ns)) = row.get(*column).map(|text| text.parse::<f64>()) {
            row.insert(column.to_string(), format!("{:.1}", ns * factor));
        }
    }
}

impl Scratch {
    /// Copies a run's summary and record. `edit` may change a row, or clear it to leave it out.
    pub fn copy_run(&self, from: &Path, to: &str, edit: impl Fn(&mut Row)) {
        let mut reader = csv::Reader::from_path(from.join("summary.csv")).unwrap();
        let header = reader.headers().unwrap().clone();
        let mut writer = csv::Writer::from_writer(Vec::new());
        writer.write_record(&header).unwrap();
        for mut row in reader.deserialize::<Row>().map(Result::unwrap) {
            edit(&mut row);
            if !row.is_empty() {
                writer
                    .write_record(header.iter().map(|column| &row[column]))
                    .unwrap();
            }
        }
        self.write(&format!("{to}/summary.csv"), writer.into_inner().unwrap());
        self.write(
            &format!("{to}/environment.csv"),
            std::fs::read(from.join("environment.csv")).unwrap(),
        );
    }

    /// Copies runs to `to/0`, `to/1` and so on.
    pub fn copy_runs(&self, from: &[PathBuf], to: &str, edit: impl Fn(&mut Row)) {
        for (number, run) in from.iter().enumerate() {
            self.copy_run(run, &format!("{to}/{number}"), &edit);
        }
    }

    /// Copies a run to `job/host` as that host's, with every call this many times slower. Returns the copy's folder.
    pub fn copy_as_host(&self, from: &Path, job: &str, host: &str, factor: f64) -> String {
        let to = format!("{job}/{host}");
        self.copy_run(from, &to, |row| scale(row, EVERY_CALL, factor));
        self.set_fact(&to, "host", host);
        to
    }

    /// Gives a key of a run's record another value.
    pub fn set_fact(&self, run: &str, key: &str, value: impl std::fmt::Display) {
        let name = format!("{run}/environment.csv");
        let record = self.read(&name);
        let others = record
            .split_inclusive('\n')
            .filter(|line| !line.starts_with(&format!("{key},")));
        self.write(
            &name,
            format!("{}{key},{value}\n", others.collect::<String>()),
        );
    }

    /// Lets a live run pass a comparison, however busy the other tests kept the host.
    pub fn mark_quiet(&self, run: &str) {
        self.set_fact(run, "control_spread", 1);
        self.copy_run(&self.path(run), run, |row| {
            scale(row, &["queued_percent", "best_round_queued_percent"], 0.0)
        });
    }
}
