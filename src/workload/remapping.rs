//! A loop in which the pages under one address change between transfers, as under an allocator.

use super::bench::Bench;
use super::buffer::Buffer;
use super::case::Case;
use crate::device::Region;
use crate::model::{Context, Measurement, Op, Result};

pub const MAP: Op = Op::new("map");
pub const FILL: Op = Op::new("fill");
pub const DONTNEED: Op = Op::new("dontneed");
pub const UNMAP: Op = Op::new("unmap");

pub struct Remapping<'a> {
    pub bench: &'a Bench,
    pub case: &'a Case,
    /// Keep the first registration, as a naive cache would.
    pub reuse: bool,
    /// Added to the iteration to give the seed of the fill.
    pub salt: u64,
}

/// One iteration's fresh pages, filled and registered.
pub struct Fresh<'a> {
    pub iteration: u64,
    pub buffer: &'a mut Buffer,
    pub region: &'a Region<'a>,
}

/// Whether the loop times `op`. With `reuse` there is no registration in the loop, and the unmap includes the whole invalidation.
pub fn has_op(op: &Op, reuse: bool) -> bool {
    !reuse || ![Op::REG, Op::DEREG, DONTNEED].contains(op)
}

impl Remapping<'_> {
    /// `transfer` moves the data if the device can, and returns its op and time.
    pub fn repeat(
        &self,
        out: &mut Measurement,
        mut transfer: impl FnMut(Fresh) -> Result<Option<(Op, u64)>>,
    ) -> Result<()> {
        let Self {
            bench,
            case,
            reuse,
            salt,
        } = *self;
        let stopwatch = &bench.stopwatch;
        if reuse {
            out.flag("--reuse");
        }
        let mut buffer = Buffer::untouched(bench, case)?;
        let mut region = bench.region(bench.device(&case.mode)?, buffer.to_register, &case.mode)?;
        buffer.mapping.unmap().tried("unmap the buffer")?;
        for iteration in bench.settings.repetitions.iterations() {
            let ((), map) = stopwatch
                .attempt(&MAP, "map at the same address", || buffer.mapping.map())
                .map_err(|error| {
                    error.hint("something else has taken the address, or the hugetlb pool is empty")
                })?;
            let ((), fill) = stopwatch.time(&FILL, || buffer.fill(iteration + salt));
            let mut times = vec![(MAP, map), (FILL, fill)];
            buffer.prove_fresh(iteration, out)?;
            if !reuse {
                times.push((Op::REG, region.register(stopwatch, 0)?));
            } else if !region.is_registered() {
                region.register_untimed(0)?;
            }
            times.extend(transfer(Fresh {
                iteration,
                buffer: &mut buffer,
                region: &region,
            })?);
            if !reuse {
                times.push((Op::DEREG, region.deregister(stopwatch)?));
                let ((), ns) = stopwatch
                    .attempt(&DONTNEED, "discard the pages", || buffer.mapping.discard())?;
                times.push((DONTNEED, ns));
            }
            let ((), unmap) =
                stopwatch.attempt(&UNMAP, "unmap the buffer", || buffer.mapping.unmap())?;
            times.push((UNMAP, unmap));
            out.add_with_total(&times)?;
        }
        region.deregister_untimed()
    }
}
