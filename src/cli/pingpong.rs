use super::link;
use super::options::{self, Common, Repetition, Selection, Storage};
use crate::error::{Error, Result};
use crate::mode::Mode;
use crate::render::Format;
use crate::workload::pingpong::{Pingpong, Role};
use crate::workload::{Pace, Workload};
use clap::value_parser;
use std::net::IpAddr;
use std::time::Duration;

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("out", |arg| arg.short(None)))]
#[command(mut_arg("iters", |arg| arg.help("Exchanges, the first included [default: 1000]")))]
#[command(mut_arg("modes", |arg| arg.help("Kinds of memory and registration [default: plain]")))]
#[command(
    after_help = "The default is one round of 4096 bytes. The other end may be ibv_rc_pingpong."
)]
pub struct Args {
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
    #[arg(short, long, value_name = "N", default_value_t = 500, value_parser = value_parser!(u32).range(1..=1 << 20))]
    rx_depth: u32,
    /// Use on-demand paging: --modes odp
    #[arg(short, long, conflicts_with = "modes")]
    odp: bool,
    /// Use contiguous memory: --modes contiguous
    #[arg(short, long, conflicts_with = "modes")]
    contiguous_mr: bool,
    /// Map and register the buffer anew for each exchange, as mrbench remap does
    #[arg(long)]
    remap: bool,
    /// With --remap, keep the first registration
    #[arg(long, requires = "remap")]
    reuse: bool,
    #[command(flatten)]
    link: link::Args,
    #[command(flatten)]
    selection: Selection,
    #[command(flatten)]
    repetition: Repetition,
    #[command(flatten)]
    storage: Storage,
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(mut self) -> Result<u8> {
        match (self.odp, self.contiguous_mr) {
            (true, true) => {
                return Err(Error::new("--odp and --contiguous-mr cannot be combined")
                    .hint("contiguous memory is proven and then pinned, and on-demand paging pins nothing, so the kernel may split or move it")
                    .hint("to measure both in turn: --modes odp,contiguous"));
            }
            (true, false) => self.selection.modes = vec![Mode::Odp],
            (false, true) => self.selection.modes = vec![Mode::Contiguous],
            (false, false) => {}
        }
        let iters = self.repetition.iters.unwrap_or(1000);
        if iters < 2 {
            return Err(Error::new(
                "the first exchange is kept apart, so -n must be 2 or more",
            ));
        }
        let (role, role_name) = match self.host {
            _ if self.loopback => (Role::Loopback, "loopback"),
            Some(host) => (Role::Client { host }, "client"),
            None => (
                Role::Server {
                    bind: self.bind,
                    wait: self.link.timeout.unwrap_or(Duration::from_secs(120)),
                },
                "server",
            ),
        };
        let Self {
            port,
            rx_depth,
            remap,
            reuse,
            ..
        } = self;
        let workload = Workload::Pingpong(Pingpong {
            role,
            tcp_port: port,
            link: self.link.link(),
            rx_depth,
            remap,
            reuse,
        });
        let common = Common {
            selection: self.selection,
            repetition: self.repetition,
            storage: self.storage,
        };
        let cases = common.cases_in(&[Mode::Plain], &workload, "4096")?;
        let mut plan = common.plan(cases, 1)?;
        link::require_traffic(&plan)?;
        plan.settings.pace = Pace::exactly(iters - 1);
        plan.in_step_with_peer = !self.loopback;
        self.link.record(&mut plan);
        plan.facts.set_option("role", role_name);
        plan.facts.set_option("rx_depth", rx_depth);
        plan.facts.set_option("reuse", reuse);
        options::measure(&plan, self.format)
    }
}
