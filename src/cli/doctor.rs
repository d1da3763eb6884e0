use crate::doctor::{Checkup, document};
use crate::lab;
use crate::model::Result;
use crate::render::Prose;
use crate::sys::console;

#[derive(clap::Args)]
#[command(after_help = "Exits 0 if some device can be measured, else 2.")]
pub struct Args {
    #[arg(long, default_value = "table")]
    format: Prose,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let checkup = Checkup::run(lab::check_tools);
        console::print(
            self.format
                .show(&document(&checkup), &serde_json::json!(checkup)),
        )?;
        Ok(if checkup.can_measure() { 0 } else { 2 })
    }
}
