use super::compare::Threshold;
use super::stored;
use crate::analysis::gate::compare::compare;
use crate::analysis::{Hosts, PooledRuns};
use crate::model::units::{self, Sizes};
use crate::model::{Error, Result, Run};
use crate::render::{self, ClusterView, ComparisonFormat, report};
use crate::store;
use crate::store::read::{self, Detail};
use crate::sys::{console, files};
use crate::trace;
use itertools::Itertools;
use std::path::{Path, PathBuf};

/// The charts have this many colours and kinds of dash.
const MOST_SIDES: usize = 8;

#[derive(clap::Args)]
#[command(after_help = "It exits 0 whatever the verdict. To gate on that, use mrbench compare.")]
pub struct Args {
    /// Run folders, files of results, or folders of runs; the later ones are compared with the first, host by host. Or traces
    #[arg(required = true, value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// An .html file for the whole report, .svg for its main chart, .md or .tex for tables of size by mode, .csv for the rows of all the runs, or .json for Bencher
    #[arg(short, long, value_name = "FILE", default_value = "report.html")]
    out: PathBuf,
    /// In a .csv file, combine the runs of each side as the other formats always do
    #[arg(long)]
    combined: bool,
    /// The sizes whose single calls are drawn, as a CDF and in order [default: 4K and the largest]
    #[arg(long, value_name = "SIZES", value_parser = units::parse_sizes)]
    distribution: Option<Sizes>,
    #[command(flatten)]
    threshold: Threshold,
    /// The buffer for which the advice works out what huge pages and threads would save [default: the largest measured]
    #[arg(short, long, value_parser = units::parse_size)]
    size: Option<u64>,
}

impl Args {
    pub fn run(self) -> Result<u8> {
        if has_extension(&self.out, "csv") {
            return self.write_rows().map(|()| 0);
        }
        if has_extension(&self.out, "json") {
            return self.write_for_bencher().map(|()| 0);
        }
        if has_extension(&self.out, "md") || has_extension(&self.out, "tex") {
            return self.write_tables().map(|()| 0);
        }
        let is_svg = has_extension(&self.out, "svg");
        if !is_svg && !is_html(&self.out) {
            return Err(Error::new(format!(
                "unsupported file extension in {}",
                self.out.display()
            ))
            .hint("end --out in .html, .svg, .md, .tex, .csv or .json; plot/plot.py draws PNG and PDF"));
        }
        if self.runs.iter().all(|path| read::holds_only_traces(path)) {
            let traces = trace::files::load(&self.runs)?;
            let text = if is_svg {
                trace::screens::svg(&traces)?
            } else {
                trace::screens::html(&traces)
            };
            return write(&self.out, &text).map(|()| 0);
        }
        let (found, criteria) = (Hosts::find_apart(&self.runs)?, self.threshold.criteria());
        if let Some(sides) = stored::cluster(&found)? {
            let view = ClusterView::of(sides, &criteria, ComparisonFormat::Table)?;
            let text = match is_svg {
                true => report::cluster::chart(&view).svg(),
                false => report::cluster::html(&view)?,
            };
            return write(&self.out, text).map(|()| 0);
        }
        // A large job is refused before all its calls are read.
        check_count(found.iter().map(|side| side.names().count()).sum())?;
        let sides = stored::sides(&found, Detail::Everything)?;
        check_count(sides.len())?;
        let spread = self.distribution.map_or(Vec::new(), |Sizes(sizes)| sizes);
        let rows = || {
            sides
                .iter()
                .flat_map(|side| &side.run.rows)
                .filter(|row| !row.calls.is_empty())
        };
        if let Some(&size) = spread
            .iter()
            .find(|&&size| rows().all(|row| row.cell.size != size))
        {
            return Err(Error::new(format!("these runs have no calls of {} to draw", units::size(size)))
                .hint("give --distribution sizes that were measured, and run folders with their samples.csv"));
        }
        let text = if is_svg {
            report::svg(&sides, Some(&criteria))?
        } else {
            report::html(
                &sides,
                &report::Options {
                    criteria,
                    projected: self.size,
                    spread,
                },
            )
        };
        write(&self.out, &text).map(|()| 0)
    }

    fn write_tables(&self) -> Result<()> {
        let found = Hosts::find_apart(&self.runs)?;
        if stored::cluster(&found)?.is_some() {
            return Err(Error::new("a table of sizes cannot compare two clusters")
                .hint("name one host's folder on each side, or end --out in .html"));
        }
        let sides = stored::sides(&found, Detail::Rounds)?;
        check_count(sides.len())?;
        for side in &sides[1..] {
            let found = compare(&sides[0], side, &self.threshold.criteria())?;
            let lines = render::comparison_in_brief(&found).into_iter();
            lines.for_each(|line| console::say(format!("{}: {line}", side.name)));
        }
        match report::SizeTables::of(&sides) {
            tables if tables.is_empty() => Err(Error::new(
                "there is no figure for a table: the device supports none of these modes",
            )),
            tables if has_extension(&self.out, "md") => write(&self.out, tables.markdown()),
            tables => write(&self.out, tables.latex()),
        }
    }

    fn write_for_bencher(&self) -> Result<()> {
        let sides = stored::sides(&stored::each(&self.runs)?, Detail::Summary)?;
        let runs = sides.into_iter().map(|side| side.run).collect_vec();
        if !runs.iter().map(Run::device).all_unique() {
            return Err(Error::new(
                "Bencher's format has room for one run of each device, of one host",
            )
            .hint("write a file for each run"));
        }
        let json = render::bmf(&runs);
        if json.starts_with(b"{}") {
            return Err(
                Error::new("these runs have no time or count for Bencher's format")
                    .hint("end --out in .csv to get their rows"),
            );
        }
        runs.iter().for_each(|run| console::say(run.provenance()));
        write(&self.out, json)
    }

    fn write_rows(&self) -> Result<()> {
        let mut runs = Vec::new();
        for path in &self.runs {
            runs.extend(read::load(path, Detail::Summary)?);
        }
        let place = |path: &Path| path.canonicalize().ok();
        let is_read = |run: &Run| place(&run.path) == place(&self.out);
        if self.out.exists() && (runs.iter().any(is_read) || store::is_part_of_a_run(&self.out)) {
            return Err(Error::new(format!(
                "{} holds results, which the table would replace",
                self.out.display()
            ))
            .hint("give --out another name"));
        }
        let runs = runs
            .into_iter()
            .unique_by(|run| (place(&run.path), run.provenance()));
        let sides = match self.combined {
            true => stored::sides(&stored::each(&self.runs)?, Detail::Rounds)?,
            false => runs.map(PooledRuns::alone).collect(),
        };
        write(&self.out, report::rows::csv(&sides))
    }
}

fn check_count(sides: usize) -> Result<()> {
    if sides <= MOST_SIDES {
        return Ok(());
    }
    Err(Error::new(format!("a report can show at most {MOST_SIDES} runs, but got {sides}"))
        .hint("name one host's folder to combine its runs, or a cluster's folders from before and after a change")
        .hint("mrbench fleet ranks the hosts of one job"))
}

fn has_extension(path: &Path, wanted: &str) -> bool {
    path.extension()
        .is_some_and(|own| own.eq_ignore_ascii_case(wanted))
}

pub fn is_html(path: &Path) -> bool {
    has_extension(path, "html") || has_extension(path, "htm")
}

pub fn write(path: &Path, text: impl AsRef<[u8]>) -> Result<()> {
    files::replace(path, text)?;
    console::say(format!("wrote {}", path.display()));
    Ok(())
}
