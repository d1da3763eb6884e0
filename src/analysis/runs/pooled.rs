//! One or more runs of the same host, device, kernel and clock, taken together.

use super::differences::{Difference, differing_keys};
use super::hosts::{by_host, nights};
use super::options::option_differences;
use super::rows;
use crate::model::{
    Cell, Clock, Environment, Error, Facts, Result, Row, Run, group_by, printable, stats,
};
use crate::store::SUMMARY;
use crate::store::read::{self, Detail};
use crate::sys::files;
use crate::workload;
use itertools::Itertools;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct PooledRuns {
    /// The runs' label, else the path that they came from.
    pub name: String,
    /// The runs as one. Each row keeps the figures of every run.
    pub run: Run,
    /// The folder or file of the first run.
    pub first_path: PathBuf,
    /// How many whole runs there are, without the repeats of what a comparison left in doubt.
    pub count: usize,
    pub repeats: usize,
    /// How many boots the runs are known to come from.
    pub boots: usize,
    /// A cell that only some of the whole runs of its workload have.
    pub in_only_some_runs: Option<Cell>,
    /// Whether a run that mrbench made has lost its environment.csv. Such a run may be incomplete.
    pub has_lost_a_record: bool,
    /// Whether any of the runs reached its end.
    pub has_a_complete_run: bool,
    /// The options that are not the same in all the runs.
    pub mixed_options: Vec<Difference>,
    /// The environment keys that are not the same in all the runs.
    varied: Vec<Difference>,
}

impl PooledRuns {
    /// Pools the runs that share a host, device, kernel and clock, and in the lab a kernel command line. `path` is where they
    /// were found.
    pub fn split(path: &Path, mut runs: Vec<Run>) -> Vec<Self> {
        // This restores the order in which the kernels were given to the lab. Their folders' names do not keep it.
        runs.sort_by_key(|run| run.facts.lab.as_ref().and_then(|lab| lab.side));
        let hosts = by_host(runs, |run| &run.facts);
        let has_several = hosts.len() > 1;
        let groups = hosts
            .into_values()
            .flat_map(|runs| group_by(runs, describe).into_values());
        let pooled = groups.map(|runs| {
            let mut pooled = Self::pool(path, &runs);
            if let Some(host) = runs[0].facts.host.as_ref().filter(|_| has_several) {
                pooled.name = host.clone();
            }
            pooled
        });
        pooled.collect()
    }

    /// Reads one side of a comparison.
    pub fn load(path: &Path) -> Result<Self> {
        Self::single(path, read::load(path, Detail::Rounds)?)
    }

    /// Refuses to pool runs that did not measure the same thing.
    pub fn single(path: &Path, runs: Vec<Run>) -> Result<Self> {
        let mut groups = Self::split(path, runs);
        if let [first, second, ..] = &groups[..] {
            return Err(Error::new(format!(
                "{} mixes results that cannot be combined",
                path.display()
            ))
            .hint(describe(&first.run))
            .hint(describe(&second.run))
            .hint(
                "name the results of one device, kernel and clock; mrbench history takes them all",
            ));
        }
        Ok(groups.remove(0))
    }

    /// The two sides in one folder, the earlier first: two hosts, kernels or devices, or else two runs.
    pub fn two(path: &Path, runs: Vec<Run>) -> Result<[Self; 2]> {
        let mut sides = Self::split(path, runs.clone());
        if sides.len() == 1 && !path.join(SUMMARY).exists() {
            sides = nights(runs);
        }
        let refusal = |why: String| {
            Error::new(format!("{} {why}", path.display()))
                .hint("name both sides: mrbench compare BASE NEW")
        };
        let count = sides.len();
        let [mut first, mut second] = <[Self; 2]>::try_from(sides)
            .map_err(|_| refusal(format!("must hold 2 runs to compare, and it holds {count}")))?;
        let (a, b) = (&first.run.facts, &second.run.facts);
        let place = |facts: &Facts| facts.lab.as_ref().and_then(|lab| lab.side);
        let took_turns = first.run.took_turns_with(&second.run);
        if !took_turns && (place(a) == place(b) || place(a).is_none()) {
            match a.time.zip(b.time).filter(|(a, b)| a != b) {
                Some((a, b)) if a > b => std::mem::swap(&mut first, &mut second),
                Some(_) => {}
                None => return Err(refusal("does not say which of its runs came first".into())),
            }
        }
        Ok([first, second])
    }

    /// One run as it was stored. Pooling would drop the figures that a failed row has kept.
    pub fn alone(run: Run) -> Self {
        let mut alone = Self::pool(&run.path, std::slice::from_ref(&run));
        alone.run = run;
        alone
    }

    /// Pools any runs of one clock, which were found at `path`. There must be some.
    pub fn pool(path: &Path, runs: &[Run]) -> Self {
        let has_whole = runs.iter().any(|run| !run.facts.is_repeat);
        let whole = runs
            .iter()
            .filter(|run| !(has_whole && run.facts.is_repeat));
        let whole = whole.collect_vec();
        let mut pooled = Run {
            // The lab keeps a run's later boots inside its folder.
            path: if runs[0].facts.series.is_none()
                && runs.iter().all(|run| run.path.starts_with(&runs[0].path))
            {
                runs[0].path.clone()
            } else {
                path.into()
            },
            environment: pool_environments(&whole),
            facts: pool_facts(runs),
            rows: rows::pool(runs),
            ..Run::default()
        };
        for run in runs {
            pooled.timeline.extend_from_slice(&run.timeline);
            pooled.resolution_ns = pooled.resolution_ns.max(run.resolution_ns);
        }
        // A series that lacks runs is incomplete, unless the user named just one of its runs.
        if runs[0].path != path && lacks_runs(runs) {
            pooled.facts.complete = Some(false);
        }
        let labels = runs
            .iter()
            .filter_map(|run| run.facts.label.as_ref())
            .unique()
            .join(" / ");
        let name = if labels.is_empty() {
            short_name(&pooled.path)
        } else {
            labels
        };
        Self {
            name: match appended(&pooled) {
                // The folder may be called RELEASE-2, which would look like another kernel.
                Some(parameters) if name.starts_with(pooled.kernel()) => {
                    format!("{} ({parameters})", pooled.kernel())
                }
                Some(parameters) => format!("{name} ({parameters})"),
                None => name,
            },
            run: pooled,
            first_path: whole[0].path.clone(),
            count: whole.len(),
            repeats: runs.len() - whole.len(),
            boots: runs
                .iter()
                .filter_map(|run| run.facts.boot_id.as_ref())
                .unique()
                .count(),
            in_only_some_runs: in_only_some_runs(&whole),
            has_lost_a_record: runs.iter().any(|run| {
                run.facts.complete.is_none() && run.rows.iter().any(|row| row.rounds.is_some())
            }),
            has_a_complete_run: whole.iter().any(|run| !run.is_incomplete()),
            mixed_options: runs[1..]
                .iter()
                .flat_map(|run| option_differences(&runs[0], run))
                .collect(),
            varied: differing_keys(
                &whole
                    .iter()
                    .map(|run| &run.environment)
                    .filter(|it| !it.is_empty())
                    .collect_vec(),
            ),
        }
    }

    pub fn warning(&self) -> Option<String> {
        (!self.mixed_options.is_empty()).then(|| {
            format!(
                "{} combines runs that were measured with different options",
                self.name
            )
        })
    }

    /// A warning if the machine changed between the runs, because pooling hides the effect of that change.
    pub fn change_warning(&self) -> Option<String> {
        let mut keys = self
            .varied
            .iter()
            .take(5)
            .map(|Difference { key, values }| {
                let mut values = values
                    .iter()
                    .map(|value| Environment::or_unset(value))
                    .unique();
                let shown = values
                    .by_ref()
                    .take(3)
                    .map(|value| format!("{value:.40}"))
                    .join(", ");
                format!("{key} ({shown}{})", values.next().map_or("", |_| ", ..."))
            });
        let path = self.run.path.to_string_lossy();
        let path = shlex::try_quote(&path).unwrap_or_default();
        (!self.varied.is_empty()).then(|| {
            format!(
                "{} combines runs that differ in {}; `mrbench history {path}` shows where that changed the cost",
                self.name,
                keys.join(", ")
            )
        })
    }

    pub fn clock(&self) -> Clock {
        self.run.clock()
    }

    pub fn title(&self) -> String {
        let provenance = self.run.provenance();
        let is_named_after_its_kernel = self.name == self.run.kernel()
            || (self.run.facts.lab.is_some() && self.name.starts_with(self.run.kernel()));
        match appended(&self.run) {
            _ if !is_named_after_its_kernel => format!("{}: {provenance}", self.name),
            Some(parameters) => format!("{provenance}, booted with {parameters}"),
            None => provenance,
        }
    }
}

fn appended(run: &Run) -> Option<&str> {
    run.facts.lab.as_ref()?.appended.as_deref()
}

/// Runs can be pooled if this is the same for them.
fn describe(run: &Run) -> String {
    let line = run
        .facts
        .lab
        .iter()
        .map(|lab| lab.kernel_command_line.clone());
    [run.provenance()].into_iter().chain(line).join(", ")
}

/// The last part of the path that helps to tell runs apart.
fn short_name(path: &Path) -> String {
    let folder = path
        .parent()
        .filter(|folder| path.ends_with(SUMMARY) && folder.file_name().is_some());
    printable(&files::name(folder.unwrap_or(path)))
}

/// Whether a `--runs` was stopped before it had made them all.
fn lacks_runs(runs: &[Run]) -> bool {
    let found = runs
        .iter()
        .filter_map(|run| run.facts.series.as_ref())
        .counts();
    found.iter().any(|(series, &count)| count < series.runs)
}

fn in_only_some_runs(runs: &[&Run]) -> Option<Cell> {
    let rows = runs.iter().flat_map(|run| &run.rows);
    let timed = rows.filter(|row| row.clock.is_time() && workload::is_judged(&row.cell));
    let workloads = group_by(timed.filter(|row| row.is_ok()), |&row| &row.cell.workload);
    workloads.into_values().find_map(|rows: Vec<&Row>| {
        let cells = group_by(rows, |&row| &row.cell).into_iter();
        let (fewest, most) = cells.minmax_by_key(|(_, rows)| rows.len()).into_option()?;
        (fewest.1.len() < most.1.len()).then(|| fewest.0.clone())
    })
}

/// The first run's facts, with the options of all runs. The pool is incomplete if any run is.
fn pool_facts(runs: &[Run]) -> Facts {
    let facts = || runs.iter().map(|run| &run.facts);
    let complete = facts().map(|facts| facts.complete);
    Facts {
        complete: complete
            .min_by_key(|&complete| (complete != Some(false), complete))
            .flatten(),
        options: facts()
            .rev()
            .flat_map(|facts| facts.options.clone())
            .collect(),
        series: None,
        other_regions: facts().filter_map(|facts| facts.other_regions).max(),
        layout: facts().map(|facts| facts.layout).max().flatten(),
        control_ns: stats::median(facts().filter_map(|facts| facts.control_ns)),
        control_spread: facts()
            .filter_map(|facts| facts.control_spread)
            .reduce(f64::min),
        pairing: facts()
            .map(|facts| facts.pairing.clone())
            .all_equal_value()
            .ok()
            .flatten(),
        ..runs[0].facts.clone()
    }
}

/// One environment for display, in which each key lists all its values.
fn pool_environments(runs: &[&Run]) -> Environment {
    let mut pooled = Environment::default();
    for key in runs.iter().flat_map(|run| run.environment.keys()).unique() {
        let values = runs
            .iter()
            .map(|run| run.environment.get(key).unwrap_or_default());
        pooled.set(key, values.unique().join(" / "));
    }
    pooled
}
