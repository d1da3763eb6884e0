//! One large buffer, touched and registered in chunks by several threads at once.

use crate::memory::{self, Reach};
use crate::model::units::{self, GIB};
use crate::model::{Measurement, Mode, Op, Result, State};
use crate::sys::pages::{page_size, thp_size};
use crate::workload::buffer::Buffer;
use crate::workload::bystander::{self, BYSTANDER};
use crate::workload::case::{OpContext, Workload};
use crate::workload::request::{Command, rising};
use crate::workload::shares::{Shares, check_chunk};
use crate::workload::{Axis, Bench, Case, Declaration, Figure, Finding, Plan, Request};
use clap::value_parser;
use itertools::{Itertools, iproduct};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

pub const TOUCH: Op = Op::new("touch");
pub const DECLARATION: Declaration = Declaration {
    name: "threads",
    ops: &[TOUCH, Op::REG, Op::DEREG, BYSTANDER],
    holds_many_regions: true,
    unjudged: &[BYSTANDER],
    axis: Axis::Threads,
    predicts: true,
    figure: Figure::TimeForWhole,
    finding: Some(Finding::SpeedUp),
    ..Declaration::USUAL
};

/// Time registering one large buffer with several threads
#[derive(clap::Args)]
#[command(after_help = "The default is 3 rounds of 1G.")]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// Numbers of threads [default: 1, 2, 4 ... up to the CPUs allowed, 16 at most]
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u64).range(1..=1024))]
    threads: Vec<u64>,
    /// Sizes of region to compare [default: 1G, or less, so that the largest number of threads get equal shares]
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = units::parse_size)]
    chunk: Vec<u64>,
    /// Short for --state cold: leave the page faults to the registration
    #[arg(long, conflicts_with = "state")]
    cold: bool,
}

impl Command for Flags {
    const EXAMPLE: &str = "-s 8G --threads 1,2,4";
    const SMALL_TRIAL: &str = "-s 4M --threads 2 -n 1";

    fn plan(mut self) -> Result<Plan> {
        if self.cold {
            self.request.selection.state = State::Cold;
        }
        let mut counts = rising(self.threads);
        if counts.is_empty() {
            let allowed = self.request.repetition.cpus()?.len() as u64;
            counts = [1, 2, 4, 8, 16]
                .into_iter()
                .filter(|&count| count <= allowed)
                .collect();
        }
        let most = counts[counts.len() - 1];
        let mut cases = Vec::new();
        let given = rising(self.chunk);
        let chunks = given.iter().copied().map(Some).pad_using(1, |_| None);
        for (case, chunk) in iproduct!(self.request.cases(Threads { chunk: GIB }, "1G")?, chunks) {
            let chunk = chunk.unwrap_or_else(|| even_chunk(case.region_bytes(), most));
            check_chunk(case.size, chunk)?;
            let case = Case {
                workload: Arc::new(Threads { chunk }),
                // With several chunk sizes, the `held` column tells their cells apart.
                held: if given.len() > 1 {
                    case.region_bytes().div_ceil(chunk)
                } else {
                    0
                },
                ..case
            };
            cases.extend(counts.iter().map(|&threads| Case {
                threads,
                ..case.clone()
            }));
        }
        let cases = cases
            .into_iter()
            .unique_by(|case| (case.mode.clone(), case.size, case.threads, case.held));
        let mut plan = self.request.plan(cases.collect(), 3)?;
        let chunk = if given.is_empty() {
            format!("even for {most} threads")
        } else {
            given.iter().join(" ")
        };
        plan.facts.set_option("chunk", chunk);
        Ok(plan)
    }
}

/// A chunk size that gives `threads` equal shares. It is used for every number of threads, so that nothing else differs between cells.
fn even_chunk(span: u64, threads: u64) -> u64 {
    let chunk = span.div_ceil(span.div_ceil(GIB).next_multiple_of(threads));
    chunk.next_multiple_of(if chunk >= 16 * thp_size() {
        thp_size()
    } else {
        page_size()
    })
}

fn times_touch(mode: &Mode, state: State) -> bool {
    state == State::Touched
        && memory::source_of(mode)
            .is_ok_and(|source| source.reach() != Reach::Gpu && !source.places_its_pages())
}

#[derive(Serialize, Deserialize)]
struct Threads {
    chunk: u64,
}

#[typetag::serde]
impl Workload for Threads {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn has_op(&self, op: &Op, context: &OpContext) -> bool {
        bystander::allows(op) && (*op != TOUCH || times_touch(context.mode, context.state))
    }

    fn footprint(&self, case: &Case) -> (u64, u64) {
        (case.size, case.size / self.chunk)
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let device = bench.device(&case.mode)?;
        case.require_size()?;
        let times_touch = times_touch(&case.mode, bench.settings.state);
        let mut buffer = if times_touch {
            Buffer::untouched(bench, case)?
        } else {
            Buffer::in_state(bench, case, out)?
        };
        let shares = Shares::new(buffer.to_register, self.chunk, case.threads)?;
        out.flag(format!("--chunk {}", units::compact_size(self.chunk)));
        shares.describe(out);
        if times_touch {
            let ns = shares.touch((bench, &TOUCH), &mut buffer.mapping)?;
            buffer.prove(out)?;
            out.add_counting_first(&TOUCH, ns)?;
        }
        for iteration in bench.settings.repetitions.iterations() {
            let [reg, dereg] = bystander::beside(iteration, out, || {
                shares.register((bench, &Op::REG), device, &case.mode)
            })?;
            if !times_touch {
                buffer.restore(iteration, out)?;
            }
            out.add(&[(Op::REG, reg), (Op::DEREG, dereg)])?;
        }
        Ok(())
    }
}

#[test]
fn default_chunks() {
    assert_eq!(
        [
            even_chunk(8 * GIB, 4),
            even_chunk(GIB, 4),
            even_chunk(3 * GIB, 2)
        ],
        [GIB, GIB / 4, 3 * GIB / 4]
    );
}
