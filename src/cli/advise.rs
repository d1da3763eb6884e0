use crate::analysis::cost::advice::{advise, unused_workloads};
use crate::analysis::{PooledRuns, group_by_options};
use crate::model::units;
use crate::model::{Error, Result};
use crate::render::{self, Document, Prose};
use crate::store::read::{self, Detail};
use crate::sys::console;
use serde::Serialize;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Runs of sweep, threads and startup; those of one device, kernel, clock and options are taken together
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// The buffer for which the advice works out what huge pages and threads would save
    #[arg(short, long, default_value = "200G", value_parser = units::parse_size)]
    size: u64,
    #[arg(long, default_value = "table")]
    format: Prose,
}

/// A run, or a part of one, that the advice does not use.
#[derive(Serialize)]
struct PassedOver {
    run: String,
    why: String,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let mut passed_over = Vec::new();
        let mut document = Document::default();
        let mut all = Vec::new();
        for side in self.sides(&mut passed_over)? {
            match advise(&side, self.size) {
                Ok(advice) => {
                    render::advice(&side, &advice, &mut document);
                    render::ucx_settings(&advice, &mut document);
                    all.push(advice);
                }
                Err(why) => passed_over.push(PassedOver {
                    run: side.name,
                    why: why.into(),
                }),
            }
        }
        let lines = passed_over
            .iter()
            .map(|PassedOver { run, why }| format!("Not used: {run}: {why}."));
        if all.is_empty() {
            let error = Error::new("these runs do not have enough data for advice").hint(
                "a fit needs a sweep of three sizes or more from 4K up, such as mrbench sweep -s 4K..1G",
            );
            return Err(lines.fold(error, Error::hint));
        }
        document.list(lines);
        let json = serde_json::json!({ "advice": all, "passed_over": passed_over });
        console::print(self.format.show(&document, &json)).map(|()| 0)
    }

    /// The runs that advice can use, pooled as far as they are alike.
    fn sides(&self, passed_over: &mut Vec<PassedOver>) -> Result<Vec<PooledRuns>> {
        let mut usable = Vec::new();
        for path in &self.runs {
            for run in read::load(path, Detail::Summary)? {
                let unused = unused_workloads(&run);
                if !unused.is_empty() {
                    passed_over.push(PassedOver {
                        run: run.path.display().to_string(),
                        why: format!(
                            "advice does not use {}; mrbench report shows it",
                            unused.join(" or ")
                        ),
                    });
                }
                if run
                    .rows
                    .iter()
                    .any(|row| !unused.contains(&&*row.cell.workload))
                {
                    usable.push((path, run));
                }
            }
        }
        let groups = group_by_options(usable, |(_, run)| run).into_iter();
        Ok(groups
            .flat_map(|group| {
                PooledRuns::split(group[0].0, group.into_iter().map(|(_, run)| run).collect())
            })
            .collect())
    }
}
