use super::link;
use super::options::{self, Common};
use crate::error::Result;
use crate::render::Format;
use crate::workload::Workload;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "The default sizes are 4K,64K,1M,4M.")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Keep one registration across remaps, as a naive cache would; pinned modes then send stale data
    #[arg(long)]
    reuse: bool,
    #[command(flatten)]
    link: link::Args,
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let cases = self.common.cases(
            &Workload::Remap {
                link: self.link.link(),
                reuse: self.reuse,
            },
            "4K,64K,1M,4M",
        )?;
        let mut plan = self.common.plan(cases, 10)?;
        if self.reuse {
            link::require_traffic(&plan)?;
        }
        self.link.record(&mut plan);
        plan.facts.set_option("reuse", self.reuse);
        options::measure(&plan, self.format)
    }
}
