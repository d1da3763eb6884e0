use super::options::{self, Common};
use crate::error::{Error, Result};
use crate::memory::page_size;
use crate::render::Format;
use crate::units;
use crate::workload::{Case, Workload, ceiling};

#[derive(clap::Args)]
#[group(skip)]
#[command(mut_arg("sizes", |arg| arg.help("The most to try [default: three quarters of the available memory]")))]
#[command(mut_arg("iters", |arg| arg.hide(true)), mut_arg("offset", |arg| arg.hide(true)), mut_arg("unaligned", |arg| arg.hide(true)))]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// The size of the regions that make up the total; 4K finds the limit on their number
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = units::parse_size)]
    chunk: u64,
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let selection = &self.common.selection;
        let sizes = selection.sizes.as_ref().map(|sizes| sizes.0.len());
        if sizes > Some(1)
            || selection.offset > 0
            || selection.unaligned
            || self.common.repetition.iters.is_some()
        {
            return Err(Error::new(
                "a search takes one size, the most to try, and no --offset, --unaligned or --iters",
            ));
        }
        let (asked, chunk) = (sizes.is_some(), self.chunk.next_multiple_of(page_size()));
        let singles = self.common.cases(
            &Workload::Ceiling { chunk: None, asked },
            &ceiling::guard().max(page_size()).to_string(),
        )?;
        let both = |single: Case| {
            [
                single.clone(),
                Case {
                    workload: Workload::Ceiling {
                        chunk: Some(chunk),
                        asked,
                    },
                    ..single
                },
            ]
        };
        let mut plan = self
            .common
            .plan(singles.into_iter().flat_map(both).collect(), 1)?;
        plan.facts.set_option("chunk", chunk);
        options::measure(&plan, self.format)
    }
}
