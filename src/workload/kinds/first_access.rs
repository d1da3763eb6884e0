//! Registration together with the faults that on-demand paging puts off, which are those of
//! untouched memory: registering maps the pages that are resident.
//!
//! The region under test receives. As the sender, untouched memory would only be read, and the
//! kernel would serve that from its one shared page of zeros.

use crate::device::verbs::Link;
use crate::memory;
use crate::model::{Measurement, Mode, Op, Result, State};
use crate::workload::buffer::Buffer;
use crate::workload::case::{OpContext, Workload};
use crate::workload::link::LinkFlags;
use crate::workload::request::Command;
use crate::workload::transfer::{Endpoint, Loopback};
use crate::workload::{Bench, Case, Declaration, Finding, Plan, Request, modes};
use serde::{Deserialize, Serialize};

const FIRST: Op = Op::new("first");
const WARM: Op = Op::new("warm");
pub const TOUCHED: Declaration = Declaration {
    name: "first-access",
    ops: &[Op::REG, Op::PREFETCH, FIRST, WARM, Op::DEREG, Op::TOTAL],
    finding: Some(Finding::OdpPayoff { touched: true }),
    moves_data: true,
    ..Declaration::USUAL
};
pub const UNTOUCHED: Declaration = Declaration {
    name: "first-access-cold",
    finding: Some(Finding::OdpPayoff { touched: false }),
    ..TOUCHED
};

/// Time registration with the first transfers, in which ODP faults untouched memory in
#[derive(clap::Args)]
#[command(mut_arg("modes", |arg| arg.help("Kinds of memory and registration [default: plain, contiguous, and each kind of ODP]")))]
#[command(
    after_help = "The default sizes are 4K,64K,1M,4M, on touched and on cold memory. --state cold or attached measures that alone."
)]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    #[command(flatten)]
    link: LinkFlags,
}

impl Command for Flags {
    const EXAMPLE: &str = "-s 64K,1M,16M";

    fn plan(self) -> Result<Plan> {
        let state = self.request.selection.state;
        let mut usual = modes::listed();
        usual.retain(|mode| {
            memory::source_of(mode).is_ok_and(|source| source.is_default())
                && !mode.registration.is_cached()
        });
        if state == State::Attached {
            let first = &modes::defaults_in(state)[0];
            usual = usual
                .into_iter()
                .map(|mode| Mode {
                    memory: first.memory.clone(),
                    ..mode
                })
                .collect();
        }
        let mut cases = Vec::new();
        for touched in [true, false]
            .into_iter()
            .filter(|&touched| !touched || state == State::Touched)
        {
            let workload = FirstAccess {
                link: self.link.link(),
                touched,
            };
            cases.extend(self.request.cases_in(&usual, workload, "4K,64K,1M,4M")?);
        }
        let mut plan = self.request.plan(cases, 10)?;
        plan.require_traffic()?;
        self.link.record(&mut plan.facts);
        Ok(plan)
    }
}

#[derive(Serialize, Deserialize)]
struct FirstAccess {
    link: Link,
    touched: bool,
}

#[typetag::serde]
impl Workload for FirstAccess {
    fn declaration(&self) -> &'static Declaration {
        if self.touched { &TOUCHED } else { &UNTOUCHED }
    }

    fn has_op(&self, op: &Op, context: &OpContext) -> bool {
        *op != Op::PREFETCH || context.mode.registration.prefetches()
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let (device, stopwatch) = (bench.device(&case.mode)?, &bench.stopwatch);
        device.info().check_traffic(case.mode.registration)?;
        let mut loopback = Loopback::new(device, &self.link)?;
        let mut source = Endpoint::counterpart(device, case.size)?;
        let mut buffer = if self.touched || bench.settings.state == State::Attached {
            Buffer::in_state(bench, case, out)?
        } else {
            Buffer::untouched(bench, case)?
        };
        let mut region = bench.region(device, buffer.to_register, &case.mode)?;
        for iteration in bench.settings.repetitions.iterations() {
            let mut times = vec![(Op::REG, region.register_only(stopwatch, 0)?)];
            times.extend(region.prefetch(stopwatch)?.map(|ns| (Op::PREFETCH, ns)));
            for (op, seed) in [(FIRST, 2 * iteration), (WARM, 2 * iteration + 1)] {
                source.buffer.fill(seed);
                let (from, to) = (source.segment()?, buffer.receive_buffer(&region)?);
                let ns = loopback.transfer(stopwatch, &op, from, to, seed)?;
                times.push((op, ns));
            }
            times.push((Op::DEREG, region.deregister(stopwatch)?));
            buffer.restore(iteration, out)?;
            out.add_with_total(&times)?;
        }
        Ok(())
    }
}
