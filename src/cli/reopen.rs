use super::link;
use super::options::{self, Common};
use crate::error::Result;
use crate::render::Format;
use crate::units;
use crate::workload::Workload;
use std::time::Duration;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "The default size is 4K. A device that goes away is awaited for --timeout.")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Leave the device closed for this long after each iteration
    #[arg(long, value_name = "SECONDS", value_parser = units::parse_seconds)]
    pause: Option<Duration>,
    #[command(flatten)]
    link: link::Args,
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let pause = self.pause.unwrap_or_default();
        let cases = self.common.cases(
            &Workload::Reopen {
                link: self.link.link(),
                pause,
            },
            "4K",
        )?;
        let mut plan = self.common.plan(cases, 10)?;
        plan.facts.set_option("pause_s", pause.as_secs_f64());
        options::measure(&plan, self.format)
    }
}
