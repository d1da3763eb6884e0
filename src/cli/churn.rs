use super::options::{self, Common};
use crate::error::Result;
use crate::host::environment;
use crate::render::Format;
use crate::results::Clock;
use crate::units;
use crate::workload::{Pace, Workload};
use std::time::Duration;

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("iters", |arg| arg.help("Go on for this many registrations, in place of --duration")))]
#[command(after_help = "The default is one round of 64K.")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Go on for this long in each case, as in 30, 5m or 2h [default: 10; 0.2 under the counted clock]
    #[arg(long, value_name = "SECONDS", value_parser = units::parse_seconds, conflicts_with = "iters")]
    duration: Option<Duration>,
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let by_time = self.common.repetition.iters.is_none();
        let cases = self.common.cases(&Workload::Churn, "64K")?;
        let mut plan = self.common.plan(cases, 1)?;
        if by_time {
            let usual = Duration::from_millis(if environment::clock() == Clock::Counted {
                200
            } else {
                10_000
            });
            plan.settings.pace = Pace {
                least: 2,
                most: u64::MAX,
                budget: self.duration.unwrap_or(usual),
            };
            plan.facts
                .set_option("duration_s", plan.settings.pace.budget.as_secs_f64());
        }
        options::measure(&plan, self.format)
    }
}
