//! How runs fall into hosts and nights. Only the runs of one host are ever pooled, and `rows.rs` does that boot by boot.

use super::pooled::PooledRuns;
use crate::model::{Error, Facts, Result, Run, group_by};
use crate::store::read::{self, Detail};
use crate::store::{ENVIRONMENT, SUMMARY};
use indexmap::IndexMap;
use itertools::Itertools;
use jiff::{SignedDuration, Timestamp};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// The ranks of one job start within this time.
const ONE_JOB: SignedDuration = SignedDuration::from_mins(1);
/// Runs that start within this time belong to one night.
pub const ONE_NIGHT: SignedDuration = SignedDuration::from_hours(12);

/// Groups the items by their host. Those that name none belong to the only host, or else have the empty name.
pub(super) fn by_host<T>(items: Vec<T>, facts: impl Fn(&T) -> &Facts) -> IndexMap<String, Vec<T>> {
    let mut named = items.iter().filter_map(|item| facts(item).host.as_ref());
    let only = named.all_equal_value().ok().cloned();
    group_by(items, |item| {
        let name = facts(item).host.as_ref().or(only.as_ref());
        name.cloned().unwrap_or_default()
    })
}

/// What one command measured on one host: a run, or the runs of one `--runs` or `--baseline`.
pub fn nights(runs: Vec<Run>) -> Vec<PooledRuns> {
    let groups = group_by(runs.into_iter().enumerate(), |(index, run)| {
        let series = run.facts.series.clone().ok_or(*index);
        let parent = run.path.parent().map(Path::to_owned);
        (series, parent, run.facts.host.clone())
    });
    let pooled = groups.into_iter().map(|((series, parent, _), runs)| {
        let runs = runs.into_iter().map(|(_, run)| run).collect_vec();
        let path = series.ok().and(parent).unwrap_or(runs[0].path.clone());
        PooledRuns::pool(&path, &runs)
    });
    pooled.collect()
}

/// Each host's nights, which are sorted by time. If no two hosts ever ran side by side, all are taken for one host whose name
/// changes, as a CI runner's does.
pub fn nights_by_host(
    nights: Vec<(Timestamp, PooledRuns)>,
) -> IndexMap<String, Vec<(Timestamp, PooledRuns)>> {
    let named = nights
        .iter()
        .filter_map(|(time, night)| Some((time, night.run.facts.host.as_ref()?)));
    let counts = named.clone().counts_by(|(_, host)| host);
    let ran_side_by_side = named.tuple_windows().any(|((before, a), (after, b))| {
        // Hosts that keep their names may be measured one after the other.
        let recurs = counts[a].max(counts[b]) > 1;
        a != b && after.duration_since(*before) < if recurs { ONE_NIGHT } else { ONE_JOB }
    });
    match ran_side_by_side {
        true => by_host(nights, |(_, night)| &night.run.facts),
        false => [(String::new(), nights)].into(),
    }
}

/// One side of a comparison, as the run folders of each host. A host is read only when it is needed, so a large cluster
/// takes little memory.
pub struct Hosts {
    pub path: PathBuf,
    /// Never empty, and neither is any list.
    folders: IndexMap<String, Vec<PathBuf>>,
}

impl Hosts {
    pub fn find(path: &Path) -> Result<Self> {
        let records = read::folders(path)?.into_iter().map(|folder| {
            let record = read::environment(&folder.join(ENVIRONMENT))?;
            Ok((read::facts(&record), folder))
        });
        let hosts = by_host(records.collect::<Result<_>>()?, |(facts, _)| facts);
        if let Some([(_, nameless), ..]) = hosts.get("").map(Vec::as_slice)
            && hosts.len() > 1
        {
            return Err(Error::new(format!(
                "{} has several hosts, and {} does not say which it is from",
                path.display(),
                nameless.display()
            ))
            .hint("restore its environment.csv, or move that run out of the folder"));
        }
        let folders = hosts.into_iter().map(|(name, runs)| {
            let folders = runs.into_iter().map(|(_, folder)| folder);
            (name, folders.collect())
        });
        Ok(Self {
            path: path.into(),
            folders: folders.collect(),
        })
    }

    /// Finds a side at each path. The first is BASE. A run that both BASE and another side hold is left out of each of the two
    /// that has other runs, as when NEW's folder lies inside BASE's.
    pub fn find_apart(paths: &[PathBuf]) -> Result<Vec<Self>> {
        let mut sides: Vec<_> = paths.iter().map(|path| Self::find(path)).try_collect()?;
        if let [base, later @ ..] = &mut sides[..] {
            let in_base = base.places();
            for side in later {
                base.leave_out(&side.places());
                side.leave_out(&in_base);
            }
        }
        Ok(sides)
    }

    fn places(&self) -> HashSet<PathBuf> {
        self.folders
            .values()
            .flatten()
            .map(|it| place(it))
            .collect()
    }

    fn leave_out(&mut self, places: &HashSet<PathBuf>) {
        let mut rest = self.folders.clone();
        rest.retain(|_, folders| {
            folders.retain(|folder| !places.contains(&place(folder)));
            !folders.is_empty()
        });
        if !rest.is_empty() {
            self.folders = rest;
        }
    }

    pub fn is_cluster(&self) -> bool {
        self.folders.len() > 1
    }

    pub fn names(&self) -> impl Iterator<Item = &String> + Clone {
        self.folders.keys()
    }

    /// The runs of this host, or `None` if the side has no such host.
    pub fn read(&self, host: &str) -> Option<Result<PooledRuns>> {
        let runs = read::all(&self.path, self.folders.get(host)?, Detail::Rounds);
        Some(runs.and_then(|runs| PooledRuns::single(&self.path, runs)))
    }

    /// The runs of all its hosts.
    pub fn runs(&self, detail: Detail) -> Result<Vec<Run>> {
        read::all(
            &self.path,
            &self.folders.values().flatten().cloned().collect_vec(),
            detail,
        )
    }
}

/// The same for all paths to one run.
fn place(run: &Path) -> PathBuf {
    let mut real = run.canonicalize().unwrap_or(run.into());
    if real.ends_with(SUMMARY) {
        real.pop();
    }
    real
}
