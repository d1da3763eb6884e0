use crate::doctor::{Checkup, SelfTest, document};
use crate::model::Result;
use crate::render::Prose;
use crate::sys::console;
use crate::{lab, memory};
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(
    after_help = "Exits 0 if some device can be measured or the --pid was examined, else 2. A self-test in which something failed exits 1."
)]
pub struct Args {
    #[arg(long, default_value = "table")]
    format: Prose,
    #[command(flatten)]
    memory: memory::Options,
    /// Examine this running process in place of mrbench: its limits, cgroups, pins and regions
    #[arg(long, conflicts_with = "self_test")]
    pid: Option<u32>,
    /// Try every workload in every mode, within a minute, and write a file to attach to a bug report
    #[arg(long, conflicts_with_all = ["format", "Options"])]
    self_test: bool,
    /// The devices for the self-test [default: one of each model]
    #[arg(
        short,
        long,
        value_name = "NAME",
        value_delimiter = ',',
        requires = "self_test"
    )]
    device: Vec<String>,
    /// The self-test's file [default: mrbench-self-test-TIME.txt]
    #[arg(short, long, value_name = "FILE", requires = "self_test")]
    out: Option<PathBuf>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        if self.self_test {
            return SelfTest::run(&self.device, self.out);
        }
        let checkup = match self.pid {
            Some(pid) => Checkup::of_process(pid, &self.memory)?,
            None => Checkup::run(&self.memory, lab::check_tools),
        };
        console::print(
            self.format
                .show(&document(&checkup), &serde_json::json!(checkup)),
        )?;
        Ok(if checkup.can_measure() || self.pid.is_some() {
            0
        } else {
            2
        })
    }
}
