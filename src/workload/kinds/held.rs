//! One more registration, while many regions stay registered.

use crate::device::Region;
use crate::memory::{self, Headroom};
use crate::model::{Error, Measurement, Result, units};
use crate::sys::pages::page_size;
use crate::sys::signals;
use crate::workload::buffer::Buffer;
use crate::workload::case::Workload;
use crate::workload::request::{Command, rising};
use crate::workload::{Axis, Bench, Case, Declaration, Plan, Request, counted, timed};
use clap::value_parser;
use itertools::iproduct;
use serde::{Deserialize, Serialize};

pub const DECLARATION: Declaration = Declaration {
    name: "held",
    axis: Axis::Held,
    ..Declaration::USUAL
};

/// Time one more registration while many regions are held
#[derive(clap::Args)]
#[command(
    after_help = "--sizes is the size of the one more region. The default is 3 rounds of 4K."
)]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// Numbers of regions that stay registered
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    #[arg(default_value = "0,10,100,1000,10000,100000")]
    #[arg(value_parser = value_parser!(u64).range(..=4_000_000))]
    held: Vec<u64>,
    /// The size of each of those
    #[arg(long, value_name = "SIZE", default_value = "4K", value_parser = units::parse_size)]
    held_size: u64,
}

impl Command for Flags {
    fn plan(self) -> Result<Plan> {
        let counts = rising(self.held);
        if counts
            .iter()
            .any(|count| count.saturating_mul(self.held_size) > units::MAX_SIZE)
        {
            let most = units::size(units::MAX_SIZE);
            return Err(
                Error::new(format!("the held regions come to more than {most}"))
                    .hint("lower --held or --held-size"),
            );
        }
        let cases = self.request.cases(
            Held {
                each: self.held_size,
            },
            "4K",
        )?;
        let cases = iproduct!(cases, counts).map(|(case, held)| Case { held, ..case });
        let mut plan = self.request.plan(cases.collect(), 3)?;
        plan.seed = self
            .request
            .repetition
            .seed
            .or(counted::fixed_seed())
            .unwrap_or(plan.seed);
        plan.facts.set_option("held_size", self.held_size);
        Ok(plan)
    }
}

#[derive(Serialize, Deserialize)]
struct Held {
    /// The size of each region that is held.
    each: u64,
}

#[typetag::serde]
impl Workload for Held {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let device = bench.device(&case.mode)?.for_many_regions();
        out.flag(format!("--held-size {}", units::compact_size(self.each)));
        // No two regions share a page.
        let stride = self.each.next_multiple_of(page_size());
        let pool = counted::touched(memory::source_of(&case.mode)?, stride * case.held.max(1))?;
        let mut held = Vec::with_capacity(case.held as usize);
        for index in 0..case.held {
            if index.is_multiple_of(4096) {
                signals::check()?;
                // The kernel's own record of a region takes up to about a page.
                Headroom::now().check(4096 * page_size())?;
            }
            let mut region = bench.region(
                &*device,
                pool.extent().part(index * stride, self.each),
                &case.mode,
            )?;
            region
                .register_untimed(index)
                .map_err(|error| error.after(format!("with {index} held")))?;
            held.push(region);
        }
        let buffer = Buffer::touched(bench, case, out)?;
        let mut region = bench.region(&*device, buffer.to_register, &case.mode)?;
        for _ in counted::paused_pace(bench.settings.pace, case.span()).iterations() {
            out.add(&timed::pair_after(
                counted::pause,
                &mut region,
                &bench.stopwatch,
                case.held,
            )?)?;
        }
        held.iter_mut().try_for_each(Region::deregister_untimed)
    }
}
