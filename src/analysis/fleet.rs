//! Many hosts' runs against their own median.

use crate::analysis::runs::caveat;
use crate::analysis::runs::{Difference, differing_keys};
use crate::model::units::MIB;
use crate::model::{Cell, Clock, Environment, Error, Result, Run, stats};
use crate::sys::files;
use indexmap::IndexSet;
use itertools::Itertools;
use serde::{Serialize, Serializer};
use std::collections::BTreeMap;

/// How many robust standard deviations above the median make an outlier (Iglewicz and Hoaglin's rule).
const FAR: f64 = 3.5;
/// With fewer runs there is no majority to differ from.
pub const FEWEST: usize = 3;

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
    /// The part in which it stands out, or else its slowest.
    pub worst: Option<PartRatio>,
    /// Cells that it failed or lacks the support for, and that most of the fleet measured.
    pub missing_cells: usize,
    pub outlier: bool,
    pub incomplete: bool,
    pub differs: Vec<Deviation>,
}

/// A part is one line's small sizes, or its large ones.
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

/// One run's figure for the cell with this index, if it has one.
struct Figure {
    cell: usize,
    ns: Option<f64>,
}

/// One run's ratios to the fleet's medians, by the index of the part.
type PartRatios = BTreeMap<usize, f64>;

/// Keeps only the medians of each run, so that thousands fit in memory.
#[derive(Default)]
pub struct Fleet {
    cells: IndexSet<Cell>,
    figures: Vec<Vec<Figure>>,
    environments: Vec<Environment>,
    members: Vec<Member>,
    pub caveats: IndexSet<String>,
}

impl Fleet {
    pub fn add(&mut self, run: Run) -> Result<()> {
        if let Some(first) = self
            .members
            .first()
            .filter(|first| first.clock != run.clock())
        {
            let (path, own, theirs) = (run.path.display(), run.clock().name(), first.clock.name());
            return Err(Error::new(format!(
                "{path} has the {own} clock, and {} the {theirs}",
                first.folder
            ))
            .hint("a fleet's runs must share one clock"));
        }
        self.caveats.extend(caveat(&run));
        self.members.push(Member {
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
            ..Member::default()
        });
        let figures = run.rows.iter().map(|row| Figure {
            cell: self.cells.insert_full(row.cell.clone()).0,
            ns: row.typical(),
        });
        self.figures.push(figures.collect());
        self.environments.push(run.environment);
        Ok(())
    }

    /// Outliers first, then from slowest to fastest. `threshold` is the least slowdown to flag, in percent.
    pub fn rank(mut self, threshold: f64) -> Vec<Member> {
        let medians = self.medians();
        let mut parts = IndexSet::new();
        let part_of = self
            .cells
            .iter()
            .map(|cell| parts.insert_full(part_name(cell)).0)
            .collect_vec();
        let runs = self.figures.iter().zip(&mut self.members);
        let ratios = runs
            .map(|(figures, member)| member.set_against(figures, &medians, &part_of))
            .collect_vec();
        let bars = (0..parts.len())
            .map(|part| bar(&ratios, part).max(1.0 + threshold / 100.0))
            .collect_vec();
        let enough = self.members.len() >= FEWEST;
        for (member, own) in self.members.iter_mut().zip(&ratios) {
            let over_the_bar = slowest(own.iter().filter(|&(&part, &ratio)| ratio > bars[part]));
            member.outlier = enough && (member.missing_cells > 0 || over_the_bar.is_some());
            let worst = over_the_bar.or_else(|| slowest(own.iter()));
            member.worst = worst.map(|part| PartRatio {
                part: parts[part].clone(),
                ratio: own[&part],
            });
        }
        self.find_deviations();
        self.members.sort_by(|a, b| {
            b.outlier
                .cmp(&a.outlier)
                .then(b.ratio.unwrap_or(0.0).total_cmp(&a.ratio.unwrap_or(0.0)))
        });
        self.members
    }

    /// The median of each cell that more than half of the fleet measured.
    fn medians(&self) -> Vec<Option<f64>> {
        let mut values = vec![Vec::new(); self.cells.len()];
        for figure in self.figures.iter().flatten() {
            values[figure.cell].extend(figure.ns);
        }
        let medians = values.into_iter().map(|values| {
            if 2 * values.len() > self.members.len() {
                stats::median(values)
            } else {
                None
            }
        });
        medians.collect()
    }

    fn find_deviations(&mut self) {
        for Difference { key, values } in differing_keys(&self.environments.iter().collect_vec()) {
            let majority = values
                .iter()
                .counts()
                .into_iter()
                .find(|&(_, votes)| 2 * votes > values.len());
            let Some((majority, _)) = majority.filter(|_| key != "host") else {
                continue;
            };
            for (member, value) in self
                .members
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
}

impl Member {
    /// Sets the overall ratio and the missing cells, and returns the ratio of each part.
    fn set_against(
        &mut self,
        figures: &[Figure],
        medians: &[Option<f64>],
        part_of: &[usize],
    ) -> PartRatios {
        let (mut all, mut by_part) = (Vec::new(), BTreeMap::<usize, Vec<f64>>::new());
        for figure in figures {
            match (figure.ns, medians[figure.cell]) {
                (Some(ns), Some(median)) => {
                    all.push(ns / median);
                    by_part
                        .entry(part_of[figure.cell])
                        .or_default()
                        .push(ns / median);
                }
                (None, Some(_)) => self.missing_cells += 1,
                (_, None) => {}
            }
        }
        self.ratio = (!all.is_empty()).then(|| stats::geometric_mean(&all));
        by_part
            .into_iter()
            .map(|(part, ratios)| (part, stats::geometric_mean(&ratios)))
            .collect()
    }
}

/// Small and large sizes are judged apart, because a slow call and a slow page have different
/// causes, and either would be lost in the mean of both.
fn part_name(cell: &Cell) -> String {
    format!(
        "{}, {}",
        cell.line(),
        if cell.size < MIB {
            "under 1 MiB"
        } else {
            "from 1 MiB"
        }
    )
}

/// The ratio that is [`FAR`] from the fleet's, by the fleet's own scatter in this part.
fn bar(ratios: &[PartRatios], part: usize) -> f64 {
    let logs = ratios.iter().filter_map(|own| Some(own.get(&part)?.ln()));
    let centre = stats::median(logs.clone()).unwrap_or(0.0);
    let deviation = 1.4826 * stats::median(logs.map(|log| (log - centre).abs())).unwrap_or(0.0);
    (centre + FAR * deviation).exp()
}

/// The part with the highest ratio; of equals, the first.
fn slowest<'a>(ratios: impl Iterator<Item = (&'a usize, &'a f64)>) -> Option<usize> {
    ratios
        .min_by(|(_, a), (_, b)| b.total_cmp(a))
        .map(|(&part, _)| part)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Row, Stats};

    /// Each host has a cost at 4 KiB and one at 1 GiB, where 0 is no figure. Returns those flagged.
    fn outliers(hosts: &[[f64; 2]]) -> Vec<String> {
        let mut fleet = Fleet::default();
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
                    ..Row::default()
                });
            fleet
                .add(Run {
                    path: index.to_string().into(),
                    rows: rows.collect(),
                    ..Run::default()
                })
                .unwrap();
        }
        let flagged = fleet.rank(25.0).into_iter().filter(|member| member.outlier);
        flagged
            .map(|member| format!("{}: {}", member.host, member.worst.unwrap().part))
            .collect()
    }

    #[test]
    fn slow_pages_are_not_hidden_by_fast_calls() {
        assert_eq!(
            outliers(&[[10.0, 10.0], [10.0, 10.0], [5.0, 14.0]]),
            ["2: plain reg, from 1 MiB"]
        );
    }

    #[test]
    fn an_outlier_is_past_both_the_threshold_and_the_fleets_scatter() {
        assert!(outliers(&[[10.0; 2], [10.0; 2], [12.0; 2]]).is_empty());
        assert!(outliers(&[[6.0; 2], [8.0; 2], [10.0; 2], [12.0; 2], [15.0; 2]]).is_empty());
    }

    #[test]
    fn it_takes_a_majority() {
        assert!(outliers(&[[10.0; 2], [99.0; 2]]).is_empty());
        assert_eq!(outliers(&[[10.0; 2], [10.0; 2], [10.0, 0.0]]).len(), 1);
        assert!(outliers(&[[10.0; 2], [10.0, 0.0], [10.0, 0.0]]).is_empty());
    }
}
