use super::options::{self, Common};
use crate::error::Result;
use crate::mode::Mode;
use crate::render::{self, Format};
use crate::workload::{Case, Workload, copy, sweep};
use crate::{console, run};

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "The default sizes are 1..1G.")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Register a fresh, untouched buffer each time, so that page faults are part of the call
    #[arg(long)]
    cold: bool,
    /// Leave out the copies that plain sizes up to 32M are set against
    #[arg(long)]
    no_copy: bool,
    /// What to print; alts is the output of the Windows ALTS test register_var_mem
    #[arg(long, default_value = "table", value_parser = ["table", "csv", "json", "markdown", "alts"])]
    format: String,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let mut cases = self.common.cases(&Workload::Sweep, sweep::DEFAULT_SIZES)?;
        let copied = cases
            .iter()
            .filter(|case| !self.no_copy && case.mode == Mode::Plain && case.size <= copy::LARGEST);
        cases.extend(
            copied
                .map(|case| Case {
                    workload: Workload::Copy,
                    ..case.clone()
                })
                .collect::<Vec<_>>(),
        );
        let mut plan = self.common.plan(cases, 10)?;
        plan.settings.cold = self.cold;
        if let Ok(format) = <Format as clap::ValueEnum>::from_str(&self.format, false) {
            return options::measure(&plan, format);
        }
        let runs = run::execute(&plan)?;
        console::print(runs.iter().map(render::alts).collect::<String>())?;
        Ok(run::exit_code(&runs))
    }
}
