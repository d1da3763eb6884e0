//! The flags of the commands that move data.

use super::counted;
use crate::device::verbs::Link;
use crate::model::{Environment, Error, Result, units};
use clap::value_parser;
use std::time::Duration;

#[derive(clap::Args)]
pub struct LinkFlags {
    /// The device's port [default: the first active one]
    #[arg(help_heading = "The connection", short, long, value_name = "N")]
    ib_port: Option<u8>,
    /// The local GID's index [default: none on InfiniBand; on RoCE a v2 address, IPv4 first]
    #[arg(help_heading = "The connection", short, long, value_name = "N")]
    gid_idx: Option<u8>,
    /// The path MTU: 256, 512, 1024, 2048 or 4096 [default: the port's; 1024 against ibv_rc_pingpong]
    #[arg(help_heading = "The connection", short, long, value_name = "BYTES", value_parser = parse_mtu)]
    mtu: Option<u32>,
    /// The service level
    #[arg(help_heading = "The connection", short = 'l', long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u8).range(..16))]
    sl: u8,
    /// Sleep on completion events in place of polling; always so under the counted clock
    #[arg(help_heading = "The connection", short, long)]
    events: bool,
    /// Give up on any one wait after this long [default: 10; a server waits 120 for its client]
    #[arg(help_heading = "The connection", long, value_name = "SECONDS", value_parser = units::parse_seconds)]
    pub timeout: Option<Duration>,
}

fn parse_mtu(text: &str) -> Result<u32> {
    let mtu = text
        .parse()
        .ok()
        .filter(|mtu| [256, 512, 1024, 2048, 4096].contains(mtu));
    mtu.ok_or_else(|| Error::new("choose from 256, 512, 1024, 2048 and 4096"))
}

impl LinkFlags {
    pub fn link(&self) -> Link {
        Link {
            port: self.ib_port,
            gid_index: self.gid_idx,
            mtu: self.mtu,
            service_level: self.sl,
            events: self.events || counted::forbids_polling(),
            timeout: self.timeout.unwrap_or(Duration::from_secs(10)),
        }
    }

    pub fn record(&self, facts: &mut Environment) {
        let link = self.link();
        facts.set_option("events", link.events);
        facts.set_option("sl", link.service_level);
        for (name, value) in [
            ("mtu", link.mtu),
            ("ib_port", link.port.map(u32::from)),
            ("gid_idx", link.gid_index.map(u32::from)),
        ] {
            facts.set_option(name, value.map_or("auto".into(), |value| value.to_string()));
        }
    }
}
