use super::options::{self, Common};
use crate::error::{Error, Result};
use crate::render::Format;
use crate::units;
use crate::workload::{Case, Workload};
use clap::value_parser;

#[derive(clap::Args)]
#[group(skip)]
#[command(
    after_help = "--sizes is the size of the one more region. The default is 3 rounds of 4K."
)]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Numbers of regions that stay registered
    #[arg(
        long,
        value_name = "A,B",
        value_delimiter = ',',
        default_value = "0,10,100,1000,10000,100000"
    )]
    #[arg(value_parser = value_parser!(u64).range(..=4_000_000))]
    held: Vec<u64>,
    /// The size of each of those
    #[arg(long, value_name = "SIZE", default_value = "4K", value_parser = units::parse_size)]
    held_size: u64,
    #[arg(long, default_value = "table")]
    format: Format,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let counts = options::rising(self.held);
        if counts
            .iter()
            .any(|count| count.saturating_mul(self.held_size) > units::MAX_SIZE)
        {
            return Err(Error::new(format!(
                "the held regions come to more than {}",
                units::size(units::MAX_SIZE)
            ))
            .hint("lower --held or --held-size"));
        }
        let cases = self.common.cases(
            &Workload::Held {
                each: self.held_size,
            },
            "4K",
        )?;
        let cases = cases
            .iter()
            .flat_map(|case| {
                counts.iter().map(|&held| Case {
                    held,
                    ..case.clone()
                })
            })
            .collect();
        let mut plan = self.common.plan(cases, 3)?;
        plan.facts.set_option("held_size", self.held_size);
        options::measure(&plan, self.format)
    }
}
