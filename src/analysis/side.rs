//! One or more runs of the same device, kernel and clock, with their rounds pooled.

use crate::error::{Error, Result};
use crate::results::{Cell, Clock, Row, Run, Stats, Status, distinct, stats};
use std::collections::HashMap;
use std::path::Path;

pub struct Side {
    /// The runs' label, else the path that they came from.
    pub name: String,
    /// The runs as one. A run without samples counts as one round.
    pub run: Run,
    pub runs: usize,
    /// Whether one cell was measured with different options in different runs.
    mixed: bool,
}

impl Side {
    /// A side for each device, kernel and clock among `runs`, which were found at `path`.
    pub fn split(path: &Path, runs: Vec<Run>) -> Vec<Self> {
        let sources = distinct(runs.iter().map(Run::provenance));
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        runs.into_iter()
            .for_each(|run| groups.entry(run.provenance()).or_default().push(run));
        sources
            .iter()
            .filter_map(|source| groups.remove(source))
            .map(|runs| Self::pool(path, runs))
            .collect()
    }

    /// Refuses to pool runs that did not measure the same thing.
    pub fn single(path: &Path, runs: Vec<Run>) -> Result<Self> {
        let mut sides = Self::split(path, runs);
        if let [first, second, ..] = &sides[..] {
            return Err(Error::new(format!(
                "{} mixes results that cannot be pooled",
                path.display()
            ))
            .hint(first.run.provenance())
            .hint(second.run.provenance())
            .hint("name the results of one device, kernel and clock"));
        }
        Ok(sides.remove(0))
    }

    fn pool(path: &Path, runs: Vec<Run>) -> Self {
        let mut cells: HashMap<&Cell, Vec<&Row>> = HashMap::new();
        let rows = || runs.iter().flat_map(|run| &run.rows);
        rows().for_each(|row| cells.entry(&row.cell).or_default().push(row));
        let mut pooled = Run {
            path: if let [only] = &runs[..] {
                only.path.clone()
            } else {
                path.into()
            },
            rows: distinct(rows().map(|row| &row.cell))
                .iter()
                .map(|cell| pool_rows(&cells[cell]))
                .collect(),
            ..Run::default()
        };
        for run in &runs {
            pooled.timeline.extend_from_slice(&run.timeline);
            pooled.resolution_ns = pooled.resolution_ns.max(run.resolution_ns);
            run.control.iter().for_each(|(name, rounds)| {
                pooled
                    .control
                    .entry(name.clone())
                    .or_default()
                    .extend(rounds)
            });
        }
        for key in distinct(
            runs.iter()
                .flat_map(|run| run.environment.iter().map(|(key, _)| key)),
        ) {
            let values = distinct(
                runs.iter()
                    .map(|run| run.environment.get(key).unwrap_or_default()),
            );
            pooled.environment.set(key, values.join(" / "));
        }
        if runs.iter().any(Run::is_incomplete) {
            pooled.environment.set("complete", false);
        }
        let name = pooled
            .environment
            .get("label")
            .map_or_else(|| short_name(&pooled.path), String::from);
        let options = |rows: &Vec<&Row>| {
            distinct(
                rows.iter()
                    .filter(|row| row.status == Status::Ok)
                    .map(|row| row.noted_options().collect::<Vec<_>>()),
            )
            .len()
        };
        Self {
            name,
            run: pooled,
            runs: runs.len(),
            mixed: cells.values().any(|rows| options(rows) > 1),
        }
    }

    pub fn warning(&self) -> Option<String> {
        self.mixed.then(|| {
            format!(
                "{} pools runs that were measured with different options",
                self.name
            )
        })
    }

    pub fn clock(&self) -> Clock {
        self.run.clock()
    }

    pub fn title(&self) -> String {
        format!("{}: {}", self.name, self.run.provenance())
    }
}

/// The last part of a path that tells something.
fn short_name(path: &Path) -> String {
    let named = if path.ends_with(crate::results::SUMMARY) {
        path.parent().filter(|p| p.file_name().is_some())
    } else {
        None
    };
    crate::host::files::name(named.unwrap_or(path))
}

fn pool_rows(rows: &[&Row]) -> Row {
    // A failure anywhere must show; otherwise what was measured outweighs what was not.
    let with = |status| rows.iter().find(|row| row.status == status);
    let lead = with(Status::Failed)
        .or(with(Status::Ok))
        .unwrap_or(&rows[0]);
    let good = || rows.iter().filter(|row| row.status == Status::Ok);
    let middle =
        |field: fn(&Row) -> Option<f64>| stats::median(good().filter_map(|row| field(row)));
    let rounds = |row: &&Row| {
        if row.round_medians.is_empty() {
            row.typical().into_iter().collect()
        } else {
            row.round_medians.clone()
        }
    };
    Row {
        stats: Stats {
            mean: middle(|row| row.stats.mean),
            median: middle(|row| row.stats.median),
            min: good().filter_map(|row| row.stats.min).reduce(f64::min),
            p99: middle(|row| row.stats.p99),
            max: good().filter_map(|row| row.stats.max).reduce(f64::max),
            stddev: middle(|row| row.stats.stddev),
        },
        first: middle(|row| row.first),
        rounds: good()
            .filter_map(|row| row.rounds)
            .reduce(u64::saturating_add),
        samples: good()
            .filter_map(|row| row.samples)
            .reduce(u64::saturating_add),
        round_medians: good().flat_map(rounds).collect(),
        ..(*lead).clone()
    }
}
