//! What a library adds to the bare verb, and what its cache saves.

use crate::model::units::MIB;
use crate::model::{Cell, Clock, Mode, Op, Registration, Row, Run};
use crate::workload::{self, Role};
use serde::Serialize;

/// The costs are of registering and deregistering together, at the measured size nearest to 1 MiB.
#[derive(Serialize)]
pub struct LayerCost<'a> {
    pub device: &'a str,
    pub underlying_device: &'a str,
    pub clock: Clock,
    pub mode: Mode,
    pub size_bytes: u64,
    /// The cost with the library's cache off.
    pub ns: Option<f64>,
    /// The cost on the underlying device without the library, if one of the runs measured that.
    pub bare_ns: Option<f64>,
    pub hit_ns: Option<f64>,
    /// The cost of a cache miss. It has no deregistration, because the cache keeps the region.
    pub miss_ns: Option<f64>,
}

impl<'a> LayerCost<'a> {
    pub fn all(runs: &'a [Run]) -> Vec<Self> {
        let all = runs.iter().filter_map(|run| Self::of(run, runs));
        all.filter(|it| it.ns.or(it.hit_ns).is_some()).collect()
    }

    fn of(run: &'a Run, all: &[Run]) -> Option<Self> {
        let underlying_device = run.facts.underlying_device.as_deref()?;
        let measured = run
            .rows
            .iter()
            .filter(|row| row.is_ok() && workload::declared(&row.cell.workload).role == Role::Core);
        let nearest = &measured.min_by_key(|row| row.cell.size.abs_diff(MIB))?.cell;
        let cell = |registration, op| Cell {
            mode: Mode {
                registration,
                ..nearest.mode.clone()
            },
            op,
            ..nearest.clone()
        };
        let row = |run: &'_ Run, cell: Cell| {
            run.rows
                .iter()
                .find(|row| row.cell == cell && row.is_ok())
                .cloned()
        };
        let both = |run: &Run, registration| {
            [Op::REG, Op::DEREG]
                .map(|op| {
                    row(run, cell(registration, op))
                        .as_ref()
                        .and_then(Row::typical)
                })
                .into_iter()
                .sum()
        };
        let bare = all.iter().find(|other| {
            other.device() == underlying_device && other.facts.pairing == run.facts.pairing
        });
        // Only touched memory gives hits. In any other state, each call has a new buffer and misses.
        let hits = run
            .flags()
            .iter()
            .all(|flag| !flag.starts_with("--cold") && !flag.starts_with("--state"));
        Some(Self {
            device: run.device(),
            underlying_device,
            clock: run.clock(),
            mode: cell(Registration::Pinned, Op::REG).mode,
            size_bytes: nearest.size,
            ns: both(run, Registration::Pinned),
            bare_ns: bare.and_then(|bare| both(bare, Registration::Pinned)),
            hit_ns: hits.then(|| both(run, Registration::Cached)).flatten(),
            miss_ns: row(run, cell(Registration::Cached, Op::REG)).and_then(|row| row.first),
        })
    }
}
