//! What to do about the cost, worked out from measured cells alone.

use super::Side;
use super::fit::Fit;
use crate::results::{Clock, Row, distinct};
use serde::Serialize;

#[derive(Serialize)]
pub struct Advice {
    pub name: String,
    pub device: String,
    pub kernel: String,
    #[serde(serialize_with = "clock_name")]
    pub clock: Clock,
    /// Present unless the figures are a NIC's.
    pub caveat: Option<String>,
    /// The options, such as `--cold`, that the sweep's cells were measured with.
    pub options: Vec<String>,
    pub fits: Vec<ModeFit>,
    pub crossovers: Vec<Crossover>,
    pub projection: Option<Projection>,
    pub ucx: Option<Ucx>,
}

fn clock_name<S: serde::Serializer>(clock: &Clock, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(clock.name())
}

#[derive(Serialize)]
pub struct ModeFit {
    pub mode: String,
    pub op: String,
    #[serde(flatten)]
    pub fit: Fit,
}

#[derive(Serialize)]
pub struct Crossover {
    pub mode: String,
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
    pub plain_ns: f64,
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

/// UCX's model is a single line.
#[derive(Serialize)]
pub struct Ucx {
    #[serde(rename = "UCX_IB_MEM_REG_OVERHEAD")]
    pub overhead: String,
    #[serde(rename = "UCX_IB_MEM_REG_GROWTH")]
    pub growth: String,
    pub max_error: f64,
}

struct Cells<'a>(&'a [Row]);

impl<'a> Cells<'a> {
    fn of(&self, workload: &'a str, op: &'a str) -> impl Iterator<Item = (&'a Row, f64)> + use<'a> {
        let rows = self
            .0
            .iter()
            .filter(move |row| row.cell.workload == workload && row.cell.op == op);
        rows.filter_map(|row| Some((row, row.typical()?)))
    }

    /// One cost for each size, rising. Of several offsets, the smallest is used.
    fn points(&self, workload: &'a str, mode: &str, op: &'a str) -> Vec<(u64, f64)> {
        let mut rows: Vec<_> = self
            .of(workload, op)
            .filter(|(row, _)| row.cell.mode == mode)
            .collect();
        rows.sort_by_key(|(row, _)| (row.cell.size, row.cell.offset));
        rows.dedup_by_key(|(row, _)| row.cell.size);
        rows.into_iter()
            .map(|(row, ns)| (row.cell.size, ns))
            .collect()
    }

    fn crossover(&self, mode: &str) -> Option<Crossover> {
        let [reg, dereg] = ["reg", "dereg"].map(|op| self.points("sweep", mode, op));
        let at = |points: &[(u64, f64)], size| {
            Some(points[points.binary_search_by_key(&size, |point| point.0).ok()?].1)
        };
        let copies = self.points("copy", "plain", "copy").into_iter();
        let wins: Vec<_> = copies
            .filter_map(|(size, copy)| Some((size, at(&reg, size)? + at(&dereg, size)? < copy)))
            .collect();
        let from_bytes = wins
            .iter()
            .rev()
            .take_while(|(_, wins)| *wins)
            .last()
            .map(|&(size, _)| size);
        Some(Crossover {
            mode: mode.into(),
            from_bytes,
            measured_bytes: (wins.first()?.0, wins.last()?.0),
        })
    }

    /// The `threads` workload's registrations of the largest size in this mode: threads, size, cost.
    fn threaded(&self, mode: &str) -> Vec<(u64, u64, f64)> {
        let rows = || {
            self.of("threads", "reg")
                .filter(|(row, _)| row.cell.mode == mode)
        };
        let largest = rows().map(|(row, _)| row.cell.size).max();
        rows()
            .filter(|(row, _)| Some(row.cell.size) == largest)
            .map(|(row, ns)| (row.cell.threads, row.cell.size, ns))
            .collect()
    }

    /// One thread's cost for `size`, and the largest size that it rests on: by the sweep's fit or,
    /// without a sweep, in proportion to the `threads` workload.
    fn cost(&self, mode: &str, size: u64) -> Option<(f64, u64)> {
        let fitted = Fit::of(&self.points("sweep", mode, "reg"), true)
            .map(|fit| (fit.predict(size), fit.largest_bytes));
        fitted.or_else(|| {
            let (_, measured, ns) = self
                .threaded(mode)
                .into_iter()
                .find(|&(threads, ..)| threads == 1)?;
            Some((ns * size as f64 / measured as f64, measured))
        })
    }

    fn projection(&self, size: u64) -> Option<Projection> {
        let (plain_ns, largest) = self.cost("plain", size)?;
        let huge = ["contiguous", "hugetlb-2m", "hugetlb-1g"]
            .into_iter()
            .find_map(|mode| self.cost(mode, size));
        let threaded = self.threaded("plain");
        let alone = threaded.iter().find(|&&(threads, ..)| threads == 1);
        let fastest = threaded
            .iter()
            .filter(|&&(threads, ..)| threads > 1)
            .min_by(|a, b| a.2.total_cmp(&b.2));
        let threads = alone
            .zip(fastest)
            .map(|(alone, &(count, measured_bytes, ns))| Threads {
                count,
                speed_up: alone.2 / ns,
                measured_bytes,
                ns: plain_ns * ns / alone.2,
            });
        let largest = huge.map_or(largest, |huge| huge.1.min(largest));
        Some(Projection {
            size_bytes: size,
            extrapolated: size > largest,
            largest_measured_bytes: largest,
            plain_ns,
            huge_pages_ns: huge.map(|huge| huge.0),
            threads,
        })
    }
}

/// None if the side has too few cells to say anything. `size` is the buffer to project for.
pub fn advise(side: &Side, size: u64) -> Option<Advice> {
    let (run, cells) = (&side.run, Cells(&side.run.rows));
    let modes = distinct(
        cells
            .of("sweep", "reg")
            .map(|(row, _)| row.cell.mode.as_str()),
    );
    let fit = |mode: &str, op: &'static str| {
        Some(ModeFit {
            mode: mode.into(),
            op: op.into(),
            fit: Fit::of(&cells.points("sweep", mode, op), true)?,
        })
    };
    // Instructions are not time: UCX cannot use them, and they miss the cache misses that a copy consists of.
    let is_time = run.clock() != Clock::Counted;
    let ucx = Fit::of(&cells.points("sweep", "plain", "reg"), false)
        .filter(|_| is_time)
        .map(|fit| Ucx {
            overhead: format!(
                "{}us",
                crate::units::three_digits(fit.segments[0].fixed_ns / 1000.0)
            ),
            growth: format!(
                "{}ns",
                crate::units::three_digits(fit.segments[0].per_byte_ns)
            ),
            max_error: fit.max_error,
        });
    let pinned = modes
        .iter()
        .filter(|mode| is_time && !mode.starts_with("odp"));
    let advice = Advice {
        name: side.name.clone(),
        device: run.device().into(),
        kernel: run.kernel().into(),
        clock: run.clock(),
        caveat: run.caveat(),
        options: distinct(
            cells
                .of("sweep", "reg")
                .flat_map(|(row, _)| row.noted_options())
                .map(String::from),
        ),
        fits: modes
            .iter()
            .flat_map(|mode| [fit(mode, "reg"), fit(mode, "dereg")])
            .flatten()
            .collect(),
        crossovers: pinned.filter_map(|mode| cells.crossover(mode)).collect(),
        projection: cells.projection(size),
        ucx,
    };
    (!advice.fits.is_empty() || !advice.crossovers.is_empty() || advice.projection.is_some())
        .then_some(advice)
}
