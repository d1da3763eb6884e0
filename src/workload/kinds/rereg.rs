//! Changing a region with `ibv_rereg_mr`, beside deregistering it and registering again.

use crate::model::{Error, Measurement, Mode, Op, Result};
use crate::workload::buffer::Buffer;
use crate::workload::case::Workload;
use crate::workload::request::Command;
use crate::workload::{Bench, Case, Declaration, Finding, Plan, Request, Shortcut, counted};
use serde::{Deserialize, Serialize};

const NEW_ACCESS: Op = Op::new("rereg-access");
const NEW_RANGE: Op = Op::new("rereg-range");
pub const DECLARATION: Declaration = Declaration {
    name: "rereg",
    ops: &[Op::REG, Op::DEREG, NEW_ACCESS, NEW_RANGE],
    finding: Some(Finding::Shortcuts(&[
        Shortcut {
            name: "Changing the access",
            ops: &[NEW_ACCESS],
        },
        Shortcut {
            name: "Changing the range",
            ops: &[NEW_RANGE],
        },
    ])),
    has_throughput: false,
    ..Declaration::USUAL
};

/// Time changing a region's access or range, and compare that with registering it again
#[derive(clap::Args)]
#[command(mut_arg("modes", |arg| arg.help("Kinds of memory and registration [default: plain]")))]
#[command(mut_arg("state", |arg| arg.hide(true)))]
#[command(after_help = "The default sizes are 4K..64M.")]
pub struct Flags {
    #[command(flatten)]
    request: Request,
}

impl Command for Flags {
    const EXAMPLE: &str = "-d mlx5_0 -s 4K,1M,64M";

    fn plan(self) -> Result<Plan> {
        self.request.plan(
            self.request
                .cases_in(&[Mode::REFERENCE], Rereg, "4K..64M")?,
            10,
        )
    }
}

#[derive(Serialize, Deserialize)]
struct Rereg;

#[typetag::serde]
impl Workload for Rereg {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn takes_state(&self) -> bool {
        false
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let (device, stopwatch, registration) = (
            bench.device(&case.mode)?,
            &bench.stopwatch,
            case.mode.registration,
        );
        if device.protection_domain().is_none()
            || registration.exports()
            || !registration.has_size()
        {
            return Err(Error::unsupported(
                "ibv_rereg_mr needs a verbs device, and a region of a range of addresses",
            ));
        }
        let (buffer, other) = (
            Buffer::touched(bench, case, out)?,
            Buffer::touched(bench, case, out)?,
        );
        let mut region = bench.region(device, buffer.to_register, &case.mode)?;
        for _ in counted::paused_repetitions(bench.settings.repetitions, &buffer).iterations() {
            counted::pause();
            let reg = region.register(stopwatch, 0)?;
            let verbs = region.verbs().expect("it has a protection domain");
            counted::pause();
            let access = verbs.change_access(stopwatch, &NEW_ACCESS)?;
            counted::pause();
            let range = verbs.change_range(stopwatch, &NEW_RANGE, other.to_register)?;
            counted::pause();
            out.add(&[
                (Op::REG, reg),
                (NEW_ACCESS, access),
                (NEW_RANGE, range),
                (Op::DEREG, region.deregister(stopwatch)?),
            ])?;
        }
        Ok(())
    }
}
