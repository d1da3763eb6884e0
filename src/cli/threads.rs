use super::options::{self, Common};
use crate::error::{Error, Result};
use crate::host::cpus;
use crate::memory::page_size;
use crate::render::Format;
use crate::units::{self, GIB, MIB};
use crate::workload::{Case, Workload};
use clap::value_parser;

const MOST_CHUNKS: u64 = 1 << 22;

#[derive(clap::Args)]
#[group(skip)]
#[command(after_help = "The default is 3 rounds of 1G.")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Numbers of threads [default: 1, 2, 4 ... up to the CPUs allowed, 16 at most]
    #[arg(short, long, value_name = "A,B", value_delimiter = ',', value_parser = value_parser!(u64).range(1..=1024))]
    threads: Vec<u64>,
    /// The size of each region [default: 1G, or less so that the most threads share evenly]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    chunk: Option<u64>,
    /// Leave the page faults to the registration
    #[arg(long)]
    cold: bool,
    #[arg(long, default_value = "table")]
    format: Format,
}

/// The same chunk for every number of threads, so that only the threads differ between cells.
fn even_chunk(span: u64, threads: u64) -> u64 {
    let chunk = span.div_ceil(span.div_ceil(GIB).next_multiple_of(threads));
    chunk.next_multiple_of(if chunk >= 32 * MIB {
        2 * MIB
    } else {
        page_size()
    })
}

impl Args {
    pub fn run(mut self) -> Result<u8> {
        if self.threads.is_empty() {
            let allowed =
                cpus::choose(self.common.repetition.cpu, self.common.repetition.numa_node)?.len()
                    as u64;
            self.threads = [1, 2, 4, 8, 16]
                .into_iter()
                .filter(|&count| count <= allowed)
                .collect();
        }
        let counts = options::rising(self.threads);
        let mut cases = Vec::new();
        for case in self.common.cases(&Workload::Sweep, "1G")? {
            let chunk = self
                .chunk
                .unwrap_or_else(|| even_chunk(case.size + case.offset, counts[counts.len() - 1]));
            if case.size / chunk > MOST_CHUNKS {
                return Err(
                    Error::new(format!("that makes more than {MOST_CHUNKS} chunks"))
                        .hint("choose a larger --chunk"),
                );
            }
            cases.extend(counts.iter().map(|&threads| Case {
                workload: Workload::Threads { chunk },
                threads,
                ..case.clone()
            }));
        }
        let mut plan = self.common.plan(cases, 3)?;
        plan.settings.cold = self.cold;
        plan.facts.set_option(
            "chunk",
            self.chunk.map_or(
                format!("even for {} threads", counts[counts.len() - 1]),
                |chunk| chunk.to_string(),
            ),
        );
        options::measure(&plan, self.format)
    }
}

#[test]
fn default_chunks() {
    assert_eq!(
        [
            even_chunk(8 * GIB, 4),
            even_chunk(GIB, 4),
            even_chunk(3 * GIB, 2)
        ],
        [GIB, GIB / 4, 3 * GIB / 4]
    );
}
