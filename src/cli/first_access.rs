use super::link;
use super::options::{self, Common};
use crate::error::Result;
use crate::mode::Mode;
use crate::render::Format;
use crate::workload::Workload;

const MODES: [Mode; 5] = [
    Mode::Plain,
    Mode::Odp,
    Mode::Contiguous,
    Mode::OdpPrefetch,
    Mode::OdpImplicit,
];

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("modes", |arg| arg.help("Kinds of memory and registration [default: all but the hugetlb ones]")))]
#[command(after_help = "The default sizes are 4K,64K,1M,4M.")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    #[command(flatten)]
    link: link::Args,
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let cases = |touched| {
            self.common.cases_in(
                &MODES,
                &Workload::FirstAccess {
                    link: self.link.link(),
                    touched,
                },
                "4K,64K,1M,4M",
            )
        };
        let cases = [cases(true)?, cases(false)?].concat();
        let mut plan = self.common.plan(cases, 10)?;
        link::require_traffic(&plan)?;
        self.link.record(&mut plan);
        options::measure(&plan, self.format)
    }
}
