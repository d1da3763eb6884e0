use crate::analysis::compare::{Criteria, compare};
use crate::analysis::{ModePair, PooledRuns, Verdict};
use crate::model::{Error, Result};
use crate::render::{self, Format};
use crate::store::read::{self, Detail};
use crate::sys::console;
use itertools::Itertools;
use std::path::{Path, PathBuf};

/// `git bisect run` stops on this code, and skips the commit on 125.
pub const EXIT_ABORT_BISECT: u8 = 128;

#[derive(clap::Args)]
#[command(
    after_help = "Exit codes: 0 no regression; 1 regression; 2 bad request or unreadable input; 3 too noisy to tell."
)]
pub struct Args {
    /// A run folder, a summary.csv, an ALTS log, or a folder of runs, whose rounds pool
    base: PathBuf,
    /// The same, for the side that may have regressed
    new: PathBuf,
    /// Compare only these modes; plain:contiguous compares BASE's first with NEW's second
    #[arg(long, value_name = "A[:B],...", value_delimiter = ',')]
    modes: Vec<String>,
    #[command(flatten)]
    judging: Judging,
    #[arg(long, default_value = "table")]
    format: Format,
}

#[derive(clap::Args)]
pub struct Threshold {
    /// The smallest change that counts, in percent
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = parse_percent, allow_negative_numbers = true)]
    pub threshold: f64,
}

#[derive(clap::Args)]
pub struct Judging {
    #[command(flatten)]
    threshold: Threshold,
    /// Exit as `git bisect run` expects: 125 if too noisy, 128 on an error
    #[arg(long)]
    pub bisect: bool,
}

pub fn parse_percent(text: &str) -> Result<f64> {
    let percent = text
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent| (0.0..=10_000.0).contains(percent));
    percent.ok_or_else(|| Error::new("give a percentage from 0 to 10000, such as 5"))
}

impl Args {
    pub fn run(self) -> Result<u8> {
        let modes = self
            .modes
            .iter()
            .map(|text| mode_pair(text))
            .unique()
            .collect();
        let verdict =
            self.judging
                .judge(&side(&self.base)?, &side(&self.new)?, modes, self.format)?;
        Ok(self.judging.exit_code(verdict))
    }
}

/// `A` or `A:B`. Results may hold modes that this program does not know, so any name will do.
fn mode_pair(text: &str) -> ModePair {
    let (base, new) = text.split_once(':').unwrap_or((text, text));
    let [base, new] = [base, new].map(|name| name.trim().to_lowercase().into());
    ModePair { base, new }
}

fn side(path: &Path) -> Result<PooledRuns> {
    PooledRuns::single(path, read::load(path, Detail::Rounds)?)
}

impl Judging {
    /// Compares, and prints the comparison.
    pub fn judge(
        &self,
        base: &PooledRuns,
        new: &PooledRuns,
        modes: Vec<ModePair>,
        format: Format,
    ) -> Result<Verdict> {
        let comparison = compare(
            base,
            new,
            &Criteria {
                threshold: self.threshold.threshold,
                modes,
            },
        )?;
        if format == Format::Csv {
            // CSV has no place for these.
            console::say(format!("verdict: {}", comparison.verdict.name()));
            comparison.warnings.iter().for_each(console::warn);
            if let [first, ..] = &comparison.unpaired[..] {
                console::warn(format!(
                    "{} cells could not be compared, such as {}",
                    comparison.unpaired.len(),
                    first.cell
                ));
            }
        }
        console::print(render::comparison(&comparison, format)).map(|()| comparison.verdict)
    }

    pub fn exit_code(&self, verdict: Verdict) -> u8 {
        match verdict {
            Verdict::NoRegression => 0,
            Verdict::Regression => 1,
            Verdict::TooNoisy if self.bisect => 125,
            Verdict::TooNoisy => 3,
        }
    }
}
