//! One or more runs of the same device, kernel and clock, with their rounds pooled.

use crate::model::{Clock, Environment, Error, Result, Row, Run, Stats, Status, group_by, stats};
use crate::store::SUMMARY;
use crate::sys::files;
use itertools::Itertools;
use std::path::Path;

pub struct PooledRuns {
    /// The runs' label, else the path that they came from.
    pub name: String,
    /// The runs as one. A run without samples counts as one round.
    pub run: Run,
    pub count: usize,
    /// Whether one cell was measured with different flags in different runs.
    mixes_flags: bool,
}

impl PooledRuns {
    /// One for each device, kernel and clock among `runs`, which were found at `path`.
    pub fn split(path: &Path, runs: Vec<Run>) -> Vec<Self> {
        group_by(runs, Run::provenance)
            .values()
            .map(|runs| Self::pool(path, runs))
            .collect()
    }

    /// Refuses to pool runs that did not measure the same thing.
    pub fn single(path: &Path, runs: Vec<Run>) -> Result<Self> {
        let mut groups = Self::split(path, runs);
        if let [first, second, ..] = &groups[..] {
            return Err(Error::new(format!(
                "{} mixes results that cannot be pooled",
                path.display()
            ))
            .hint(first.run.provenance())
            .hint(second.run.provenance())
            .hint("name the results of one device, kernel and clock"));
        }
        Ok(groups.remove(0))
    }

    fn pool(path: &Path, runs: &[Run]) -> Self {
        let cells = group_by(runs.iter().flat_map(|run| &run.rows), |&row| &row.cell);
        let mut pooled = Run {
            path: if let [only] = runs {
                only.path.clone()
            } else {
                path.into()
            },
            environment: pool_environments(runs),
            rows: cells.values().map(|rows| pool_rows(rows)).collect(),
            ..Run::default()
        };
        for run in runs {
            pooled.timeline.extend_from_slice(&run.timeline);
            pooled.resolution_ns = pooled.resolution_ns.max(run.resolution_ns);
            for (name, rounds) in &run.control {
                pooled
                    .control
                    .entry(name.clone())
                    .or_default()
                    .extend(rounds);
            }
        }
        Self {
            name: pooled
                .environment
                .get("label")
                .map_or_else(|| short_name(&pooled.path), String::from),
            run: pooled,
            count: runs.len(),
            mixes_flags: cells.values().any(|rows| !share_flags(rows)),
        }
    }

    pub fn warning(&self) -> Option<String> {
        self.mixes_flags.then(|| {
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
    let folder = path
        .parent()
        .filter(|folder| path.ends_with(SUMMARY) && folder.file_name().is_some());
    files::name(folder.unwrap_or(path))
}

fn share_flags(rows: &[&Row]) -> bool {
    rows.iter()
        .filter(|row| row.is_ok())
        .map(|row| row.flags().collect_vec())
        .all_equal()
}

fn pool_environments(runs: &[Run]) -> Environment {
    let mut pooled = Environment::default();
    for key in runs.iter().flat_map(|run| run.environment.keys()).unique() {
        let values = runs
            .iter()
            .map(|run| run.environment.get(key).unwrap_or_default());
        pooled.set(key, values.unique().join(" / "));
    }
    if runs.iter().any(Run::is_incomplete) {
        pooled.set("complete", false);
    }
    pooled
}

fn pool_rows(rows: &[&Row]) -> Row {
    let good = rows.iter().copied().filter(|row| row.is_ok()).collect_vec();
    // A failure anywhere must show; otherwise what was measured outweighs what was not.
    let lead = rows
        .iter()
        .find(|row| row.status == Status::Failed)
        .or(good.first())
        .unwrap_or(&rows[0]);
    let all = |field: fn(&Row) -> Option<f64>| good.iter().filter_map(move |row| field(row));
    Row {
        stats: Stats {
            mean: stats::median(all(|row| row.stats.mean)),
            median: stats::median(all(|row| row.stats.median)),
            min: all(|row| row.stats.min).reduce(f64::min),
            p99: stats::median(all(|row| row.stats.p99)),
            max: all(|row| row.stats.max).reduce(f64::max),
            stddev: stats::median(all(|row| row.stats.stddev)),
        },
        first: stats::median(all(|row| row.first)),
        rounds: good
            .iter()
            .filter_map(|row| row.rounds)
            .reduce(u64::saturating_add),
        samples: good
            .iter()
            .filter_map(|row| row.samples)
            .reduce(u64::saturating_add),
        round_medians: good.iter().flat_map(|row| rounds_of(row)).collect(),
        ..(*lead).clone()
    }
}

fn rounds_of(row: &Row) -> Vec<f64> {
    if row.round_medians.is_empty() {
        row.typical().into_iter().collect()
    } else {
        row.round_medians.clone()
    }
}
