//! Following one recipe: map, fault in, register.

use super::{FAULT, POPULATING, REG_WARM, REGISTERING, TOUCHING};
use crate::device::Info;
use crate::memory::bytes;
use crate::model::units::rough_size;
use crate::model::{Context, Error, ErrorKind, Measurement, Note, Op, Result, State};
use crate::sys::pages::page_size;
use crate::sys::process::Memlock;
use crate::workload::buffer::Buffer;
use crate::workload::bystander;
use crate::workload::case::{OpContext, Workload};
use crate::workload::remapping::MAP;
use crate::workload::shares::Shares;
use crate::workload::{Bench, Case, Declaration, Faults};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Recipe {
    pub faults: Faults,
    pub full_size: u64,
    /// Whether this is the recipe that the user's program follows now.
    pub is_present: bool,
    /// Why the host could not supply the full size, as it was before anything was measured.
    pub lack_of_room: Option<String>,
    /// The limit that the user's program would have, and how many devices count against it.
    pub memlock: Option<Memlock>,
    pub pinnings: u64,
}

#[typetag::serde]
impl Workload for Recipe {
    fn declaration(&self) -> &'static Declaration {
        match self.faults {
            Faults::Touch => &TOUCHING,
            Faults::Populate => &POPULATING,
            Faults::Registration => &REGISTERING,
        }
    }

    fn has_op(&self, op: &Op, context: &OpContext) -> bool {
        bystander::allows(op) && (*op != REG_WARM || !context.mode.registration.defers_faults())
    }

    /// If a recipe that mrbench suggested does not work here, it is marked as unsupported, and not as failed.
    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        match self.follow(bench, case, out) {
            Err(error) if !self.is_present => {
                // Drop the bystander's wait, which was stored before the check of the buffer failed.
                out.series
                    .iter_mut()
                    .for_each(|it| it.repeated = Default::default());
                Err(Error {
                    kind: ErrorKind::Unsupported,
                    ..error
                })
            }
            result => result,
        }
    }
}

impl Recipe {
    fn follow(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let device = bench.device(&case.mode)?;
        bench.settings.memory(&case.mode)?.require_host()?;
        case.require_size()?;
        let attaches = bench.settings.state == State::Attached;
        let mut buffer = if attaches {
            Buffer::in_state(bench, case, out)?
        } else {
            Buffer::untouched(bench, case)?
        };
        let shares = Shares::new(buffer.to_register, case.size / case.held, case.threads)?;
        shares.describe(out);
        for iteration in bench.settings.repetitions.iterations() {
            let mapping = &mut buffer.mapping;
            if attaches {
                mapping.detach()
            } else {
                mapping.unmap()
            }
            .tried("unmap the buffer")?;
            let ((), map) = bench.stopwatch.attempt(&MAP, "map the buffer", || {
                if attaches {
                    mapping.attach()
                } else {
                    mapping.map()
                }
            })?;
            let mut times = vec![(MAP, map)];
            let [reg, _] = bystander::beside(iteration, out, || {
                match self.faults {
                    Faults::Touch => times.push((FAULT, shares.touch((bench, &FAULT), mapping)?)),
                    Faults::Populate => times.push((
                        FAULT,
                        shares.fault_in((bench, &FAULT), mapping, bytes::populate)?,
                    )),
                    Faults::Registration => {}
                }
                shares.register((bench, &Op::REG), device, &case.mode)
            })?;
            times.push((Op::REG, reg));
            times.push((Op::TOTAL, times.iter().map(|(_, ns)| ns).sum()));
            if self.faults == Faults::Registration && !case.mode.registration.defers_faults() {
                times.push((
                    REG_WARM,
                    shares.register((bench, &REG_WARM), device, &case.mode)?[0],
                ));
            }
            buffer.prove_registered(iteration, out)?;
            out.add(&times)?;
        }
        let limits = self.limits_at_full_size(device.info(), case);
        if !limits.is_empty() {
            out.note(Note::Limit(limits.join(Note::SEPARATOR)));
        }
        Ok(())
    }

    fn limits_at_full_size(&self, device: &Info, case: &Case) -> Vec<String> {
        let mut found = Vec::from_iter(self.lack_of_room.clone());
        let charge = device.backend.memlock_charge(self.full_size, page_size());
        let charge = charge
            .filter(|_| !case.mode.registration.is_on_demand())
            .map_or(0, |each| each.saturating_mul(self.pinnings));
        if let Some(limit) = self.memlock.filter(|limit| limit.soft < charge) {
            let times = match self.pinnings {
                1 => String::new(),
                count => format!(", and the buffer counts once for each of {count} devices"),
            };
            found.push(format!(
                "memlock is {}{times}; {}",
                rough_size(limit.soft),
                limit.fix_for(charge)
            ));
        }
        let (chunk, regions) = if case.held == case.threads {
            (self.full_size / case.threads, case.threads)
        } else {
            (
                case.size / case.held,
                self.full_size.div_ceil(case.size / case.held),
            )
        };
        if let Some(limit) = device.can.max_mr.filter(|&limit| limit < regions) {
            found.push(format!(
                "it takes {regions} regions, and the device's max_mr is {limit}"
            ));
        }
        if let Some(limit) = device.can.max_mr_size.filter(|&limit| limit < chunk) {
            found.push(format!(
                "a region cannot be {}, since the device's max_mr_size is {}",
                rough_size(chunk),
                rough_size(limit)
            ));
        }
        found
    }
}
