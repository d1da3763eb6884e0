//! Two sides, cell by cell.

use super::verdict::{self, Judge};
use super::{Call, Difference, Side, Verdict, differences};
use crate::error::{Error, Result};
use crate::results::{Cell, Clock, Environment, Row, Status, distinct, stats};
use std::collections::HashMap;

/// Where the typical interval reaches this far above its ratio, silence proves nothing.
const BLIND: f64 = 1.5;

#[derive(Clone)]
pub struct Request {
    /// In percent.
    pub threshold: f64,
    /// BASE's mode and NEW's. Empty to compare each mode with itself.
    pub modes: Vec<(String, String)>,
}

/// A cell that both sides measured.
pub struct Pair {
    pub cell: Cell,
    /// Pairs with one line differ only in size.
    pub line: String,
    pub base: f64,
    pub new: f64,
    pub(super) base_rounds: Vec<f64>,
    pub(super) new_rounds: Vec<f64>,
    pub interval: Option<(f64, f64)>,
    /// False where there were too few rounds for the rank test.
    pub tested: bool,
    pub call: Call,
}

impl Pair {
    pub fn ratio(&self) -> f64 {
        self.new / self.base
    }
}

/// A cell that at most one side measured, and on which the sides disagree. None is absent.
pub struct Unpaired {
    pub cell: Cell,
    pub base: Option<Row>,
    pub new: Option<Row>,
}

impl Unpaired {
    pub fn broke(&self) -> bool {
        let status = |row: &Option<Row>| row.as_ref().map(|row| row.status);
        (status(&self.base), status(&self.new)) == (Some(Status::Ok), Some(Status::Failed))
    }
}

pub struct Comparison<'a> {
    pub base: &'a Side,
    pub new: &'a Side,
    pub threshold: f64,
    pub verdict: Verdict,
    /// Sorted by line, then size.
    pub pairs: Vec<Pair>,
    pub unpaired: Vec<Unpaired>,
    /// The geometric mean of the ratios of each workload, mode and op, and their number.
    pub means: Vec<(String, f64, usize)>,
    pub drift: Option<(f64, f64)>,
    /// How far above its ratio the typical interval reaches, as a factor.
    pub reach: Option<f64>,
    pub differences: Option<Vec<Difference>>,
    pub warnings: Vec<String>,
}

impl Comparison<'_> {
    /// The clock of the figures. One side may not know its own.
    pub fn clock(&self) -> Clock {
        self.new.clock()
    }
}

pub fn compare<'a>(base: &'a Side, new: &'a Side, request: &Request) -> Result<Comparison<'a>> {
    let mut warnings = check_clocks(base, new)?;
    let (mut pairs, unpaired) = pair_up(base, new, &request.modes, &mut warnings);
    if pairs.is_empty() && !unpaired.iter().any(Unpaired::broke) {
        return Err(nothing_shared(base, new));
    }
    let order: HashMap<_, _> = distinct(pairs.iter().map(|pair| pair.line.clone()))
        .into_iter()
        .zip(0..)
        .collect();
    pairs.sort_by_key(|pair| (order[&pair.line], pair.cell.size));

    let drift = verdict::drift(&base.run, &new.run);
    let margin = 1.0 + request.threshold / 100.0;
    let resolution_ns = base.run.resolution_ns.max(new.run.resolution_ns);
    Judge {
        margin,
        drift: drift.unwrap_or((1.0, 1.0)),
        clock: new.clock(),
        resolution_ns,
    }
    .call(&mut pairs);

    let means = means(&pairs);
    let reach = stats::median(
        pairs
            .iter()
            .filter_map(|pair| Some(pair.interval?.1 / pair.ratio())),
    );
    let any = |call| pairs.iter().any(|pair| pair.call == call);
    let verdict = if any(Call::Slower) || unpaired.iter().any(Unpaired::broke) {
        Verdict::Regression
    } else if any(Call::Unsure)
        || means.iter().any(|&(_, mean, _)| mean > margin)
        || reach > Some(BLIND.max(margin))
    {
        Verdict::TooNoisy
    } else {
        Verdict::NoRegression
    };

    let differences = differences(&[&base.run.environment, &new.run.environment]);
    warnings.extend(option_warnings(base, new, differences.as_deref()));
    let threshold = request.threshold;
    Ok(Comparison {
        base,
        new,
        threshold,
        verdict,
        pairs,
        unpaired,
        means,
        drift,
        reach,
        differences,
        warnings,
    })
}

fn check_clocks(base: &Side, new: &Side) -> Result<Vec<String>> {
    let clocks = [base.clock(), new.clock()];
    if clocks[0] == clocks[1] {
        Ok(Vec::new())
    } else if clocks.contains(&Clock::Unknown) && !clocks.contains(&Clock::Counted) {
        Ok(vec![
            "one side does not name its clock; the two are taken to be the same".into(),
        ])
    } else {
        Err(Error::new(format!(
            "cannot compare the {} clock with the {} clock",
            clocks[0].name(),
            clocks[1].name()
        ))
        .hint(format!("BASE is {}", base.title()))
        .hint(format!("NEW is {}", new.title()))
        .hint("measure both sides on hardware, both in the lab, or both with lab --counted"))
    }
}

fn nothing_shared(base: &Side, new: &Side) -> Error {
    let describe = |side: &Side| {
        let good = || side.run.rows.iter().filter(|row| row.status == Status::Ok);
        let mut lines = distinct(good().map(|row| row.cell.line()));
        lines.truncate(8);
        let sizes = || good().map(|row| row.cell.size);
        let range = sizes()
            .min()
            .zip(sizes().max())
            .map(|(low, high)| crate::units::size_range(low, high));
        range.map_or("nothing".into(), |range| {
            format!("{range}: {}", lines.join("; "))
        })
    };
    Error::new("the two sides have measured no cell in common")
        .hint(format!("BASE has {}", describe(base)))
        .hint(format!("NEW has {}", describe(new)))
        .hint("measure the same sizes and offset, and check --modes (plain:contiguous compares two modes)")
}

/// A side's rows under the names by which they are matched.
fn keyed<'a>(
    side: &'a Side,
    modes: &[(String, String)],
    pick: fn(&(String, String)) -> &String,
) -> Vec<(Cell, &'a Row)> {
    let rows = || side.run.rows.iter();
    if modes.is_empty() {
        return rows().map(|row| (row.cell.clone(), row)).collect();
    }
    let of = |both: &(String, String)| {
        let mode = if both.0 == both.1 {
            both.0.clone()
        } else {
            format!("{}:{}", both.0, both.1)
        };
        let picked = rows().filter(|row| row.cell.mode == *pick(both));
        picked
            .map(|row| {
                (
                    Cell {
                        mode: mode.clone(),
                        ..row.cell.clone()
                    },
                    row,
                )
            })
            .collect::<Vec<_>>()
    };
    modes.iter().flat_map(of).collect()
}

fn pair_up(
    base: &Side,
    new: &Side,
    modes: &[(String, String)],
    warnings: &mut Vec<String>,
) -> (Vec<Pair>, Vec<Unpaired>) {
    let sides = [
        keyed(base, modes, |both| &both.0),
        keyed(new, modes, |both| &both.1),
    ];
    let [in_base, in_new] = sides.each_ref().map(|rows| {
        rows.iter()
            .map(|(cell, row)| (cell, *row))
            .collect::<HashMap<_, _>>()
    });
    let (mut pairs, mut unpaired, mut mixed) = (Vec::new(), Vec::new(), false);
    for cell in distinct(sides.iter().flatten().map(|(cell, _)| cell)) {
        let (base, new) = (in_base.get(cell).copied(), in_new.get(cell).copied());
        let figures = base
            .zip(new)
            .and_then(|(base, new)| Some((base, new, base.typical()?, new.typical()?)));
        if let Some((base, new, base_ns, new_ns)) = figures {
            let medians = base.stats.median.is_some() && new.stats.median.is_some();
            // Like with like: where one side has only a mean, the other's mean is used.
            let by_means = base.stats.mean.zip(new.stats.mean).filter(|_| !medians);
            mixed |= !medians && by_means.is_none();
            let rounds = |row: &Row| {
                if by_means.is_some() && row.stats.median.is_some() {
                    Vec::new()
                } else {
                    row.round_medians.clone()
                }
            };
            let (base_ns, new_ns) = by_means.unwrap_or((base_ns, new_ns));
            pairs.push(Pair {
                cell: cell.clone(),
                line: cell.line(),
                base: base_ns,
                new: new_ns,
                base_rounds: rounds(base),
                new_rounds: rounds(new),
                interval: None,
                tested: false,
                call: Call::NoChange,
            });
        } else if [base, new]
            .into_iter()
            .flatten()
            .any(|row| row.status != Status::Unsupported)
        {
            unpaired.push(Unpaired {
                cell: cell.clone(),
                base: base.cloned(),
                new: new.cloned(),
            });
        }
    }
    if mixed {
        warnings.push(
            "one side has only means and the other only medians, and those are compared".into(),
        );
    }
    (pairs, unpaired)
}

fn means(pairs: &[Pair]) -> Vec<(String, f64, usize)> {
    let group = |pair: &Pair| {
        Cell {
            offset: 0,
            threads: 1,
            held: 0,
            ..pair.cell.clone()
        }
        .line()
    };
    let mut ratios: HashMap<String, Vec<f64>> = HashMap::new();
    pairs
        .iter()
        .for_each(|pair| ratios.entry(group(pair)).or_default().push(pair.ratio()));
    let mean = |name: String| {
        let ratios = &ratios[&name];
        (name, stats::geometric_mean(ratios), ratios.len())
    };
    distinct(pairs.iter().map(group))
        .into_iter()
        .map(mean)
        .collect()
}

fn option_warnings(base: &Side, new: &Side, differences: Option<&[Difference]>) -> Vec<String> {
    let shown = |value: &str| {
        if value.is_empty() {
            "unset".to_owned()
        } else {
            value.to_owned()
        }
    };
    let warn = |name: &str, base: &str, new: &str| {
        format!(
            "the sides measured different things: {name} is {} in BASE and {} in NEW",
            shown(base),
            shown(new)
        )
    };
    let mut warnings: Vec<_> = base.warning().into_iter().chain(new.warning()).collect();
    for Difference { key, values } in differences.unwrap_or_default() {
        let name = key
            .strip_prefix(Environment::OPTION)
            .or(["build", "front"].contains(&key.as_str()).then_some(key));
        warnings.extend(name.map(|name| warn(name, &values[0], &values[1])));
    }
    if differences.is_none() {
        // A bare summary still names its options in its notes.
        let [base, new] = [base, new].map(|side| side.run.noted_options().join(" "));
        warnings.extend((base != new).then(|| warn("the list of options", &base, &new)));
    }
    let incomplete = [("BASE", base), ("NEW", new)]
        .into_iter()
        .filter(|(_, side)| side.run.is_incomplete());
    warnings.extend(incomplete.map(|(name, _)| format!("{name} is incomplete")));
    warnings
}
