//! Many hosts' runs against their own median.

use super::differences::is_incidental;
use crate::error::{Error, Result};
use crate::results::{Cell, Clock, Environment, Run, distinct, stats};
use crate::units::MIB;
use serde::Serialize;
use std::collections::HashMap;

/// How many robust standard deviations above the median make an outlier (Iglewicz and Hoaglin's rule).
const FAR: f64 = 3.5;
/// With fewer runs there is no majority to differ from.
pub const FEWEST: usize = 3;

#[derive(Serialize)]
pub struct Member {
    pub host: String,
    pub rank: Option<String>,
    pub folder: String,
    pub device: String,
    pub kernel: String,
    pub clock: &'static str,
    /// The geometric mean of its cells over the fleet's medians.
    pub ratio: Option<f64>,
    /// The part in which it stands out, or else its slowest, with that part's ratio.
    pub worst: Option<(String, f64)>,
    /// Cells that it failed or lacks the support for, and that most of the fleet measured.
    pub missing_cells: usize,
    pub outlier: bool,
    pub incomplete: bool,
    pub differs: Vec<Deviation>,
}

#[derive(Serialize)]
pub struct Deviation {
    pub key: String,
    pub value: String,
    pub majority: String,
}

/// Keeps only the medians of each run, so that thousands fit in memory.
#[derive(Default)]
pub struct Fleet {
    cells: HashMap<Cell, usize>,
    /// For each run, each cell's number and its figure if it has one.
    figures: Vec<Vec<(usize, Option<f64>)>>,
    environments: Vec<Environment>,
    members: Vec<Member>,
    clock: Clock,
    pub caveats: Vec<String>,
}

impl Fleet {
    pub fn add(&mut self, run: Run) -> Result<()> {
        if let Some(first) = self.members.first().filter(|_| run.clock() != self.clock) {
            return Err(Error::new(format!(
                "{} has the {} clock, and {} the {}",
                run.path.display(),
                run.clock().name(),
                first.folder,
                first.clock
            ))
            .hint("a fleet's runs must share one clock"));
        }
        self.clock = run.clock();
        self.caveats = distinct(self.caveats.drain(..).chain(run.caveat()));
        self.members.push(Member {
            host: run
                .environment
                .get("host")
                .map_or_else(|| crate::host::files::name(&run.path), String::from),
            rank: run.environment.get("rank").map(String::from),
            folder: run.path.display().to_string(),
            device: run.device().into(),
            kernel: run.kernel().into(),
            clock: run.clock().name(),
            ratio: None,
            worst: None,
            missing_cells: 0,
            outlier: false,
            incomplete: run.is_incomplete(),
            differs: Vec::new(),
        });
        let mut figures = Vec::with_capacity(run.rows.len());
        for row in run.rows {
            let (next, figure) = (self.cells.len(), row.typical());
            figures.push((*self.cells.entry(row.cell).or_insert(next), figure));
        }
        self.figures.push(figures);
        self.environments.push(run.environment);
        Ok(())
    }

    /// Outliers first, then from slowest to fastest. `threshold` is the least slowdown to flag, in percent.
    pub fn rank(mut self, threshold: f64) -> Vec<Member> {
        let medians = self.medians();
        let (part_names, part_of) = self.parts();
        let parts: Vec<HashMap<usize, f64>> = self
            .figures
            .iter()
            .zip(&mut self.members)
            .map(|(figures, member)| {
                let common = || {
                    figures
                        .iter()
                        .filter_map(|&(cell, figure)| Some((cell, figure, medians[cell]?)))
                };
                let mut ratios: HashMap<usize, Vec<f64>> = HashMap::new();
                common().for_each(|(cell, figure, median)| {
                    ratios
                        .entry(part_of[cell])
                        .or_default()
                        .extend(figure.map(|ns| ns / median))
                });
                ratios.retain(|_, ratios| !ratios.is_empty());
                let all: Vec<_> = common()
                    .filter_map(|(_, figure, median)| Some(figure? / median))
                    .collect();
                member.ratio = (!all.is_empty()).then(|| stats::geometric_mean(&all));
                member.missing_cells = common().filter(|(_, figure, _)| figure.is_none()).count();
                ratios
                    .into_iter()
                    .map(|(part, ratios)| (part, stats::geometric_mean(&ratios)))
                    .collect()
            })
            .collect();
        let bars: Vec<_> = (0..part_names.len())
            .map(|part| {
                let logs = || parts.iter().filter_map(|own| Some(own.get(&part)?.ln()));
                let centre = stats::median(logs()).unwrap_or(0.0);
                let deviation =
                    1.4826 * stats::median(logs().map(|log| (log - centre).abs())).unwrap_or(0.0);
                (centre + FAR * deviation)
                    .exp()
                    .max(1.0 + threshold / 100.0)
            })
            .collect();
        let enough = self.members.len() >= FEWEST;
        for (member, own) in self.members.iter_mut().zip(&parts) {
            let scored = own
                .iter()
                .map(|(&part, &ratio)| (ratio > bars[part], ratio, part));
            let worst =
                scored.max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)).then(b.2.cmp(&a.2)));
            member.outlier =
                enough && (member.missing_cells > 0 || worst.is_some_and(|(far, ..)| far));
            member.worst = worst.map(|(_, ratio, part)| (part_names[part].clone(), ratio));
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
        self.figures
            .iter()
            .flatten()
            .for_each(|&(cell, figure)| values[cell].extend(figure));
        values
            .into_iter()
            .map(|values| {
                if 2 * values.len() > self.members.len() {
                    stats::median(values)
                } else {
                    None
                }
            })
            .collect()
    }

    /// The parts' names, and each cell's part. Small and large sizes are judged apart, because a
    /// slow call and a slow page have different causes, and either would be lost in the mean of both.
    fn parts(&self) -> (Vec<String>, Vec<usize>) {
        let mut names = vec![String::new(); self.cells.len()];
        for (cell, &index) in &self.cells {
            names[index] = format!(
                "{}, {}",
                cell.line(),
                if cell.size < MIB {
                    "under 1 MiB"
                } else {
                    "from 1 MiB"
                }
            );
        }
        let parts = distinct(names.iter().cloned());
        let place: HashMap<_, _> = parts.iter().zip(0..).collect();
        let part_of = names.iter().map(|name| place[name]).collect();
        (parts, part_of)
    }

    fn find_deviations(&mut self) {
        let keys = distinct(
            self.environments
                .iter()
                .flat_map(|environment| environment.iter().map(|(key, _)| key)),
        );
        for key in keys
            .into_iter()
            .filter(|&key| !is_incidental(key) && key != "host")
        {
            let values: Vec<_> = self
                .environments
                .iter()
                .map(|environment| environment.get(key).unwrap_or_default())
                .collect();
            let mut votes: HashMap<&str, usize> = HashMap::new();
            values
                .iter()
                .for_each(|value| *votes.entry(value).or_default() += 1);
            let Some((majority, _)) = votes
                .into_iter()
                .find(|&(_, count)| 2 * count > values.len())
            else {
                continue;
            };
            for (member, value) in self
                .members
                .iter_mut()
                .zip(values)
                .filter(|&(_, value)| value != majority)
            {
                member.differs.push(Deviation {
                    key: key.into(),
                    value: value.into(),
                    majority: majority.into(),
                });
            }
        }
    }
}
