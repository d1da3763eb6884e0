//! Each phase of a buffer's life at one address, with both ends of its transfer in this process.

use crate::device::Info;
use crate::device::verbs::Link;
use crate::model::{Measurement, Op, Registration, Result};
use crate::workload::case::{OpContext, Workload};
use crate::workload::link::LinkFlags;
use crate::workload::remapping::{self, DONTNEED, FILL, MAP, Remapping, UNMAP};
use crate::workload::request::Command;
use crate::workload::transfer::{Endpoint, Loopback};
use crate::workload::{Bench, Case, Declaration, Plan, Request};
use serde::{Deserialize, Serialize};

const SEND: Op = Op::new("send");
pub const DECLARATION: Declaration = Declaration {
    name: "remap",
    ops: &[
        MAP,
        FILL,
        Op::REG,
        SEND,
        Op::DEREG,
        DONTNEED,
        UNMAP,
        Op::TOTAL,
    ],
    moves_data: true,
    ..Declaration::USUAL
};

/// Time each phase of mapping, registering, sending and unmapping at one address
#[derive(clap::Args)]
#[command(after_help = "The default sizes are 4K,64K,1M,4M.")]
#[command(mut_arg("state", |arg| arg.hide(true)))]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// Keep one registration across remaps, as a naive cache would; pinned modes then send stale data
    #[arg(long)]
    reuse: bool,
    #[command(flatten)]
    link: LinkFlags,
}

impl Command for Flags {
    const EXAMPLE: &str = "-s 4K..4M";

    fn plan(self) -> Result<Plan> {
        let workload = Remap {
            link: self.link.link(),
            reuse: self.reuse,
        };
        let mut plan = self
            .request
            .plan(self.request.cases(workload, "4K,64K,1M,4M")?, 10)?;
        if self.reuse {
            plan.require_traffic()?;
        }
        self.link.record(&mut plan.facts);
        plan.facts.set_option("reuse", self.reuse);
        Ok(plan)
    }
}

#[derive(Serialize, Deserialize)]
struct Remap {
    link: Link,
    reuse: bool,
}

fn sends(device: &Info) -> bool {
    device.check_traffic(Registration::Pinned).is_ok()
}

#[typetag::serde]
impl Workload for Remap {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn has_op(&self, op: &Op, context: &OpContext) -> bool {
        remapping::has_op(op, self.reuse) && (*op != SEND || sends(context.device))
    }

    fn takes_state(&self) -> bool {
        false
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let device = bench.device(&case.mode)?;
        let remapping = Remapping {
            bench,
            case,
            reuse: self.reuse,
            salt: 0,
        };
        if !sends(device.info()) && !self.reuse {
            out.remark(format!(
                "{} sends nothing, so no data was checked",
                device.info().name
            ));
            return remapping.repeat(out, |_| Ok(None));
        }
        device.info().check_traffic(case.mode.registration)?;
        let mut loopback = Loopback::new(device, &self.link)?;
        let mut inbox = Endpoint::counterpart(device, case.size)?;
        remapping.repeat(out, |fresh| {
            let (from, to) = (fresh.buffer.segment(fresh.region)?, inbox.receive_buffer()?);
            let ns = loopback.transfer(&bench.stopwatch, &SEND, from, to, fresh.iteration)?;
            Ok(Some((SEND, ns)))
        })
    }
}
