//! Send and receive ping-pong, with another mrbench, with `ibv_rc_pingpong`, or in one process.

mod exchange;
mod peer;
mod wire;

use crate::memory;
use crate::model::{Error, Measurement, Mode, Op, Registration, Result};
use crate::workload::case::{OpContext, Workload};
use crate::workload::link::LinkFlags;
use crate::workload::remapping::{self, DONTNEED, FILL, MAP, UNMAP};
use crate::workload::repetitions::Repetitions;
use crate::workload::request::Command;
use crate::workload::{Bench, Case, Declaration, Finding, Plan, Request};
use clap::value_parser;
use exchange::{CYCLE, End, Exchange, Pingpong, ROUND_TRIP};
use std::net::IpAddr;
use std::time::Duration;

const EXCHANGES: &[Op] = &[ROUND_TRIP, CYCLE];
pub const STEADY: Declaration = Declaration {
    name: "pingpong",
    ops: EXCHANGES,
    finding: Some(Finding::Bandwidth {
        exchanges: EXCHANGES,
    }),
    moves_data: true,
    ..Declaration::USUAL
};
pub const REMAPPING: Declaration = Declaration {
    name: "pingpong-remap",
    ops: &[
        MAP,
        FILL,
        Op::REG,
        ROUND_TRIP,
        CYCLE,
        Op::DEREG,
        DONTNEED,
        UNMAP,
        Op::TOTAL,
    ],
    ..STEADY
};

/// Time send and receive round trips, with a peer or in one process
#[derive(clap::Args)]
#[command(mut_arg("out", |arg| arg.short(None)))]
#[command(mut_arg("iters", |arg| arg.help("Exchanges, the first included [default: 1000]")))]
#[command(mut_arg("modes", |arg| arg.help("Kinds of memory and registration [default: plain]")))]
#[command(
    after_help = "The default is one round of 4096 bytes. The other end may be ibv_rc_pingpong."
)]
#[command(mut_arg("state", |arg| arg.hide(true)))]
pub struct Flags {
    /// The server to connect to; without one, be the server
    #[arg(conflicts_with_all = ["bind", "loopback"])]
    host: Option<String>,
    /// Run both ends in this process
    #[arg(long, conflicts_with = "bind")]
    loopback: bool,
    /// The address that the server listens on [default: all]
    #[arg(long, value_name = "ADDR")]
    bind: Option<IpAddr>,
    /// The TCP port of the handshake
    #[arg(short, long, default_value_t = 18515)]
    port: u16,
    /// Receives to keep posted
    #[arg(short, long, value_name = "N", default_value_t = 500)]
    #[arg(value_parser = value_parser!(u32).range(1..=1 << 20))]
    rx_depth: u32,
    /// Use on-demand paging: --modes odp
    #[arg(short, long, conflicts_with = "modes")]
    odp: bool,
    /// Use contiguous memory: --modes contiguous
    #[arg(short, long, conflicts_with = "modes")]
    contiguous_mr: bool,
    /// Map and register the buffer again for each exchange, as mrbench remap does
    #[arg(long)]
    remap: bool,
    /// With --remap, keep the first registration
    #[arg(long, requires = "remap")]
    reuse: bool,
    #[command(flatten)]
    link: LinkFlags,
    #[command(flatten)]
    request: Request,
}

impl Flags {
    /// The mode to use where `--modes` is not given.
    fn mode(&self) -> Result<Mode> {
        match (self.odp, memory::default_huge().filter(|_| self.contiguous_mr)) {
            (false, None) => Ok(Mode::REFERENCE),
            (true, None) => Ok(Mode::implied(Registration::Odp)),
            (false, Some(huge)) => Ok(Mode::pinned(huge.name())),
            (true, Some(_)) => Err(Error::new("--odp and --contiguous-mr cannot be combined")
                .hint("for ODP on huge pages: --modes contiguous+odp; for each in turn: --modes odp,contiguous")),
        }
    }

    fn end(&self) -> End {
        match &self.host {
            _ if self.loopback => End::Both,
            Some(host) => End::Client { host: host.clone() },
            None => End::Server {
                bind: self.bind,
                wait: self.link.timeout.unwrap_or(Duration::from_secs(120)),
            },
        }
    }
}

impl Command for Flags {
    const EXAMPLE: &str = "--loopback -s 64K --modes plain,odp";
    const SMALL_TRIAL: &str = "--loopback -s 64K -n 3";

    fn plan(self) -> Result<Plan> {
        let mode = self.mode()?;
        let iters = self.request.repetition.iters.unwrap_or(1000);
        if iters < 2 {
            return Err(Error::new(
                "the first exchange is kept apart, so -n must be 2 or more",
            ));
        }
        let Self {
            port,
            rx_depth,
            remap,
            reuse,
            ..
        } = self;
        let workload = Pingpong {
            end: self.end(),
            tcp_port: port,
            link: self.link.link(),
            rx_depth,
            remap,
            reuse,
        };
        let mut plan = self
            .request
            .plan(self.request.cases_in(&[mode], workload, "4096")?, 1)?;
        plan.require_traffic()?;
        plan.settings.repetitions = Repetitions::exactly(iters - 1);
        plan.in_step_with_peer = !self.loopback;
        self.link.record(&mut plan.facts);
        plan.facts.set_option("role", self.end().name());
        plan.facts.set_option("rx_depth", rx_depth);
        plan.facts.set_option("reuse", reuse);
        Ok(plan)
    }
}

#[typetag::serde]
impl Workload for Pingpong {
    fn declaration(&self) -> &'static Declaration {
        if self.remap { &REMAPPING } else { &STEADY }
    }

    fn has_op(&self, op: &Op, _: &OpContext) -> bool {
        if EXCHANGES.contains(op) {
            *op == self.op()
        } else {
            remapping::has_op(op, self.reuse)
        }
    }

    fn takes_state(&self) -> bool {
        false
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        Exchange {
            options: self,
            bench,
            case,
        }
        .run(out)
    }
}
