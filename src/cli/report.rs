use super::advise::Projected;
use super::compare::Threshold;
use crate::analysis::PooledRuns;
use crate::analysis::compare::Criteria;
use crate::model::{Context, Error, Result};
use crate::render::report;
use crate::store::read::{self, Detail};
use crate::sys::console;
use std::path::PathBuf;

/// As many as there are colours and kinds of dash.
const MOST_SIDES: usize = 8;

#[derive(clap::Args)]
pub struct Args {
    /// Run folders, files of results, or folders of runs; the later ones are compared with the first
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// An .html file for the whole report, or an .svg file for its main chart
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    #[command(flatten)]
    threshold: Threshold,
    #[command(flatten)]
    projected: Projected,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let extension = self
            .out
            .extension()
            .unwrap_or_default()
            .to_string_lossy()
            .to_lowercase();
        if !["html", "htm", "svg"].contains(&extension.as_str()) {
            return Err(Error::new(format!(
                "cannot tell what to write to {}",
                self.out.display()
            ))
            .hint("end --out in .html or .svg; plot/plot.py draws PNG and PDF"));
        }
        let sides = sides(&self.runs)?;
        if sides.len() > MOST_SIDES {
            return Err(Error::new(format!(
                "a report tells {MOST_SIDES} runs apart, and this is {}",
                sides.len()
            ))
            .hint("name their folder to pool them, or rank them with mrbench fleet"));
        }
        let criteria = Criteria {
            threshold: self.threshold.threshold,
            modes: Vec::new(),
        };
        let text = if extension == "svg" {
            report::svg(&sides, &criteria)?
        } else {
            report::html(&sides, &criteria, self.projected.size)
        };
        let folder = self.out.parent().map_or(Ok(()), std::fs::create_dir_all);
        folder
            .and_then(|()| std::fs::write(&self.out, text))
            .tried_on("write", &self.out)?;
        console::say(format!("wrote {}", self.out.display()));
        Ok(0)
    }
}

/// A side for each path, or several where a path holds several devices or kernels. No two share a name.
fn sides(paths: &[PathBuf]) -> Result<Vec<PooledRuns>> {
    let mut sides = Vec::new();
    for path in paths {
        sides.extend(PooledRuns::split(path, read::load(path, Detail::Rounds)?));
    }
    let names: Vec<_> = sides.iter().map(|side| side.name.clone()).collect();
    for (side, number) in sides.iter_mut().zip(1..) {
        if names.iter().filter(|&name| *name == side.name).count() > 1 {
            side.name = format!("{} ({number})", side.name);
        }
    }
    Ok(sides)
}
