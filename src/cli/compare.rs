use super::stored;
use crate::analysis::gate::compare::{Comparison, compare};
use crate::analysis::{Criteria, Hosts, Matching, ModePair, OffsetPair, PooledRuns, Verdict};
use crate::model::{Error, Op, Result, units};
use crate::render::{self, ClusterView, ComparisonFormat as Format};
use crate::store::read::{self, Detail};
use crate::sys::console;
use itertools::Itertools;
use std::ops::RangeInclusive;
use std::path::PathBuf;

/// `git bisect run` stops on this code, and skips the commit on 125.
pub const EXIT_ABORT_BISECT: u8 = 128;

pub const EXIT_CODES: &str = "Exit codes: 0 no regression; 1 regression; 2 bad request or unreadable input; 3 too noisy to tell.";

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct Args {
    /// A run folder, a summary.csv, an ALTS log, or a folder of runs. The runs of one host are combined, and each host is compared with itself
    base: PathBuf,
    /// The results to check, each against BASE and in the same forms; leave it out if BASE is a folder of two runs
    new: Vec<PathBuf>,
    /// Compare only these modes; plain:contiguous compares BASE's first with NEW's second
    #[arg(long, value_name = "A[:B],...", value_delimiter = ',')]
    modes: Vec<String>,
    /// Judge only these sizes; 1..32M takes in every size from 1 B to 32 MiB
    #[arg(short, long, value_name = "A[..B],...", value_delimiter = ',', value_parser = units::parse_size_range)]
    sizes: Vec<RangeInclusive<u64>>,
    #[command(flatten)]
    ops: Ops,
    /// Compare only these offsets; 0:8K compares BASE's first with NEW's second [default: each with itself, or BASE's only one with NEW's]
    #[arg(long, value_name = "A[:B],...", value_delimiter = ',', value_parser = offset_pair)]
    offset: Vec<OffsetPair>,
    #[command(flatten)]
    judging: Judging,
    #[arg(long, default_value = "table")]
    format: Format,
}

#[derive(clap::Args)]
pub struct Ops {
    /// Judge only these calls, such as reg or dereg
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    ops: Vec<String>,
}

impl Ops {
    pub fn chosen(&self) -> Vec<Op> {
        let names = self.ops.iter();
        names
            .map(|name| name.trim().to_lowercase().into())
            .collect()
    }
}

#[derive(clap::Args)]
pub struct Threshold {
    /// The smallest change that counts, in percent
    #[arg(long, value_name = "PERCENT", default_value_t = Criteria::DEFAULT_THRESHOLD, value_parser = parse_percent, allow_negative_numbers = true)]
    threshold: f64,
    /// Pass only if no average rose by more than this many percent in any range of sizes [default: 3 times the threshold,
    /// but at least 1 and at most 10 above it]
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent, allow_negative_numbers = true)]
    rule_out: Option<f64>,
}

impl Threshold {
    pub fn criteria(&self) -> Criteria {
        Criteria::new(self.threshold, self.rule_out)
    }
}

#[derive(clap::Args)]
pub struct Gate {
    #[command(flatten)]
    threshold: Threshold,
    /// Also call it a regression if NEW is incomplete, or was asked for less than BASE
    #[arg(long)]
    strict: bool,
}

impl Gate {
    pub fn criteria(&self) -> Criteria {
        Criteria {
            strict: self.strict,
            ..self.threshold.criteria()
        }
    }
}

#[derive(clap::Args)]
pub struct Judging {
    #[command(flatten)]
    gate: Gate,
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
        let offsets = self.offset.iter().copied().unique().collect_vec();
        if !offsets.iter().map(|pair| pair.new).all_unique() {
            return Err(
                Error::new("--offset sets one offset of NEW against several of BASE")
                    .hint("swap the sides, as in --offset 0:64,0:8K, or compare twice"),
            );
        }
        let matching = Matching {
            modes,
            offsets,
            sizes: self.sizes,
            ops: self.ops.chosen(),
        };
        let sides: Vec<_> = match &self.new[..] {
            [] => PooledRuns::two(&self.base, read::load(&self.base, Detail::Rounds)?)?.into(),
            new => {
                let found = Hosts::find_apart(&[std::slice::from_ref(&self.base), new].concat())?;
                if let Some(sides) = stored::cluster(&found)? {
                    return self.judging.cluster(sides, matching, self.format);
                }
                let sides = found
                    .iter()
                    .map(|it| PooledRuns::single(&it.path, it.runs(Detail::Rounds)?));
                sides.try_collect()?
            }
        };
        let each = sides[1..]
            .iter()
            .map(|new| self.judging.compare(&sides[0], new, matching.clone()));
        let all: Vec<_> = each.try_collect()?;
        print(&all, self.format)?;
        Ok(self.judging.exit_code(render::worst_verdict(&all)))
    }
}

/// `A` or `A:B`. Results may hold modes that this program does not know, so any name will do.
fn mode_pair(text: &str) -> ModePair {
    let (base, new) = text.split_once(':').unwrap_or((text, text));
    let [base, new] = [base, new].map(|name| name.trim().to_lowercase().into());
    ModePair { base, new }
}

fn offset_pair(text: &str) -> Result<OffsetPair> {
    let (base, new) = text.split_once(':').unwrap_or((text, text));
    Ok(OffsetPair {
        base: units::parse_bytes(base)?,
        new: units::parse_bytes(new)?,
    })
}

pub fn print(all: &[Comparison], format: Format) -> Result<()> {
    if format == Format::Csv {
        // CSV has no place for the verdict and its warnings.
        all.iter()
            .flat_map(render::comparison_in_brief)
            .for_each(console::say);
    }
    console::print(render::comparison(all, format))
}

impl Judging {
    pub fn compare<'a>(
        &self,
        base: &'a PooledRuns,
        new: &'a PooledRuns,
        matching: Matching,
    ) -> Result<Comparison<'a>> {
        compare(base, new, &self.criteria(matching))
    }

    fn cluster(&self, sides: [&Hosts; 2], matching: Matching, format: Format) -> Result<u8> {
        let criteria = self.criteria(matching);
        let view = ClusterView::of(sides, &criteria, format)?;
        if format == Format::Csv {
            view.in_brief().into_iter().for_each(console::say);
        }
        console::print(view.show())?;
        Ok(self.exit_code(view.0.verdict()))
    }

    pub fn criteria(&self, matching: Matching) -> Criteria {
        Criteria {
            matching,
            ..self.gate.criteria()
        }
    }

    pub fn exit_code(&self, verdict: Verdict) -> u8 {
        match verdict {
            Verdict::TooNoisy if self.bisect => 125,
            _ => exit_code(verdict),
        }
    }
}

pub fn exit_code(verdict: Verdict) -> u8 {
    match verdict {
        Verdict::NoRegression => 0,
        Verdict::Regression => 1,
        Verdict::TooNoisy => 3,
    }
}
