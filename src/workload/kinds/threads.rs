//! One large buffer, touched and registered in chunks by several threads at once.

use crate::device::{Access, Device, Region};
use crate::memory::{Extent, bytes};
use crate::model::units::{self, GIB};
use crate::model::{Error, Measurement, Mode, Op, Result};
use crate::sys::cpus;
use crate::sys::pages::{page_size, thp_size};
use crate::sys::ranges::Set;
use crate::workload::buffer::Buffer;
use crate::workload::case::{Setting, Workload};
use crate::workload::request::{Command, rising};
use crate::workload::team::{self, Gate, Span};
use crate::workload::{Axis, Bench, Case, Declaration, Figure, Finding, Plan, Request};
use clap::value_parser;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

const TOUCH: Op = Op::new("touch");
pub const DECLARATION: Declaration = Declaration {
    name: "threads",
    ops: &[TOUCH, Op::REG, Op::DEREG],
    axis: Axis::Threads,
    figure: Figure::TimeForWhole,
    finding: Some(Finding::SpeedUp),
    ..Declaration::USUAL
};
const MOST_CHUNKS: u64 = 1 << 22;

/// Time registering one large buffer with several threads
#[derive(clap::Args)]
#[command(after_help = "The default is 3 rounds of 1G.")]
pub struct Flags {
    #[command(flatten)]
    request: Request,
    /// Numbers of threads [default: 1, 2, 4 ... up to the CPUs allowed, 16 at most]
    #[arg(short, long, value_name = "A,B", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u64).range(1..=1024))]
    threads: Vec<u64>,
    /// The size of each region [default: 1G, or less so that the most threads share evenly]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    chunk: Option<u64>,
    /// Leave the page faults to the registration
    #[arg(long)]
    cold: bool,
}

impl Command for Flags {
    const SMALL_TRIAL: &str = "-s 4M --threads 2 -n 1";

    fn plan(self) -> Result<Plan> {
        let mut counts = rising(self.threads);
        if counts.is_empty() {
            let allowed = self.request.repetition.cpus()?.len() as u64;
            counts = [1, 2, 4, 8, 16]
                .into_iter()
                .filter(|&count| count <= allowed)
                .collect();
        }
        let most = counts[counts.len() - 1];
        let mut cases = Vec::new();
        for case in self.request.cases(Threads { chunk: GIB }, "1G")? {
            let chunk = self.chunk.unwrap_or_else(|| even_chunk(case.span(), most));
            if case.size / chunk > MOST_CHUNKS {
                return Err(
                    Error::new(format!("that makes more than {MOST_CHUNKS} chunks"))
                        .hint("choose a larger --chunk"),
                );
            }
            let case = Case {
                workload: Arc::new(Threads { chunk }),
                ..case
            };
            cases.extend(counts.iter().map(|&threads| Case {
                threads,
                ..case.clone()
            }));
        }
        let mut plan = self.request.plan(cases, 3)?;
        plan.settings.cold = self.cold;
        let chunk = self
            .chunk
            .map_or(format!("even for {most} threads"), |chunk| {
                chunk.to_string()
            });
        plan.facts.set_option("chunk", chunk);
        Ok(plan)
    }
}

/// The same chunk for every number of threads, so that only the threads differ between cells.
fn even_chunk(span: u64, threads: u64) -> u64 {
    let chunk = span.div_ceil(span.div_ceil(GIB).next_multiple_of(threads));
    chunk.next_multiple_of(if chunk >= 16 * thp_size() {
        thp_size()
    } else {
        page_size()
    })
}

#[derive(Serialize, Deserialize)]
struct Threads {
    chunk: u64,
}

#[typetag::serde]
impl Workload for Threads {
    fn declaration(&self) -> &'static Declaration {
        &DECLARATION
    }

    fn has_op(&self, op: &Op, setting: &Setting) -> bool {
        *op != TOUCH || !setting.cold
    }

    fn measure(&self, bench: &Bench, case: &Case, out: &mut Measurement) -> Result<()> {
        let device = bench.device(&case.mode)?;
        case.require_size()?;
        let mut buffer = Buffer::untouched(bench, case)?;
        let chunks = buffer.to_register.pieces(self.chunk).collect_vec();
        let shares = share_out(&chunks, case.threads as usize)?;
        let cpus = cpus::allowed()?;
        out.flag(format!("--chunk {}", units::compact_size(self.chunk)));
        out.cpus.extend(cpus.iter().take(shares.len()));
        if shares.len() > cpus.len() {
            out.remark(format!(
                "{} threads share {} CPUs",
                shares.len(),
                cpus.len()
            ));
        }
        if !bench.settings.cold {
            let ns = touch_together(&mut buffer, &shares, &cpus)?;
            buffer.prove(out)?;
            out.add_counting_first(&TOUCH, ns)?;
        }
        let access = &bench.settings.access;
        for iteration in bench.settings.pace.iterations() {
            let tasks = shares.iter().map(|&chunks| Task {
                device: device.for_many_regions(),
                chunks,
                mode: &case.mode,
                access,
                threads: case.threads,
            });
            let [reg, dereg] = team::run(&cpus, tasks.collect(), Task::run)?;
            if bench.settings.cold {
                buffer.prove_fresh(iteration, out)?;
                buffer.mapping.renew()?;
            }
            out.add(&[(Op::REG, reg), (Op::DEREG, dereg)])?;
        }
        Ok(())
    }
}

/// Each thread's chunks, which lie next to each other.
fn share_out(chunks: &[Extent], threads: usize) -> Result<Vec<&[Extent]>> {
    if chunks.len() < threads {
        return Err(Error::unsupported(format!(
            "{threads} threads cannot share {} chunks",
            chunks.len()
        ))
        .hint("choose a smaller --chunk"));
    }
    let bounds = (0..=threads).map(|thread| thread * chunks.len() / threads);
    Ok(bounds
        .tuple_windows()
        .map(|(start, end)| &chunks[start..end])
        .collect())
}

fn touch_together(buffer: &mut Buffer, shares: &[&[Extent]], cpus: &Set) -> Result<u64> {
    let mut rest = buffer.mapping.bytes_mut(buffer.to_register);
    let mut parts = Vec::new();
    for share in shares {
        let length: u64 = share.iter().map(|chunk| chunk.length).sum();
        parts.extend(rest.split_off_mut(..length as usize));
    }
    let [ns] = team::run(cpus, parts, |part, gate| {
        Ok([gate.phase(|| bytes::touch(part))?.1])
    })?;
    Ok(ns)
}

/// What one thread registers and deregisters.
struct Task<'a> {
    device: Box<dyn Device>,
    chunks: &'a [Extent],
    mode: &'a Mode,
    access: &'a [Access],
    threads: u64,
}

impl Task<'_> {
    fn run(self, gate: &Gate) -> Result<[Span; 2]> {
        let regions = self
            .chunks
            .iter()
            .map(|&chunk| Region::new(&*self.device, chunk, self.mode, self.access));
        let mut regions: Vec<_> = regions.try_collect()?;
        let (registered, reg) = gate.phase(|| {
            regions
                .iter_mut()
                .zip(0..)
                .try_for_each(|(region, own)| region.register_untimed(own * self.threads))
        })?;
        // A thread that failed keeps its regions until here, so that the others see the same limit.
        let (released, dereg) =
            gate.phase(|| regions.iter_mut().try_for_each(Region::deregister_untimed))?;
        registered.and(released).map(|()| [reg, dereg])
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
