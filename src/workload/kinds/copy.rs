//! The alternative to registering: copying into a buffer that is registered already.

use crate::memory::bytes;
use crate::model::units::MIB;
use crate::model::{Error, Measurement, Mode, Op, Result};
use crate::sys::stopwatch::Stopwatch;
use crate::workload::buffer::Buffer;
use crate::workload::case::Workload;
use crate::workload::retakes::Retakes;
use crate::workload::transfer::Endpoint;
use crate::workload::{Bench, Case, Declaration, Role, counted};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

const COPY: Op = Op::new("copy");
pub const DECLARATION: Declaration = Declaration {
    name: "copy",
    ops: &[COPY],
    role: Role::Control,
    predicts: true,
    ..Declaration::USUAL
};

/// Past this, the cost per byte no longer changes, and the sweep would only take longer.
const LARGEST: u64 = 32 * MIB;
/// Larger data goes through in pieces, as it does through a library's bounce buffer.
const BOUNCE: u64 = MIB;

/// Returns a copy case for each size among `cases` that can have one, at the first offset.
pub fn cases_beside(cases: &[Case]) -> Vec<Case> {
    let copied = cases
        .iter()
        .filter(|case| case.mode == Mode::REFERENCE && case.size <= LARGEST)
        .unique_by(|case| case.size);
    copied
        .map(|case| Case {
            workload: Arc::new(Copying),
            ..case.clone()
        })
        .collect()
}

#[derive(Serialize, Deserialize)]
struct Copying;

#[typetag::serde]
impl Workload for Copying {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let device = bench.device(&case.mode)?;
        let buffer = Buffer::touched(bench, case, out)?;
        let mut bounce = Endpoint::counterpart(device, case.size.min(BOUNCE))?;
        let (source, target) = (buffer.bytes(), bounce.buffer.bytes_mut());
        let mut retakes = Retakes::new(bench);
        let mut copy = |stopwatch: &Stopwatch| {
            if !bytes::evict(source) {
                return Err(Error::unsupported(
                    "mrbench cannot flush this processor's caches, and a copy from the cache would look too fast",
                ));
            }
            counted::pause();
            let ((), ns) = stopwatch.time(&COPY, || {
                source
                    .chunks(BOUNCE as usize)
                    .for_each(|piece| bytes::copy(piece, target));
            });
            Ok([(COPY, ns)])
        };
        for _ in counted::paused_repetitions(bench.settings.repetitions, &buffer).iterations() {
            while !retakes.keep(&copy(&bench.stopwatch)?, out)? {}
        }
        bench.find_shares_on_cpu(out, |stopwatch, _| copy(stopwatch).map(Vec::from))
    }
}
