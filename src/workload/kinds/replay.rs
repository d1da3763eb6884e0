//! A traced program's registrations, made again without the program.

use crate::device::Region;
use crate::model::Mode;
use crate::model::{Context, Error, Measurement, Op, Result};
use crate::sys::signals;
use crate::workload::buffer::Buffer;
use crate::workload::case::{OpContext, Workload};
use crate::workload::modes;
use crate::workload::{Bench, Case, Declaration, Figure, Plan, Request};
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

pub const DECLARATION: Declaration = Declaration {
    name: "replay",
    ops: &[Op::REG, Op::DEREG, Op::TOTAL],
    figure: Figure::TimeForTrace,
    has_throughput: false,
    holds_many_regions: true,
    predicts: true,
    ..Declaration::USUAL
};

#[derive(Serialize, Deserialize)]
pub struct Script {
    /// The size of the one buffer in which all ranges lie.
    pub bytes: u64,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Step {
    /// The range's start and length, and how many of its bytes are not resident before the call.
    Reg(u64, u64, u64),
    /// Deregisters the region that the step at this index made.
    Dereg(usize),
    /// Like `Dereg`, for a region that ended when its device was closed. The trace has no time for that, so it is not timed.
    Close(usize),
}

/// `remarks` say how the script differs from the trace. The mode `like` joins the default ones.
pub fn plan(
    request: &Request,
    script: Script,
    remarks: Vec<String>,
    like: Option<Mode>,
) -> Result<Plan> {
    // A checksum of the script. Two replays can be compared only if theirs are equal.
    let words = script.steps.iter().flat_map(|&step| match step {
        Step::Reg(start, length, cold) => [start, length, cold],
        Step::Dereg(made) => [made as u64, 0, 0],
        Step::Close(made) => [made as u64, 0, 1],
    });
    let checksum = words.fold(0u64, |sum, word| {
        (sum.rotate_left(5) ^ word).wrapping_mul(0x100_0000_01b3)
    });
    let size = script.bytes.to_string();
    let usual = Vec::from_iter(
        modes::defaults_in(request.selection.state)
            .into_iter()
            .chain(like),
    );
    let mut plan = request.plan(
        request.cases_in(&usual, Replay { script, remarks }, &size)?,
        3,
    )?;
    plan.facts.set_option("script", format!("s{checksum:016x}"));
    Ok(plan)
}

#[derive(Serialize, Deserialize)]
struct Replay {
    script: Script,
    remarks: Vec<String>,
}

#[typetag::serde]
impl Workload for Replay {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let device = bench.device(&case.mode)?.for_many_regions();
        case.require_size()?;
        self.remarks.iter().for_each(|remark| out.remark(remark));
        let mut buffer = Buffer::touched(bench, case, out)?;
        let (page_size, mut has_freed) = (buffer.mapping.page_size(), false);
        // A second pass would find every range in the library's cache. So each round makes one pass, which is not set aside as a first call.
        let is_cached = case.mode.registration.is_cached();
        let most = if is_cached { 1 } else { usize::MAX };
        for _ in bench.settings.repetitions.iterations().take(most) {
            let (mut live, mut reg, mut dereg) = (HashMap::<usize, Region>::new(), 0, 0);
            for (place, &step) in self.script.steps.iter().enumerate() {
                signals::checkpoint()?;
                match step {
                    Step::Reg(start, length, cold) => {
                        // Only whole pages can be freed.
                        let first = start.next_multiple_of(page_size);
                        let freed = (start + cold).saturating_sub(first) / page_size * page_size;
                        let cold = (freed > 0 && buffer.mapping.is_on_host())
                            .then(|| buffer.data.part(first, freed));
                        if let Some(cold) = cold {
                            if buffer.mapping.places_its_pages() {
                                return Err(Error::unsupported(
                                    "the trace's page faults would undo this memory's layout",
                                )
                                .hint("add --touched"));
                            }
                            buffer
                                .mapping
                                .free_part(cold)
                                .tried("free a part of the buffer")?;
                            has_freed = true;
                        }
                        let mut region =
                            bench.region(&*device, buffer.data.part(start, length), &case.mode)?;
                        reg += region.register(&bench.stopwatch, live.len() as u64)?;
                        live.insert(place, region);
                        cold.into_iter()
                            .try_for_each(|cold| buffer.mapping.populate(cold))?;
                    }
                    Step::Close(made) => drop(live.remove(&made)),
                    Step::Dereg(made) => {
                        let mut region =
                            live.remove(&made).expect("a script ends each region once");
                        dereg += region.deregister(&bench.stopwatch)?;
                    }
                }
            }
            live.values_mut().try_for_each(Region::deregister_untimed)?;
            if has_freed {
                buffer.prove(out)?;
                if case.mode.registration.defers_faults() {
                    out.remark("ODP delays the page faults until the first transfers, which a replay does not make");
                }
            }
            let mut sums = vec![(Op::REG, reg), (Op::TOTAL, reg + dereg)];
            sums.extend(self.deregisters().then_some((Op::DEREG, dereg)));
            out.add(&sums)?;
            if is_cached {
                sums.iter()
                    .try_for_each(|(op, ns)| out.add_counting_first(op, *ns))?;
            }
        }
        Ok(())
    }

    fn has_op(&self, op: &Op, _: &OpContext) -> bool {
        *op != Op::DEREG || self.deregisters()
    }
}

impl Replay {
    fn deregisters(&self) -> bool {
        self.script
            .steps
            .iter()
            .any(|step| matches!(step, Step::Dereg(_)))
    }
}
