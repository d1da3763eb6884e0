//! The pages under one address change between transfers, as they do under an allocator.

use super::bench::prove_fresh;
use super::transfer::{self, Loopback, Place};
use super::{Bench, Case, timed};
use crate::device::Link;
use crate::error::{Context, Error, Result};
use crate::memory::Mapping;
use crate::results::Sheet;

/// The phases, with `transfer` as the name of the one that moves data.
pub fn ops(reuse: bool, transfer: Option<&'static str>) -> Vec<&'static str> {
    let fresh = |op| (!reuse).then_some(op);
    let ops = [
        Some("map"),
        Some("fill"),
        fresh("reg"),
        transfer,
        fresh("dereg"),
        fresh("dontneed"),
        Some("unmap"),
        Some("total"),
    ];
    ops.into_iter().flatten().collect()
}

pub fn measure(
    bench: &Bench,
    case: &Case,
    link: &Link,
    reuse: bool,
    sheet: &mut Sheet,
) -> Result<()> {
    let device = bench.device(case.mode)?;
    let cycle = Cycle {
        bench,
        case,
        reuse,
        op: "send",
        salt: 0,
    };
    if !device.info.is_verbs() && !reuse {
        sheet.note("io_uring sends nothing, so no data was checked");
        return cycle.repeat(sheet, |_, _| Ok(0));
    }
    device.info.check_traffic(case.mode)?;
    let loopback = Loopback::new(device, link)?;
    transfer::with_counterpart(device, case.size, |inbox| {
        cycle.repeat(sheet, |outbox, index| {
            let ns = loopback.transfer(outbox, inbox)?;
            transfer::check(inbox.1, index).map(|()| ns)
        })
    })
}

pub struct Cycle<'a> {
    pub bench: &'a Bench,
    pub case: &'a Case,
    /// Keep the first registration, as a naive cache would.
    pub reuse: bool,
    /// The op under which the transfer's time is stored.
    pub op: &'static str,
    /// Added to the iteration to give the seed of the fill.
    pub salt: u64,
}

impl Cycle<'_> {
    /// `transfer` gets the registered data and the iteration, and returns the time that it took.
    pub fn repeat(
        &self,
        sheet: &mut Sheet,
        mut transfer: impl FnMut(Place, u64) -> Result<u64>,
    ) -> Result<()> {
        let Self { bench, case, .. } = *self;
        if self.reuse {
            sheet.note("--reuse");
        }
        let buffer = Mapping::untouched(case.mode.backing(), case.span())?;
        let target = bench.target(bench.device(case.mode)?, case, &buffer)?;
        let data = buffer.extent(case.offset, case.size);
        buffer.unmap().tried("unmap the buffer")?;
        let mut kept = None;
        for index in bench.settings.pace.iterations() {
            let map = timed::step("map at the same address", || buffer.map()).map_err(
                |error: Error| {
                    error.hint("something else has taken the address, or the hugetlb pool is empty")
                },
            )?;
            let ((), fill) = timed::time(|| data.fill(index + self.salt));
            prove_fresh(&buffer, case, index, sheet)?;
            let (region, reg) = kept
                .take()
                .map_or_else(|| timed::register(&target, 0), |region| Ok((region, 0)))?;
            let moved = transfer((&region, data), index)?;
            // With the region kept, nothing comes before the unmap, so it bears the whole invalidation.
            let (dereg, dontneed) = if self.reuse {
                kept = Some(region);
                (0, 0)
            } else {
                (
                    timed::deregister(region)?,
                    timed::step("discard the pages", || buffer.discard())?,
                )
            };
            let unmap = timed::step("unmap the buffer", || buffer.unmap())?;
            sheet.add_with_total([
                ("map", map),
                ("fill", fill),
                ("reg", reg),
                (self.op, moved),
                ("dereg", dereg),
                ("dontneed", dontneed),
                ("unmap", unmap),
            ]);
        }
        kept.map_or(Ok(0), timed::deregister).map(drop)
    }
}
