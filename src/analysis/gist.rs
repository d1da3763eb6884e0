//! What a sweep comes to, in the few figures that one would quote.

use crate::memory;
use crate::model::units::{GIB, MIB};
use crate::model::{Mode, Op, Registration, Row};
use crate::workload::{self, Role};

use super::fit::SMALLEST;

/// All figures are of registration in `mode`, which is plain if the run has it.
pub struct Gist<'a> {
    pub mode: &'a Mode,
    /// Of a buffer of one page or less.
    pub fixed_ns: Option<f64>,
    pub rate: Option<Rate>,
    pub huge_pages: Option<HugePages<'a>>,
}

pub struct Rate {
    pub ns_per_gib: f64,
    /// The largest size, at which it was taken.
    pub size: u64,
}

/// At the largest size that both modes have.
pub struct HugePages<'a> {
    pub mode: &'a Mode,
    pub size: u64,
    pub ns: f64,
    pub base_pages_ns: f64,
}

impl<'a> Gist<'a> {
    pub fn of(rows: &[&'a Row]) -> Option<Self> {
        let mut rows = rows.to_vec();
        rows.retain(|row| {
            workload::declared(&row.cell.workload).role == Role::Core
                && row.cell.op == Op::REG
                && row.cell.mode.registration.has_size()
                && row.typical().is_some()
        });
        rows.sort_by_key(|row| row.cell.size);
        let lead = rows
            .iter()
            .find(|row| row.cell.mode == Mode::REFERENCE)
            .or(rows.first())?;
        let mode = &lead.cell.mode;
        let (own, others): (Vec<&Row>, Vec<&Row>) =
            rows.iter().partition(|row| row.cell.mode == *mode);
        let fixed_ns = own
            .iter()
            .rfind(|row| row.cell.size <= SMALLEST)
            .and_then(|row| row.typical());
        Some(Self {
            mode,
            fixed_ns,
            rate: rate(own.last()?, fixed_ns),
            huge_pages: huge_pages(&own, &others).filter(|_| is_pinned(mode, false)),
        })
    }
}

fn rate(largest: &Row, fixed_ns: Option<f64>) -> Option<Rate> {
    let (size, ns) = (
        largest.cell.size,
        largest.typical()? - fixed_ns.unwrap_or(0.0),
    );
    (size >= MIB && ns > 0.0).then(|| Rate {
        ns_per_gib: ns * GIB as f64 / size as f64,
        size,
    })
}

fn is_pinned(mode: &Mode, in_huge_pages: bool) -> bool {
    mode.registration == Registration::Pinned
        && memory::source_of(mode).is_ok_and(|source| source.is_huge() == in_huge_pages)
}

fn huge_pages<'a>(base: &[&Row], others: &[&'a Row]) -> Option<HugePages<'a>> {
    let mut huge = others
        .iter()
        .rev()
        .filter(|row| is_pinned(&row.cell.mode, true) && row.cell.size >= MIB);
    huge.find_map(|row| {
        Some(HugePages {
            mode: &row.cell.mode,
            size: row.cell.size,
            ns: row.typical()?,
            base_pages_ns: base
                .iter()
                .find(|it| it.cell.size == row.cell.size)?
                .typical()?,
        })
    })
}
