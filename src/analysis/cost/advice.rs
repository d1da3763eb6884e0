//! Advice on how to lower the cost. It uses only measured cells.

use super::fit::{Fit, by_size};
use super::startup::Ranking;
use crate::analysis::runs::PooledRuns;
use crate::analysis::runs::caveat;
use crate::memory::{self, Reach};
use crate::model::units::three_digits;
use crate::model::{Clock, Mode, NaturalFactor, Op, Registration, Row, Run, State};
use crate::workload::kinds::threads::TOUCH;
use crate::workload::{self, Axis, Role};
use itertools::Itertools;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Advice {
    pub name: String,
    pub device: String,
    pub kernel: String,
    pub clock: Clock,
    /// Why the figures are not a NIC's. `None` if they are.
    pub caveat: Option<String>,
    /// The options, such as `--cold`, that the cells were measured with.
    pub options: Vec<String>,
    pub fits: Vec<ModeFit>,
    pub crossovers: Vec<Crossover>,
    pub projection: Option<Projection>,
    /// The smallest measured size, if the requested size is below it. There is then no projection.
    pub smallest_measured_bytes: Option<u64>,
    pub ucx: Option<Ucx>,
    /// What registering the same size costs in the other modes.
    pub other_modes: Vec<ModeCost>,
    pub faults: PageFaults,
    pub startup: Option<Ranking>,
}

#[derive(Serialize)]
pub struct ModeCost {
    pub mode: Mode,
    pub size_bytes: u64,
    pub extrapolated: bool,
    pub ns: f64,
}

/// The page faults that a program pays for besides the registration.
#[derive(Serialize)]
pub struct PageFaults {
    /// Whether the measured registrations included the page faults.
    pub included: bool,
    pub size_bytes: u64,
    /// If they did not: the time for one thread to touch that much plain memory, if a run measured it.
    pub touch_ns: Option<f64>,
}

#[derive(Serialize)]
pub struct ModeFit {
    pub mode: Mode,
    pub op: Op,
    #[serde(flatten)]
    pub fit: Fit,
}

#[derive(Serialize)]
pub struct Crossover {
    pub mode: Mode,
    /// From this measured size up, registering and deregistering costs less than copying.
    pub from_bytes: Option<u64>,
    pub measured_bytes: (u64, u64),
}

/// The cost of registering one large buffer in base pages, and with each remedy.
#[derive(Serialize)]
pub struct Projection {
    pub size_bytes: u64,
    pub extrapolated: bool,
    pub largest_measured_bytes: u64,
    /// For base pages that lie as they come, as a program's do.
    pub plain_ns: f64,
    /// The factor by which `plain_ns` has been raised from the cost of the fixed layout, if it has.
    pub natural: Option<NaturalFactor>,
    pub huge_pages_ns: Option<f64>,
    pub threads: Option<Threads>,
}

#[derive(Serialize)]
pub struct Threads {
    pub count: u64,
    pub speed_up: f64,
    pub measured_bytes: u64,
    pub ns: f64,
}

/// The settings that give UCX our cost model. UCX can take only one straight line.
#[derive(Serialize)]
pub struct Ucx {
    #[serde(rename = "UCX_IB_MEM_REG_OVERHEAD")]
    pub overhead: String,
    #[serde(rename = "UCX_IB_MEM_REG_GROWTH")]
    pub growth: String,
    pub max_error: f64,
    /// UCX ignores the two settings unless its registration cache is off. This setting turns it off.
    pub only_with: &'static str,
    pub up_to_1_15_also_with: &'static str,
}

/// The rows of a run that have a figure, sorted by the role of their workload.
struct Figures<'a> {
    core: Vec<&'a Row>,
    copies: Vec<&'a Row>,
    threaded: Vec<&'a Row>,
    touches: Vec<&'a Row>,
    natural: Option<NaturalFactor>,
}

impl<'a> Figures<'a> {
    fn of(rows: &'a [Row]) -> Self {
        let mut figures = Self {
            core: Vec::new(),
            copies: Vec::new(),
            threaded: Vec::new(),
            touches: Vec::new(),
            natural: NaturalFactor::of(rows),
        };
        for row in rows.iter().filter(|row| row.typical().is_some()) {
            let declared = workload::declared(&row.cell.workload);
            match declared.role {
                // A hit in a cache says nothing of what registering costs.
                _ if row.cell.mode.registration.is_cached() => {}
                Role::Core => figures.core.push(row),
                Role::Control if declared.ops.contains(&row.cell.op) => figures.copies.push(row),
                _ if declared.axis != Axis::Threads || declared.recipe().is_some() => {}
                _ if row.cell.op == Op::REG => figures.threaded.push(row),
                _ if row.cell.op == TOUCH => figures.touches.push(row),
                _ => {}
            }
        }
        figures.core = figures
            .core
            .into_iter()
            .min_set_by_key(|row| row.cell.offset);
        figures
    }

    fn registrations(&self) -> impl Iterator<Item = &'a Row> {
        self.core
            .iter()
            .copied()
            .filter(|row| row.cell.op == Op::REG)
    }

    fn rows(&self, mode: &Mode, op: &Op) -> impl Iterator<Item = &'a Row> {
        self.core
            .iter()
            .copied()
            .filter(move |row| row.cell.mode == *mode && row.cell.op == *op)
    }

    fn fit(&self, mode: &Mode, op: &Op, may_split: bool) -> Option<Fit> {
        Fit::of_rows(self.rows(mode, op), may_split).filter(|fit| fit.is_tested)
    }

    fn crossover(&self, mode: &Mode) -> Option<Crossover> {
        let [reg, dereg] = [Op::REG, Op::DEREG].map(|op| by_size(self.rows(mode, &op)));
        let copies = by_size(
            self.copies
                .iter()
                .copied()
                .filter(|row| row.cell.mode == Mode::REFERENCE),
        );
        let wins = copies
            .into_iter()
            .filter_map(|(size, copy)| Some((size, reg.get(&size)? + dereg.get(&size)? < copy)));
        let wins: BTreeMap<u64, bool> = wins.collect();
        Some(Crossover {
            mode: mode.clone(),
            from_bytes: wins
                .iter()
                .rev()
                .take_while(|&(_, &wins)| wins)
                .last()
                .map(|(&size, _)| size),
            measured_bytes: wins.keys().copied().minmax().into_option()?,
        })
    }

    /// The registrations by several threads, at the largest size measured in this mode.
    fn threaded(&self, mode: &Mode) -> Vec<&'a Row> {
        self.threaded
            .iter()
            .copied()
            .filter(|row| row.cell.mode == *mode)
            .max_set_by_key(|row| (row.cell.size, std::cmp::Reverse(row.cell.held)))
    }

    /// The fitted cost of registering on one thread. It comes from the sweep or, without a sweep, from `threads`.
    fn model(&self, mode: &Mode) -> Option<Fit> {
        let alone = self
            .threaded(mode)
            .into_iter()
            .filter(|row| row.cell.threads == 1);
        self.fit(mode, &Op::REG, true)
            .or_else(|| Fit::of_rows(alone, false))
    }

    /// The cost `plain_ns`, scaled by the speed-up of the fastest number of threads.
    fn with_threads(&self, plain_ns: f64) -> Option<Threads> {
        let rows = self.threaded(&Mode::REFERENCE);
        let alone = rows.iter().find(|row| row.cell.threads == 1)?.typical()?;
        let several = rows
            .iter()
            .filter(|row| row.cell.threads > 1)
            .filter_map(|row| Some((&row.cell, row.typical()?)));
        let (cell, ns) = several.min_by(|(_, a), (_, b)| a.total_cmp(b))?;
        Some(Threads {
            count: cell.threads,
            speed_up: alone / ns,
            measured_bytes: cell.size,
            ns: plain_ns * ns / alone,
        })
    }

    /// The first kind of private huge pages that was measured.
    fn huge(&self) -> Option<(Mode, Fit)> {
        let kinds = memory::ALL
            .iter()
            .filter(|source| source.is_huge() && source.reach() == Reach::Private);
        kinds
            .map(|source| Mode::pinned(source.name()))
            .find_map(|mode| Some((mode.clone(), self.model(&mode)?)))
    }

    /// The mode that best shows what a program pays for base pages, and the factor that its large sizes then need.
    fn as_they_come(&self) -> (Mode, Option<NaturalFactor>) {
        match self.fit(&Mode::NATURAL, &Op::REG, true) {
            Some(_) => (Mode::NATURAL, None),
            None => (Mode::REFERENCE, self.natural),
        }
    }

    fn projection(&self, size: u64) -> Option<Projection> {
        let (mode, natural) = self.as_they_come();
        let natural = natural.filter(|_| size > NaturalFactor::MATTERS_ABOVE);
        let (plain, huge) = (
            self.model(&mode).filter(|fit| fit.reaches_down_to(size))?,
            self.huge()
                .map(|(_, fit)| fit)
                .filter(|fit| fit.reaches_down_to(size)),
        );
        let largest = huge
            .iter()
            .map(|fit| fit.largest_bytes)
            .fold(plain.largest_bytes, u64::min);
        let plain_ns = plain.predict(size) * natural.map_or(1.0, |it| it.factor);
        Some(Projection {
            size_bytes: size,
            extrapolated: size > largest,
            largest_measured_bytes: largest,
            plain_ns,
            natural,
            huge_pages_ns: huge.map(|huge| huge.predict(size)),
            threads: self.with_threads(plain_ns),
        })
    }

    /// The costs of the modes that [`Self::projection`] does not cover.
    fn other_modes(&self, size: u64) -> Vec<ModeCost> {
        let huge = self
            .huge()
            .map(|(mode, _)| mode)
            .filter(|_| self.projection(size).is_some());
        let modes = self
            .registrations()
            .chain(self.threaded.iter().copied())
            .map(|row| &row.cell.mode)
            .unique();
        let others = modes.filter(|&mode| {
            ![Mode::REFERENCE, Mode::NATURAL].contains(mode)
                && Some(mode) != huge.as_ref()
                && mode.registration.has_size()
        });
        others
            .filter_map(|mode| {
                let fit = self.model(mode).filter(|fit| fit.reaches_down_to(size))?;
                Some(ModeCost {
                    mode: mode.clone(),
                    size_bytes: size,
                    extrapolated: size > fit.largest_bytes,
                    ns: fit.predict(size),
                })
            })
            .collect()
    }

    fn page_faults(&self, size: u64) -> PageFaults {
        let alone = self
            .touches
            .iter()
            .filter(|row| row.cell.threads == 1 && row.cell.mode == Mode::REFERENCE);
        let largest = alone.max_by_key(|row| row.cell.size);
        PageFaults {
            included: State::of_flags(self.flags()) != State::Touched,
            size_bytes: size,
            touch_ns: Fit::of_rows(largest.copied().into_iter(), false)
                .map(|fit| fit.predict(size)),
        }
    }

    fn flags(&self) -> impl Iterator<Item = &'a str> {
        self.registrations()
            .chain(self.threaded.iter().copied())
            .flat_map(Row::flags)
            .unique()
    }

    fn ucx(&self) -> Option<Ucx> {
        let fit = self.fit(&self.as_they_come().0, &Op::REG, false)?;
        fit.knows_the_fixed_cost().then_some(())?;
        Some(Ucx {
            overhead: format!("{}us", three_digits(fit.segments[0].fixed_ns / 1000.0)),
            growth: format!("{}ns", three_digits(fit.segments[0].per_byte_ns)),
            max_error: fit.max_error,
            only_with: "UCX_RCACHE_ENABLE=n",
            up_to_1_15_also_with: "UCX_IB_REG_METHODS=direct",
        })
    }
}

/// The size from which registering plain memory for one use is faster than copying it.
pub fn crossover(run: &Run) -> Option<Crossover> {
    Figures::of(&run.rows)
        .crossover(&Mode::REFERENCE)
        .filter(|_| run.clock().is_time())
}

/// The run's workloads from which no advice is drawn.
pub fn unused_workloads(run: &Run) -> Vec<&str> {
    let names = run
        .rows
        .iter()
        .map(|row| row.cell.workload.as_str())
        .unique();
    names
        .filter(|name| {
            let declared = workload::declared(name);
            declared.role == Role::Scenario && declared.axis != Axis::Threads
        })
        .collect()
}

/// `size` is the buffer to project for. The error says why there is no advice.
pub fn advise(runs: &PooledRuns, size: u64) -> Result<Advice, &'static str> {
    if runs.warning().is_some() {
        return Err("its runs were measured with different options");
    } else if !runs.run.has_true_costs() {
        return Err("its calls were sampled, which slows them down");
    }
    let (run, figures) = (&runs.run, Figures::of(&runs.run.rows));
    // Instruction counts are not times. UCX cannot use them, and they leave out the cache misses that make up most of a
    // copy.
    let is_time = run.clock().is_time();
    let (mut fits, mut crossovers) = (Vec::new(), Vec::new());
    let modes = figures.registrations().map(|row| &row.cell.mode).unique();
    for mode in modes.filter(|mode| mode.registration.has_size()) {
        for op in [Op::REG, Op::DEREG] {
            fits.extend(figures.fit(mode, &op, true).map(|fit| ModeFit {
                mode: mode.clone(),
                op,
                fit,
            }));
        }
        if is_time && mode.registration == Registration::Pinned {
            crossovers.extend(figures.crossover(mode));
        }
    }
    let projection = figures.projection(size);
    let too_large = figures
        .model(&figures.as_they_come().0)
        .filter(|fit| !fit.reaches_down_to(size));
    let (other_modes, faults, startup) = (
        figures.other_modes(size),
        figures.page_faults(size),
        Ranking::of(run),
    );
    if fits.is_empty()
        && crossovers.is_empty()
        && projection.is_none()
        && other_modes.is_empty()
        && startup.is_none()
    {
        return Err(match too_large {
            Some(_) => "all its sizes are above --size, and nothing is projected downwards",
            None => "it has too few sizes to fit a cost to",
        });
    }
    Ok(Advice {
        name: runs.name.clone(),
        device: run.device().into(),
        kernel: run.kernel().into(),
        clock: run.clock(),
        caveat: caveat(run),
        options: figures.flags().map(String::from).collect(),
        fits,
        crossovers,
        projection,
        smallest_measured_bytes: too_large.map(|fit| fit.smallest_bytes),
        ucx: figures
            .ucx()
            .filter(|_| is_time && caveat(run).is_none() && !faults.included),
        other_modes,
        faults,
        startup,
    })
}
