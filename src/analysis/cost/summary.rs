//! The few figures that sum up a sweep.

use super::advice::crossover;
use super::fit::{Fit, SMALLEST, by_size};
use crate::memory;
use crate::model::units::{GIB, MIB};
use crate::model::{Mode, Op, Registration, Run, group_by};
use crate::workload::{self, Role};
use itertools::Itertools;
use serde::Serialize;

/// The costs are those of registering in `mode`, which is plain if the run has it, at the smallest offset.
#[derive(Serialize)]
pub struct CostSummary<'a> {
    pub mode: &'a Mode,
    /// The cost of one page or less. `None` unless such a size was measured.
    pub fixed_ns: Option<f64>,
    /// None unless a size of 1 MiB or more was measured.
    pub ns_per_gib: Option<f64>,
    pub largest_bytes: u64,
    pub huge_pages: Option<HugePages<'a>>,
    /// None unless copying wins at some of the sizes measured, and registering at the rest.
    pub beats_copying_from_bytes: Option<u64>,
}

/// The measured cost of huge pages and of base pages, at the largest size that both have.
#[derive(Serialize)]
pub struct HugePages<'a> {
    pub mode: &'a Mode,
    pub size_bytes: u64,
    pub ns: f64,
    pub base_pages_ns: f64,
}

impl<'a> CostSummary<'a> {
    pub fn of(run: &'a Run) -> Option<Self> {
        let rows = run.rows.iter().filter(|row| {
            workload::declared(&row.cell.workload).role == Role::Core
                && row.cell.op == Op::REG
                && row.cell.mode.registration.has_size()
                && !row.cell.mode.registration.is_cached()
                && row.typical().is_some()
        });
        let rows = rows.min_set_by_key(|row| row.cell.offset);
        let modes = group_by(rows, |&row| &row.cell.mode);
        let (&mode, rows) = modes.get_key_value(&Mode::REFERENCE).or(modes.first())?;
        let fit = Fit::of_rows(rows.iter().copied(), true)?;
        let base = by_size(rows.iter().copied());
        let huge = modes
            .iter()
            .filter(|(other, _)| is_pinned(other, true) && is_pinned(mode, false));
        let huge = huge
            .flat_map(|(_, rows)| rows)
            .filter(|row| row.cell.size >= MIB);
        let huge_pages = huge.filter_map(|row| {
            Some(HugePages {
                mode: &row.cell.mode,
                size_bytes: row.cell.size,
                ns: row.typical()?,
                base_pages_ns: *base.get(&row.cell.size)?,
            })
        });
        let per_byte = fit.segments.last()?.per_byte_ns;
        Some(Self {
            mode,
            fixed_ns: (fit.smallest_bytes <= SMALLEST).then(|| fit.predict(SMALLEST)),
            ns_per_gib: (fit.largest_bytes >= MIB && per_byte > 0.0)
                .then_some(per_byte * GIB as f64),
            largest_bytes: fit.largest_bytes,
            huge_pages: huge_pages.max_by_key(|huge| huge.size_bytes),
            beats_copying_from_bytes: crossover(run).and_then(|found| {
                found
                    .from_bytes
                    .filter(|&size| size > found.measured_bytes.0)
            }),
        })
    }
}

fn is_pinned(mode: &Mode, in_huge_pages: bool) -> bool {
    mode.registration == Registration::Pinned
        && memory::source_of(mode).is_ok_and(|source| source.is_huge() == in_huge_pages)
}
