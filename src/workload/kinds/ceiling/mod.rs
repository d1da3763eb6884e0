//! The largest region and the largest total that can be registered, and what sets each.
//!
//! The case's size is the most to try. The cell's size is what was reached.

mod search;
mod supply;

use crate::device::{Device, Region};
use crate::memory::Headroom;
use crate::model::units::{self, MIB};
use crate::model::{Error, Measurement, Note, Op, Result};
use crate::sys::pages::page_size;
use crate::sys::signals;
use crate::workload::case::{OpContext, Workload};
use crate::workload::request::Command;
use crate::workload::{Axis, Bench, Case, Declaration, Figure, Plan, Request};
use itertools::Itertools;
use search::{Reached, Stop};
use serde::{Deserialize, Serialize};
use supply::{GUARD, Supply};

const SINGLE: Op = Op::new("single");
pub const DECLARATION: Declaration = Declaration {
    name: "ceiling",
    ops: &[SINGLE, Op::TOTAL],
    axis: Axis::Held,
    figure: Figure::Capacity,
    ..Declaration::USUAL
};

/// Find the largest region and total that can be registered, and the limit
#[derive(clap::Args)]
#[command(mut_arg("sizes", |arg| arg.help("The most to try [default: three quarters of the available memory]")))]
#[command(mut_arg("iters", |arg| arg.hide(true)))]
#[command(mut_arg("offset", |arg| arg.hide(true)))]
#[command(mut_arg("unaligned", |arg| arg.hide(true)))]
#[command(mut_arg("state", |arg| arg.hide(true)))]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// The size of the regions that make up the total; 4K finds the limit on their number
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = units::parse_size)]
    chunk: u64,
    /// Leave this much unregistered between those regions, as an application's buffers do
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = units::parse_bytes)]
    gap: u64,
}

impl Command for Flags {
    const EXAMPLE: &str = "--modes plain --chunk 4K";
    const SMALL_TRIAL: &str = "-s 4M --chunk 2M";

    fn plan(self) -> Result<Plan> {
        let Request {
            selection,
            repetition,
            ..
        } = &self.request;
        let sizes = selection.sizes.as_ref().map(|sizes| sizes.0.len());
        if sizes > Some(1)
            || selection.offset != [0]
            || selection.unaligned
            || repetition.iters.is_some()
        {
            return Err(Error::new(
                "ceiling accepts one size (the largest to try), and does not accept --offset, --unaligned or --iters",
            ));
        }
        let (size_was_given, chunk) = (sizes.is_some(), self.chunk.next_multiple_of(page_size()));
        let most = guard().max(page_size()).to_string();
        let singles = self.request.cases(
            Ceiling {
                chunk: None,
                gap: 0,
                size_was_given,
            },
            &most,
        )?;
        let totals = self.request.cases(
            Ceiling {
                chunk: Some(chunk),
                gap: self.gap.min(units::MAX_SIZE).next_multiple_of(page_size()),
                size_was_given,
            },
            &most,
        )?;
        let mut plan = self
            .request
            .plan(singles.into_iter().interleave(totals).collect(), 1)?;
        plan.facts.set_option("chunk", chunk);
        if self.gap > 0 {
            plan.facts.set_option("gap", self.gap);
        }
        Ok(plan)
    }
}

/// The most that a search may touch: three quarters of what is available.
fn guard() -> u64 {
    Headroom::now().largest() / 4 * 3 / MIB * MIB
}

#[derive(Serialize, Deserialize)]
struct Ceiling {
    /// The size of the regions that make up a total. Without it, one region is grown.
    chunk: Option<u64>,
    gap: u64,
    size_was_given: bool,
}

impl Ceiling {
    fn op(&self) -> Op {
        if self.chunk.is_some() {
            Op::TOTAL
        } else {
            SINGLE
        }
    }
}

#[typetag::serde]
impl Workload for Ceiling {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn has_op(&self, op: &Op, _: &OpContext) -> bool {
        *op == self.op()
    }

    fn takes_state(&self) -> bool {
        false
    }

    fn footprint(&self, case: &Case) -> (u64, u64) {
        (case.size, self.chunk.map_or(1, |chunk| case.size / chunk))
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let opened = bench.device(&case.mode)?;
        let device = opened.for_many_regions();
        case.require_size()?;
        let memory = bench.settings.memory(&case.mode)?;
        memory.require_host()?;
        let available = match memory.supply()? {
            Some(supply) if supply.is_reserved || supply.free_bytes < guard() => {
                (supply.free_bytes, supply.name)
            }
            _ => (guard(), GUARD),
        };
        let (most, bound) = available.min((
            case.size,
            if self.size_was_given {
                "the size asked for"
            } else {
                GUARD
            },
        ));
        let mut trial = Trial {
            bench,
            case,
            supply: Supply::new(memory, most.max(1), guard() / 6)?,
        };
        let reached = match self.chunk {
            Some(chunk) => trial.total(&*device, most, chunk, self.gap),
            None if opened.unpins_many_regions_late() => {
                search::largest_region(most, page_size(), |size| {
                    trial.once(&*opened.for_many_regions(), size)
                })
            }
            None => search::largest_region(most, page_size(), |size| trial.once(&*device, size)),
        };
        if self.gap > 0 {
            out.flag(format!("--gap {}", units::compact_size(self.gap)));
        }
        out.note(Note::Limit(match reached.stop {
            Some(Stop::Fault(error)) => return Err(error),
            Some(Stop::Limit { error, .. }) if reached.bytes == 0 => return Err(error),
            Some(Stop::Limit { name, .. }) => name,
            None => format!("{bound}, {}", units::rough_size(most)),
        }));
        trial.supply.describe(out);
        let series = out.series_mut(&self.op())?;
        (series.cell.size, series.cell.held) = (reached.bytes, reached.regions);
        series.repeated.add(reached.ns);
        Ok(())
    }
}

/// Makes the registrations that a search asks for.
struct Trial<'a> {
    bench: &'a Bench,
    case: &'a Case,
    supply: Supply,
}

impl<'a> Trial<'a> {
    fn once(&mut self, device: &dyn Device, size: u64) -> Result<u64, Stop> {
        let (mut region, ns) = self.register(device, 0, size, 0)?;
        region.deregister_untimed()?;
        Ok(ns)
    }

    /// The regions and their gaps together take up to `span` bytes.
    fn total(&mut self, device: &dyn Device, span: u64, chunk: u64, gap: u64) -> Reached {
        let mut regions = Vec::new();
        let most = span / (chunk + gap) * chunk + (span % (chunk + gap)).min(chunk);
        search::largest_total(most, chunk, page_size(), |so_far, size| {
            // Limit the gaps, so that the smaller regions at the end of the search stay inside the buffer.
            let start = so_far.bytes + (so_far.regions * gap).min(span - most);
            let (region, ns) = self.register(device, start, size, so_far.regions)?;
            regions.push(region);
            Ok(ns)
        })
    }

    fn register<'d>(
        &mut self,
        device: &'d dyn Device,
        start: u64,
        size: u64,
        held: u64,
    ) -> Result<(Region<'d>, u64), Stop>
    where
        'a: 'd,
    {
        signals::checkpoint()?;
        let extent = self.supply.part(start, size, held)?;
        let stopwatch = &self.bench.stopwatch;
        let mut region = self
            .bench
            .region(device, extent, &self.case.mode)
            .map_err(|error| Stop::Limit {
                name: error.lines[0].clone(),
                error,
            })?;
        let ns = region
            .register_only(stopwatch, held)
            .map_err(|refusal| Stop::Limit {
                name: refusal.limit_name(),
                error: refusal.into(),
            })?;
        let prefetch = region.prefetch(stopwatch)?.unwrap_or(0);
        Ok((region, ns + prefetch))
    }
}
