use crate::analysis::PooledRuns;
use crate::analysis::advice::advise;
use crate::model::units;
use crate::model::{Error, Result};
use crate::render::{self, Document, Prose};
use crate::store::read::{self, Detail};
use crate::sys::console;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Runs of sweep and of threads; those of one device, kernel and clock are taken together
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    #[command(flatten)]
    projected: Projected,
    #[arg(long, default_value = "table")]
    format: Prose,
}

#[derive(clap::Args)]
pub struct Projected {
    /// The buffer for which advice works out what huge pages and threads would save
    #[arg(short, long, default_value = "200G", value_parser = units::parse_size)]
    pub size: u64,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let runs: Vec<_> = self
            .runs
            .iter()
            .map(|path| read::load(path, Detail::Summary))
            .collect::<Result<_>>()?;
        let sides = PooledRuns::split(&self.runs[0], runs.concat());
        let found: Vec<_> = sides
            .iter()
            .filter_map(|side| Some((side, advise(side, self.projected.size)?)))
            .collect();
        if found.is_empty() {
            return Err(Error::new("these runs have too few cells to advise from").hint(
                "a fit needs a sweep of three sizes or more from 4K up, such as mrbench sweep -s 4K..1G",
            ));
        }
        let mut document = Document::default();
        found
            .iter()
            .for_each(|(side, advice)| render::advice(side, advice, &mut document));
        let all: Vec<_> = found.iter().map(|(_, advice)| advice).collect();
        console::print(
            self.format
                .show(&document, &serde_json::json!({ "advice": all })),
        )
        .map(|()| 0)
    }
}
