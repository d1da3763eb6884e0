//! Each host of a fleet against the fleet's median. This module chooses the sides, and `compare` judges them.

use crate::analysis::gate::capacity::{self, is_capacity};
use crate::analysis::gate::compare::{Comparison, PartRatio, compare};
use crate::analysis::gate::device::{DeviceLoss, device_loss};
use crate::analysis::gate::judged::BandRatio;
use crate::analysis::gate::verdict::{Change, Criteria, Verdict};
use crate::analysis::runs::{Difference, PooledRuns, differing_keys};
use crate::model::{Clock, Environment, Error, Result, Row, Run, group_by};
use crate::sys::files;
use indexmap::IndexSet;
use itertools::Itertools;
use serde::{Serialize, Serializer};

#[derive(Default, Serialize)]
pub struct Member {
    pub host: String,
    pub rank: Option<String>,
    pub folder: String,
    pub device: String,
    pub kernel: String,
    pub clock: Clock,
    /// The geometric mean of its cells over the fleet's medians.
    pub ratio: Option<f64>,
    #[serde(serialize_with = "as_pair")]
    pub worst: Option<PartRatio>,
    /// How many cells failed on this host, or were unsupported although another host measured them.
    pub missing_cells: usize,
    /// How many cells this host was not asked for, although most of the fleet measured them.
    pub absent_cells: usize,
    pub outlier: bool,
    /// A figure is too high for a pass, but its runs cannot rule out noise.
    pub too_noisy: bool,
    /// The fleet's median is slower than this host.
    pub faster: bool,
    /// The fleet's median looks slower than this host, but its runs cannot rule out noise.
    pub may_be_faster: bool,
    pub incomplete: bool,
    pub differs: Vec<Deviation>,
    /// Why `compare` did not pass this host, in sentences.
    pub findings: Vec<String>,
    /// The device that it should have had.
    pub lost_device: Option<String>,
}

fn as_pair<S: Serializer>(worst: &Option<PartRatio>, serializer: S) -> Result<S::Ok, S::Error> {
    worst
        .as_ref()
        .map(|it| (&it.part, it.ratio))
        .serialize(serializer)
}

#[derive(Serialize)]
pub struct Deviation {
    pub key: String,
    pub value: String,
    pub majority: String,
}

pub struct Fleet {
    /// Outliers first, then from slowest to fastest.
    pub members: Vec<Member>,
    /// If some hosts [lead](Member::leads): the keys in which all of those differ from all the others. Each has the
    /// values of the faster hosts, and then those of the others.
    pub groups: Option<Vec<Difference>>,
}

impl Fleet {
    pub fn verdict(&self) -> Verdict {
        if self.members.iter().any(|it| it.outlier || it.faster) {
            Verdict::Regression
        } else if self
            .members
            .iter()
            .any(|it| it.too_noisy || it.may_be_faster)
        {
            Verdict::TooNoisy
        } else {
            Verdict::NoRegression
        }
    }
}

/// `describe` says why a host did not pass.
pub fn rank(
    hosts: &[PooledRuns],
    criteria: &Criteria,
    describe: impl Fn(&Comparison) -> Vec<String>,
) -> Result<Fleet> {
    check_clocks(hosts)?;
    let runs = || hosts.iter().map(|host| &host.run);
    // The reference is the best device of any host. Even if most hosts have fallen back to a lesser one, those hosts are at
    // fault.
    let best = runs().reduce(|best, run| {
        if device_loss(run, best) == Some(DeviceLoss::Gone) {
            run
        } else {
            best
        }
    });
    let Some(best) = best else {
        return Ok(Fleet {
            members: Vec::new(),
            groups: None,
        });
    };
    let loss = |run: &Run| {
        device_loss(best, run).filter(|&loss| loss == DeviceLoss::Gone || criteria.strict)
    };
    let median = median_host(&runs().filter(|run| loss(run).is_none()).collect_vec());
    let mut members = hosts
        .iter()
        .map(|host| {
            let mut member = Member::of(&host.run);
            member.lost_device = loss(&host.run).map(|_| best.device().into());
            let found = compare(&median, host, criteria);
            match &found {
                Ok(found) => member.set_findings(found, &describe),
                Err(_) => {
                    member.findings = vec!["it has measured nothing that most hosts have".into()]
                }
            }
            member.outlier |= found.is_err() || member.incomplete || member.lost_device.is_some();
            member
        })
        .collect_vec();
    let differences = differing_keys(&runs().map(|run| &run.environment).collect_vec());
    let differences = differences
        .into_iter()
        .filter(|it| it.key != "host")
        .collect_vec();
    find_deviations(&mut members, &differences);
    let groups = members
        .iter()
        .any(Member::leads)
        .then(|| between_groups(&members, differences));
    members.sort_by(|a, b| {
        b.outlier
            .cmp(&a.outlier)
            .then(b.ratio.unwrap_or(0.0).total_cmp(&a.ratio.unwrap_or(0.0)))
    });
    Ok(Fleet { members, groups })
}

/// A sentence for each job of which some ranks have left no run.
pub fn missing_ranks(hosts: &[PooledRuns]) -> Vec<String> {
    let jobs = group_by(hosts.iter().map(|host| &host.run.facts), |&facts| {
        (&facts.job, facts.job_ranks)
    });
    let short = jobs.into_iter().filter_map(|((job, ranks), found)| {
        let (ranks, found) = (
            ranks?,
            found.iter().map(|facts| &facts.rank).unique().count(),
        );
        let job = job
            .as_ref()
            .map_or("a job".into(), |name| format!("job {name}"));
        (found < ranks)
            .then(|| format!("{job} had {ranks} ranks, but there are runs of only {found}"))
    });
    short.collect()
}

fn check_clocks(hosts: &[PooledRuns]) -> Result<()> {
    let Some((first, other)) = hosts
        .iter()
        .tuple_windows()
        .find(|(a, b)| a.clock() != b.clock())
    else {
        return Ok(());
    };
    let [(path, own), (first, theirs)] =
        [other, first].map(|host| (host.run.path.display(), host.clock().name()));
    Err(Error::new(format!(
        "{path} has the {own} clock, and {first} the {theirs}"
    ))
    .hint("a fleet's runs must share one clock"))
}

/// A made-up host: for each cell that at least half of the hosts were asked for, it has the median row of those that measured it. Of two middle
/// hosts it takes the faster, so that a fleet of two works. `runs` is not empty.
fn median_host(runs: &[&Run]) -> PooledRuns {
    let measured = runs.iter().flat_map(|run| {
        let cells = group_by(&run.rows, |row| capacity::without_result(&row.cell)).into_iter();
        cells.map(|(cell, rows)| (cell, capacity::typical(rows.into_iter())))
    });
    let cells = group_by(measured, |(cell, _)| cell.clone()).into_values();
    let rows = cells
        .filter(|rows| 2 * rows.len() >= runs.len())
        .filter_map(|rows| {
            let cost = |row: &Row| {
                if is_capacity(&row.cell) {
                    -(row.cell.size as f64)
                } else {
                    row.typical().unwrap_or(0.0)
                }
            };
            let rows = rows
                .into_iter()
                .map(|(_, row)| row)
                .filter(|row| row.typical().is_some())
                .sorted_by(|a, b| cost(a).total_cmp(&cost(b)))
                .collect_vec();
            Some(rows[rows.len().checked_sub(1)? / 2].clone())
        });
    let mut host = PooledRuns::pool("".as_ref(), &[Run::default()]);
    host.run.rows = rows.collect();
    let most = |facts: Vec<_>| {
        facts
            .into_iter()
            .counts()
            .into_iter()
            .max_by_key(|&(it, count)| (count, it))
    };
    host.run.facts.cpu =
        most(runs.iter().map(|run| &run.facts.cpu).collect()).and_then(|(it, _)| it.clone());
    host.run.facts.layout = runs.iter().filter_map(|run| run.layout()).min();
    host
}

impl Member {
    /// Whether it belongs to the faster of two groups, or may.
    pub fn leads(&self) -> bool {
        self.faster || self.may_be_faster
    }

    fn of(run: &Run) -> Self {
        Self {
            host: run
                .facts
                .host
                .clone()
                .unwrap_or_else(|| files::name(&run.path)),
            rank: run.facts.rank.clone(),
            folder: run.path.display().to_string(),
            device: run.device().into(),
            kernel: run.kernel().into(),
            clock: run.clock(),
            incomplete: run.is_incomplete(),
            ..Self::default()
        }
    }

    fn set_findings(&mut self, found: &Comparison, describe: impl Fn(&Comparison) -> Vec<String>) {
        let judged = &found.judged;
        self.outlier = found.verdict == Verdict::Regression;
        self.too_noisy = !self.outlier && (judged.looks_slower() || found.is_unlike);
        if self.outlier || self.too_noisy {
            self.findings = describe(found);
        }
        self.missing_cells = found.unpaired.iter().filter(|it| it.now_fails()).count();
        self.absent_cells = found.lost_cells().count();
        let margin = found.criteria.margin();
        let mut ceilings = found.capacities.iter().map(|it| it.change(margin));
        let is_lower = |band: &BandRatio| band.judgement.main.ratio * margin < 1.0;
        let swapped = (!self.outlier && judged.bands.iter().any(is_lower))
            .then(|| compare(found.new, found.base, &found.criteria).ok())
            .flatten();
        if let Some(Comparison { judged, .. }) = &swapped {
            let mut changes = judged.bands.iter().map(|it| judged.summary_of(it).change);
            self.faster = changes.any(|it| it == Change::Slower);
            self.may_be_faster = !self.faster && judged.looks_slower();
        }
        self.faster |= !self.outlier && ceilings.any(|it| it == Change::Larger);
        (self.ratio, self.worst) = (found.overall(), found.worst_part());
    }
}

/// `differences` has a value for each member.
fn between_groups(members: &[Member], differences: Vec<Difference>) -> Vec<Difference> {
    let between = differences
        .into_iter()
        .filter_map(|Difference { key, values }| {
            let [faster, others] = [true, false].map(|is_faster| {
                let own = members
                    .iter()
                    .zip(&values)
                    .filter(|(member, _)| member.leads() == is_faster);
                own.map(|(_, value)| Environment::or_unset(value))
                    .collect::<IndexSet<_>>()
            });
            faster.is_disjoint(&others).then(|| Difference {
                key,
                values: [faster, others]
                    .map(|values| values.iter().take(3).join(" / "))
                    .into(),
            })
        });
    between.collect()
}

fn find_deviations(members: &mut [Member], differences: &[Difference]) {
    for Difference { key, values } in differences {
        let majority = values
            .iter()
            .counts()
            .into_iter()
            .find(|&(_, votes)| 2 * votes > values.len());
        let Some((majority, _)) = majority else {
            continue;
        };
        for (member, value) in members
            .iter_mut()
            .zip(values)
            .filter(|&(_, value)| value != majority)
        {
            member.differs.push(Deviation {
                key: key.clone(),
                value: value.clone(),
                majority: majority.clone(),
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Cell, Stats, Status};

    /// Each host has a cost at 4 KiB and one at 1 GiB, where 0 is no figure. Returns those flagged.
    fn outliers(hosts: &[[f64; 2]]) -> Vec<String> {
        let mut runs = Vec::new();
        for (index, costs) in hosts.iter().enumerate() {
            let rows = [4096, 1 << 30]
                .into_iter()
                .zip(costs)
                .map(|(size, &ns)| Row {
                    cell: Cell {
                        size,
                        ..Cell::default()
                    },
                    stats: Stats {
                        median: Some(ns).filter(|&ns| ns > 0.0),
                        ..Stats::default()
                    },
                    status: if ns > 0.0 { Status::Ok } else { Status::Failed },
                    ..Row::default()
                });
            runs.push(Run {
                path: index.to_string().into(),
                rows: rows.collect(),
                ..Run::default()
            });
        }
        let members = rank(
            &crate::analysis::runs::nights(runs),
            &Criteria::new(25.0, None),
            |_| Vec::new(),
        );
        let flagged = members
            .unwrap()
            .members
            .into_iter()
            .filter(|member| member.outlier);
        flagged
            .map(|member| format!("{}: {}", member.host, member.worst.unwrap().part))
            .collect()
    }

    #[test]
    fn slow_pages_are_not_hidden_by_fast_calls() {
        assert_eq!(
            outliers(&[[10.0, 10.0], [10.0, 10.0], [5.0, 14.0]]),
            ["2: plain reg, 1 GiB"]
        );
    }

    #[test]
    fn an_outlier_is_past_the_threshold() {
        assert!(outliers(&[[10.0; 2], [10.0; 2], [12.0; 2]]).is_empty());
        assert_eq!(outliers(&[[10.0; 2], [15.0; 2]]).len(), 1);
    }

    #[test]
    fn two_hosts_are_enough_and_a_failure_counts_even_if_most_have_it() {
        assert_eq!(outliers(&[[10.0; 2], [99.0; 2]]), ["1: plain reg, 4 KiB"]);
        assert_eq!(outliers(&[[10.0; 2], [10.0; 2], [10.0, 0.0]]).len(), 1);
        assert_eq!(outliers(&[[10.0; 2], [10.0, 0.0], [10.0, 0.0]]).len(), 2);
    }
}
