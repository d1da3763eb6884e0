//! What each workload's cells show, such as its slowest step or a drift.

use super::cost::summary::CostSummary;
use super::gate::estimate::Interval;
use super::gate::rule::WIDE;
use super::gate::verdict::Change;
use super::gate::verdict::Criteria;
use crate::model::{Cell, Mode, NaturalFactor, Op, Row, Run, Window, group_by};
use crate::workload::{self, Declaration, Ends, Figure, Finding, Shortcut};
use itertools::Itertools;
use serde::Serialize;

/// A list is empty unless the run has a workload that declares that kind of finding.
#[derive(Default, Serialize)]
pub struct Findings<'a> {
    pub cost: Option<CostSummary<'a>>,
    pub natural: Option<NaturalFactor>,
    pub slowest_steps: Vec<Of<'a, SlowestStep<'a>>>,
    pub bandwidths: Vec<Of<'a, Bandwidth>>,
    pub odp_totals: Vec<Of<'a, OdpTotal>>,
    pub speed_ups: Vec<Of<'a, SpeedUp>>,
    pub creep: Vec<Of<'a, Creep<'a>>>,
    /// Each is measured at the largest size.
    pub shortcuts: Vec<Of<'a, Saving>>,
}

/// A finding about one row.
#[derive(Serialize)]
pub struct Of<'a, T> {
    #[serde(skip)]
    pub row: &'a Row,
    #[serde(flatten)]
    pub cell: &'a Cell,
    #[serde(flatten)]
    pub found: T,
}

/// Of the steps that add up to a total, the one that takes longest.
#[derive(Serialize)]
pub struct SlowestStep<'a> {
    pub step: &'a Op,
    pub share: f64,
    pub total_ns: f64,
}

#[derive(Serialize)]
pub struct Bandwidth {
    pub exchanges: u64,
    /// The bytes that were moved, in both directions together.
    pub bytes: f64,
    pub mean_ns: f64,
    /// None under the counted clock.
    pub mbit_per_s: Option<f64>,
}

#[derive(Serialize)]
pub struct OdpTotal {
    pub over_plain: f64,
    pub call: &'static str,
}

#[derive(Serialize)]
pub struct Saving {
    pub shortcut: &'static str,
    pub ns: f64,
    /// The cost of registering and deregistering, for comparison.
    pub registration_ns: f64,
    /// The shortcut costs less at this size, and at all larger sizes that were measured.
    pub wins_from_bytes: Option<u64>,
    pub wins_at_every_size: bool,
}

#[derive(Serialize)]
pub struct SpeedUp {
    pub gib_per_s: f64,
    pub over_one_thread: Option<f64>,
}

#[derive(Serialize)]
pub struct Creep<'a> {
    pub drifts: Vec<Drift<'a>>,
    /// The growth in the round where it was largest.
    pub pinned_growth_bytes: Option<u64>,
    pub mappings_growth: Option<u64>,
}

#[derive(Serialize)]
pub struct Drift<'a> {
    pub of: &'a Op,
    /// The last window's median over the first window's.
    pub ratio: Option<f64>,
    /// Whether the last quarter of the windows differs from the first by more than noise.
    #[serde(rename = "call")]
    pub change: Change,
}

impl<'a, T> Of<'a, T> {
    fn new(row: &'a Row, found: Option<T>) -> Option<Self> {
        found.map(|found| Self {
            row,
            cell: &row.cell,
            found,
        })
    }
}

impl<'a> Findings<'a> {
    pub fn of(run: &'a Run) -> Self {
        let mut all = Self {
            cost: CostSummary::of(run),
            natural: NaturalFactor::of(&run.rows),
            ..Self::default()
        };
        let registrations = run
            .rows
            .iter()
            .filter(|row| row.cell.op == Op::REG && row.is_ok());
        for rows in group_by(registrations, |&row| (&row.cell.workload, &row.cell.mode)).values() {
            if let Some(Finding::Shortcuts(shortcuts)) =
                workload::declared(&rows[0].cell.workload).finding
            {
                all.shortcuts.extend(
                    shortcuts
                        .iter()
                        .filter_map(|shortcut| saving(run, rows, shortcut)),
                );
            }
        }
        let mut totals = Vec::new();
        for row in &run.rows {
            let (declared, op) = (workload::declared(&row.cell.workload), &row.cell.op);
            match declared.finding {
                Some(Finding::Bandwidth { exchanges }) if exchanges.contains(op) => {
                    all.bandwidths.extend(Of::new(row, bandwidth(row)));
                }
                Some(Finding::OdpPayoff { .. }) => {
                    all.odp_totals.extend(Of::new(row, odp_total(run, row)))
                }
                Some(Finding::SpeedUp) => all.speed_ups.extend(Of::new(row, speed_up(run, row))),
                Some(Finding::Creep { ends }) if *op == ends[0].op => {
                    all.creep.extend(Of::new(
                        row,
                        row.samples.map(|_| creep(run, &row.cell, ends)),
                    ));
                }
                None if *op == Op::TOTAL && row.is_ok() && declared.figure != Figure::Capacity => {
                    totals.push(row)
                }
                _ => {}
            }
        }
        for totals in group_by(totals, |&row| (&row.cell.workload, &row.cell.mode)).into_values() {
            let largest = totals.into_iter().max_by_key(|row| row.cell.size);
            all.slowest_steps
                .extend(largest.and_then(|total| Of::new(total, slowest_step(run, total))));
        }
        all
    }
}

fn row_of(run: &Run, cell: Cell) -> Option<&Row> {
    run.rows.iter().find(|row| row.cell == cell)
}

/// `registrations` are those of one mode.
fn saving<'a>(run: &Run, registrations: &[&'a Row], shortcut: &Shortcut) -> Option<Of<'a, Saving>> {
    let sum = |row: &Row, ops: &[Op]| {
        ops.iter()
            .map(|op| row_of(run, row.cell.with_op(op.clone()))?.typical())
            .sum::<Option<f64>>()
    };
    let sizes = registrations.iter().filter_map(|&row| {
        Some((
            row,
            sum(row, shortcut.ops)?,
            sum(row, Declaration::USUAL.ops)?,
        ))
    });
    let falling = sizes
        .sorted_by_key(|(row, ..)| std::cmp::Reverse(row.cell.size))
        .collect_vec();
    let wins = falling
        .iter()
        .take_while(|(_, own, usual)| own < usual)
        .collect_vec();
    let &(largest, ns, registration_ns) = falling.first()?;
    let saving = Saving {
        shortcut: shortcut.name,
        ns,
        registration_ns,
        wins_from_bytes: wins.last().map(|(row, ..)| row.cell.size),
        wins_at_every_size: wins.len() == falling.len(),
    };
    Of::new(largest, Some(saving))
}

fn slowest_step<'a>(run: &'a Run, total: &Row) -> Option<SlowestStep<'a>> {
    let steps = run
        .rows
        .iter()
        .filter(|row| row.cell.op != Op::TOTAL && row.cell.with_op(Op::TOTAL) == total.cell);
    let steps = steps.filter_map(|row| Some((&row.cell.op, row.typical()?)));
    let ((step, ns), total_ns) = (steps.max_by(|a, b| a.1.total_cmp(&b.1))?, total.typical()?);
    Some(SlowestStep {
        step,
        share: ns / total_ns,
        total_ns,
    })
}

/// A row with figures counts even if the peer failed later, so that nothing measured is hidden.
fn bandwidth(row: &Row) -> Option<Bandwidth> {
    let (mean_ns, bytes_each) = (row.stats.mean?, 2.0 * row.cell.size as f64);
    let exchanges = row.samples?.saturating_add(row.rounds?);
    Some(Bandwidth {
        exchanges,
        bytes: bytes_each * exchanges as f64,
        mean_ns,
        mbit_per_s: row
            .clock
            .is_time()
            .then_some(8.0 * bytes_each / (mean_ns / 1000.0)),
    })
}

/// Values of `call` in JSON.
impl OdpTotal {
    pub const LOWER: &str = "cheaper";
    pub const HIGHER: &str = "dearer";
}

fn odp_total(run: &Run, row: &Row) -> Option<OdpTotal> {
    let is_wanted = row.cell.op == Op::TOTAL && row.cell.mode.registration.is_on_demand();
    let pinned = row_of(
        run,
        Cell {
            mode: Mode::REFERENCE,
            ..row.cell.clone()
        },
    )
    .filter(|_| is_wanted)?;
    let over_plain = row.typical()? / pinned.typical()?;
    let call = match over_plain {
        ..0.95 => OdpTotal::LOWER,
        1.05.. => OdpTotal::HIGHER,
        _ => "about the same",
    };
    Some(OdpTotal { over_plain, call })
}

fn speed_up(run: &Run, row: &Row) -> Option<SpeedUp> {
    let alone = row_of(
        run,
        Cell {
            threads: 1,
            ..row.cell.clone()
        },
    )
    .and_then(Row::typical);
    Some(SpeedUp {
        gib_per_s: workload::gib_per_s(row)?,
        over_one_thread: alone.zip(row.typical()).map(|(alone, own)| alone / own),
    })
}

fn drift_change(run: &Run, cell: &Cell) -> Option<Change> {
    let row = row_of(run, cell.clone())?;
    let (mut early, mut late) = (Vec::new(), Vec::new());
    for round in Window::rounds(&run.timeline).filter(|round| round[0].is_of(cell)) {
        let medians = round[1..].iter().map(|window| window.median(&cell.op));
        let quarter = medians.len() / 4;
        early.extend(medians.clone().take(quarter).flatten());
        late.extend(medians.rev().take(quarter).flatten());
    }
    let margin = Criteria::new(Criteria::DEFAULT_THRESHOLD, None).margin();
    let bar = margin * if row.clock.is_time() { WIDE } else { 1.0 };
    // A quarter of the windows is left out at each end. Otherwise a longer run could only widen the range.
    let change = match Interval::between(&early, &late, |windows| windows / 4) {
        Some(range) if range.low > bar => Change::Slower,
        Some(range) if range.high < 1.0 / bar => Change::Faster,
        Some(range) if range.is_within(margin) => Change::None,
        _ => Change::Unsettled,
    };
    (row.is_ok() && early.len() > 1).then_some(change)
}

fn creep<'a>(run: &Run, cell: &Cell, ends: &'a [Ends]) -> Creep<'a> {
    let growth = |level: fn(&Window) -> u64| {
        let rounds = Window::rounds(&run.timeline).filter(|round| round[0].is_of(cell));
        rounds
            .map(|round| level(&round[round.len() - 1]).saturating_sub(level(&round[0])))
            .max()
    };
    let drifts = ends.iter().map(|ends| {
        let [early, late] =
            [&ends.early, &ends.late].map(|op| row_of(run, cell.with_op(op.clone()))?.stats.median);
        Drift {
            of: &ends.op,
            ratio: late.zip(early).map(|(late, early)| late / early),
            change: drift_change(run, &cell.with_op(ends.op.clone())).unwrap_or(Change::Unsettled),
        }
    });
    Creep {
        drifts: drifts.collect(),
        pinned_growth_bytes: growth(|window| window.pinned_bytes),
        mappings_growth: growth(|window| window.mappings),
    }
}
