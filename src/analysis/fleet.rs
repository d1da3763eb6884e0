//! Each host of a fleet against the fleet's median. This module chooses the sides, and `compare` judges them.

use crate::analysis::gate::capacity::{self, is_capacity};
use crate::analysis::gate::compare::{Comparison, compare};
use crate::analysis::gate::device::{DeviceLoss, device_loss};
use crate::analysis::gate::verdict::{Change, Criteria, Verdict};
use crate::analysis::runs::{Difference, PooledRuns, differing_keys};
use crate::model::{Clock, Error, Result, Row, Run, group_by, stats, units};
use crate::sys::files;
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
    /// The band that has the highest ratio.
    pub worst: Option<PartRatio>,
    /// How many cells failed or were unsupported on this host, although most of the fleet measured them.
    pub missing_cells: usize,
    /// How many cells this host was not asked for, although most of the fleet measured them.
    pub absent_cells: usize,
    pub outlier: bool,
    /// A figure is too high for a pass, but its runs cannot rule out noise.
    pub looks_slower: bool,
    /// The high figure is the average of a whole band, so one stall cannot explain it.
    pub too_noisy: bool,
    pub incomplete: bool,
    pub differs: Vec<Deviation>,
    /// Why `compare` did not pass this host, in sentences.
    pub findings: Vec<String>,
    /// The device that it should have had.
    pub lost_device: Option<String>,
}

/// A part is a band of sizes of one line, or a ceiling.
pub struct PartRatio {
    pub part: String,
    pub ratio: f64,
}

impl Serialize for PartRatio {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.part, self.ratio).serialize(serializer)
    }
}

#[derive(Serialize)]
pub struct Deviation {
    pub key: String,
    pub value: String,
    pub majority: String,
}

/// Outliers first, then from slowest to fastest. `describe` says why a host did not pass.
pub fn rank(
    hosts: &[PooledRuns],
    criteria: &Criteria,
    describe: impl Fn(&Comparison) -> Vec<String>,
) -> Result<Vec<Member>> {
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
        return Ok(Vec::new());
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
    find_deviations(&mut members, hosts);
    members.sort_by(|a, b| {
        b.outlier
            .cmp(&a.outlier)
            .then(b.ratio.unwrap_or(0.0).total_cmp(&a.ratio.unwrap_or(0.0)))
    });
    Ok(members)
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

/// A made-up host: for each cell that at least half of the hosts measured, it has the median host's row. Of two middle
/// hosts it takes the faster, so that a fleet of two works. `runs` is not empty.
fn median_host(runs: &[&Run]) -> PooledRuns {
    let measured = runs.iter().flat_map(|run| {
        let cells = group_by(&run.rows, |row| capacity::without_result(&row.cell)).into_iter();
        cells.map(|(cell, rows)| (cell, capacity::typical(rows.into_iter())))
    });
    let cells = measured.filter(|(_, row)| row.typical().is_some());
    let cells = group_by(cells, |(cell, _)| cell.clone()).into_values();
    let rows = cells
        .filter(|rows| 2 * rows.len() >= runs.len())
        .map(|rows| {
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
                .sorted_by(|a, b| cost(a).total_cmp(&cost(b)))
                .collect_vec();
            rows[(rows.len() - 1) / 2].clone()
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
        self.too_noisy = !self.outlier && judged.has_risen();
        if self.outlier || self.too_noisy {
            self.findings = describe(found);
        }
        self.missing_cells = found.unpaired.iter().filter(|it| it.now_fails()).count();
        self.absent_cells = found.lost_cells().count();
        let mut changes = judged.bands.iter().map(|it| judged.summary_of(it).change);
        self.looks_slower = changes.contains(&Change::Unsure);

        let ceilings = found.capacities.iter().map(|pair| PartRatio {
            part: pair.line.clone(),
            ratio: pair.ratio().recip(),
        });
        let cells = judged.bands.iter().flat_map(|band| judged.cells_of(band));
        let ratios = cells.map(|it| it.judgement.main.ratio);
        let ratios = ratios
            .chain(ceilings.clone().map(|it| it.ratio))
            .collect_vec();
        self.ratio = (!ratios.is_empty()).then(|| stats::geometric_mean(&ratios));
        let bands = judged.bands.iter().map(|band| {
            let cells = judged.cells_of(band);
            let [first, last] = [&cells[0].pair, &cells[cells.len() - 1].pair];
            PartRatio {
                part: format!(
                    "{}, {}",
                    first.line,
                    units::size_range(first.cell.size, last.cell.size)
                ),
                ratio: band.judgement.main.ratio,
            }
        });
        self.worst = bands
            .chain(ceilings)
            .min_by(|a, b| b.ratio.total_cmp(&a.ratio));
    }
}

fn find_deviations(members: &mut [Member], hosts: &[PooledRuns]) {
    for Difference { key, values } in
        differing_keys(&hosts.iter().map(|host| &host.run.environment).collect_vec())
    {
        let majority = values
            .iter()
            .counts()
            .into_iter()
            .find(|&(_, votes)| 2 * votes > values.len());
        let Some((majority, _)) = majority.filter(|_| key != "host") else {
            continue;
        };
        for (member, value) in members
            .iter_mut()
            .zip(&values)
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
            &PooledRuns::by_series(runs),
            &Criteria::new(25.0, None),
            |_| Vec::new(),
        );
        let flagged = members.unwrap().into_iter().filter(|member| member.outlier);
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
    fn two_hosts_are_enough_and_a_cell_counts_if_half_have_it() {
        assert_eq!(outliers(&[[10.0; 2], [99.0; 2]]), ["1: plain reg, 4 KiB"]);
        assert_eq!(outliers(&[[10.0; 2], [10.0; 2], [10.0, 0.0]]).len(), 1);
        assert!(outliers(&[[10.0; 2], [10.0, 0.0], [10.0, 0.0]]).is_empty());
    }
}
