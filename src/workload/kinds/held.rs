//! The cost of registering many regions, and of one more while they stay registered. The many regions are called the pile.
//!
//! mlx5 keeps freed memory keys for some minutes, in a cache that belongs to the device. So only a run's first pile can show what a cache miss costs.

use crate::device::Region;
use crate::memory::Headroom;
use crate::model::{Cell, Error, Measurement, Op, Result, units};
use crate::sys::pages::page_size;
use crate::sys::signals;
use crate::workload::buffer::Buffer;
use crate::workload::case::{OpContext, Workload};
use crate::workload::request::{Command, rising};
use crate::workload::{Axis, Bench, Case, Declaration, Finding, Plan, Request, counted, timed};
use clap::value_parser;
use itertools::iproduct;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

const PILE_UP: Op = Op::new("pile-up");
const FIRST_PILE: Op = Op::new("first-pile");
pub const DECLARATION: Declaration = Declaration {
    name: "held",
    ops: &[Op::REG, Op::DEREG, PILE_UP, FIRST_PILE],
    holds_many_regions: true,
    unjudged: &[FIRST_PILE],
    axis: Axis::Held,
    finding: Some(Finding::Tail {
        ops: &[PILE_UP, FIRST_PILE],
    }),
    ..Declaration::USUAL
};

/// Time registering many regions, and one more while they stay registered
#[derive(clap::Args)]
#[command(after_help = "--sizes is the size of the extra region. The default is 3 rounds of 4K.")]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// Numbers of regions that stay registered
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    #[arg(default_value = "0,10,100,1000,10000,100000")]
    #[arg(value_parser = value_parser!(u64).range(..=4_000_000))]
    held: Vec<u64>,
    /// The size of each held region
    #[arg(long, value_name = "SIZE", default_value = "4K", value_parser = units::parse_size)]
    held_size: u64,
    /// Leave this much unregistered between them, as an application's buffers do
    #[arg(long, value_name = "SIZE", default_value = "0", value_parser = units::parse_bytes)]
    held_gap: u64,
}

impl Command for Flags {
    const EXAMPLE: &str = "--held 0,1000,100000 --held-size 64K";
    const SMALL_TRIAL: &str = "--held 100 -n 3";

    fn plan(self) -> Result<Plan> {
        let counts = rising(self.held);
        let (each, gap) = (self.held_size, self.held_gap);
        if counts
            .iter()
            .any(|count| count.max(&1).saturating_mul(each.saturating_add(gap)) > units::MAX_SIZE)
        {
            let most = units::size(units::MAX_SIZE);
            return Err(
                Error::new(format!("the held regions come to more than {most}"))
                    .hint("lower --held, --held-size or --held-gap"),
            );
        }
        let workload = |pile| Held { each, gap, pile };
        let cases = self.request.cases(workload(None), "4K")?;
        let largest = counts[counts.len() - 1];
        let first = (largest > 0 && counted::allows_extra_regions()).then(|| Case {
            workload: Arc::new(workload(Some(FIRST_PILE))),
            held: largest,
            ..cases[0].clone()
        });
        // The pile is the same whatever the size of the extra region.
        let first_size = cases[0].size;
        let cases = iproduct!(cases, counts).map(|(case, held)| Case {
            workload: Arc::new(workload(
                (held > 0 && case.size == first_size).then_some(PILE_UP),
            )),
            held,
            ..case
        });
        let mut plan = self.request.plan(cases.chain(first).collect(), 3)?;
        plan.seed = self
            .request
            .repetition
            .seed
            .or(counted::fixed_seed())
            .unwrap_or(plan.seed);
        plan.facts.set_option("held_size", each);
        if gap > 0 {
            plan.facts.set_option("held_gap", gap);
        }
        Ok(plan)
    }
}

#[derive(Serialize, Deserialize)]
struct Held {
    /// The size of each region that is held.
    each: u64,
    gap: u64,
    /// The op under which the pile's own registrations are stored. `None` if they are not timed.
    pile: Option<Op>,
}

#[typetag::serde]
impl Workload for Held {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn has_op(&self, op: &Op, _: &OpContext) -> bool {
        self.pile.as_ref() == Some(op) || (!self.comes_first() && [Op::REG, Op::DEREG].contains(op))
    }

    fn comes_first(&self) -> bool {
        self.pile == Some(FIRST_PILE)
    }

    fn footprint(&self, case: &Case) -> (u64, u64) {
        (case.size + case.held * self.each, case.held)
    }

    fn relabel(&self, cell: &mut Cell) {
        if self.pile.as_ref() == Some(&cell.op) {
            (cell.size, cell.offset) = (self.each, 0);
        }
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let device = bench.device(&case.mode)?.for_many_regions();
        if case.held > 0 {
            case.require_size()?;
        }
        out.flag(format!("--held-size {}", units::compact_size(self.each)));
        if self.gap > 0 {
            out.flag(format!("--held-gap {}", units::compact_size(self.gap)));
        }
        // No two regions share a page.
        let stride =
            self.each.next_multiple_of(page_size()) + self.gap.next_multiple_of(page_size());
        let pile = Case {
            size: stride * case.held.max(1),
            offset: 0,
            ..case.clone()
        };
        let mut proof = Measurement::default();
        let mut pile = Buffer::in_state(bench, &pile, &mut proof)?;
        let mut held = Vec::with_capacity(case.held as usize);
        for index in 0..case.held {
            if index.is_multiple_of(4096) {
                signals::checkpoint()?;
                // The kernel's own record of a region takes up to about a page.
                Headroom::now().check(4096 * page_size())?;
            }
            let mut region = bench.region(
                &*device,
                pile.data.part(index * stride, self.each),
                &case.mode,
            )?;
            let ns = region
                .register(&bench.stopwatch, index)
                .map_err(|error| error.after(format!("with {index} held")))?;
            held.push(region);
            if let Some(op) = &self.pile {
                out.add_counting_first(op, ns)?;
            }
        }
        pile.prove_with_gaps()?;
        if self.comes_first() {
            out.notes.extend(proof.notes);
            return held.iter_mut().try_for_each(Region::deregister_untimed);
        }
        let mut buffer = Buffer::in_state(bench, case, out)?;
        let mut region = bench.region(&*device, buffer.to_register, &case.mode)?;
        for iteration in
            counted::paused_repetitions(bench.settings.repetitions, &buffer).iterations()
        {
            let times =
                timed::pair_after(counted::pause, &mut region, &bench.stopwatch, case.held)?;
            buffer.restore(iteration, out)?;
            out.add(&times)?;
        }
        // The number of segments is that of the extra region, so it would be wrong in the pile's row.
        out.segments.take_if(|_| self.pile.is_some());
        held.iter_mut().try_for_each(Region::deregister_untimed)
    }
}
