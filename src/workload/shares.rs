//! One buffer in chunks, shared out among threads that fault it in and register it together.

use super::bench::Bench;
use super::team::{self, Gate, Span};
use crate::device::{Access, Device, Region};
use crate::memory::{Extent, Mapping, Memory, bytes};
use crate::model::{Error, Measurement, Mode, Op, Result};
use crate::sys::cpus;
use crate::sys::ranges::Set;
use itertools::Itertools;

pub fn check_chunk(size: u64, chunk: u64) -> Result<()> {
    const MOST: u64 = 1 << 22;
    if size / chunk > MOST {
        return Err(Error::new(format!("that makes more than {MOST} chunks"))
            .hint("choose a larger --chunk"));
    }
    Ok(())
}

pub struct Shares {
    whole: Extent,
    /// Each thread's chunks, which lie next to each other.
    chunks: Vec<Vec<Extent>>,
    cpus: Set,
}

impl Shares {
    pub fn new(whole: Extent, chunk: u64, threads: u64) -> Result<Self> {
        let (all, threads) = (whole.pieces(chunk).collect_vec(), threads as usize);
        if all.len() < threads {
            return Err(Error::unsupported(format!(
                "{threads} threads cannot share {} chunks",
                all.len()
            ))
            .hint("choose a smaller --chunk"));
        }
        let bounds = (0..=threads).map(|thread| thread * all.len() / threads);
        Ok(Self {
            whole,
            chunks: bounds
                .tuple_windows()
                .map(|(start, end)| all[start..end].to_vec())
                .collect(),
            cpus: cpus::allowed()?,
        })
    }

    /// Records in `out` on which CPUs the threads run.
    pub fn describe(&self, out: &mut Measurement) {
        let (threads, cpus) = (self.chunks.len(), self.cpus.len());
        out.cpus.extend(self.cpus.iter().take(threads));
        if threads > cpus {
            out.remark(format!("{threads} threads share {cpus} CPUs"));
        }
    }

    /// The wall time for each thread to do `fault` on its share of the mapping.
    pub fn fault_in(
        &self,
        (bench, op): (&Bench, &Op),
        mapping: &mut Mapping,
        fault: fn(&mut [u8]) -> Result<()>,
    ) -> Result<u64> {
        let mut rest = mapping.bytes_mut(self.whole);
        let mut parts = Vec::new();
        for share in &self.chunks {
            let length: u64 = share.iter().map(|chunk| chunk.length).sum();
            parts.extend(rest.split_off_mut(..length as usize));
        }
        let [ns] = team::run(
            (&bench.stopwatch.sleeps, [op]),
            &self.cpus,
            parts,
            |part, gate| {
                let (outcome, span) = gate.phase(|| fault(part))?;
                outcome.map(|()| [span])
            },
        )?;
        Ok(ns)
    }

    /// Like [`Self::fault_in`], by a write to each page.
    pub fn touch(&self, timed_as: (&Bench, &Op), mapping: &mut Mapping) -> Result<u64> {
        self.fault_in(timed_as, mapping, |part| {
            bytes::touch(part);
            Ok(())
        })
    }

    /// The wall times of registering every chunk, and of deregistering them.
    pub fn register(
        &self,
        (bench, op): (&Bench, &Op),
        device: &dyn Device,
        mode: &Mode,
    ) -> Result<[u64; 2]> {
        let memory = bench.settings.memory(mode)?;
        let tasks = self.chunks.iter().map(|chunks| Task {
            device: device.for_many_regions(),
            chunks,
            memory,
            access: &bench.settings.access,
            threads: self.chunks.len() as u64,
        });
        let timed_as = (&bench.stopwatch.sleeps, [op, const { &Op::DEREG }]);
        team::run(timed_as, &self.cpus, tasks.collect(), Task::run)
    }
}

/// What one thread registers and deregisters.
struct Task<'a> {
    device: Box<dyn Device>,
    chunks: &'a [Extent],
    memory: Memory<'a>,
    access: &'a [Access],
    threads: u64,
}

impl Task<'_> {
    fn run(self, gate: &Gate) -> Result<[Span; 2]> {
        let regions = self
            .chunks
            .iter()
            .map(|&chunk| Region::new(&*self.device, chunk, self.memory, self.access));
        let mut regions: Vec<_> = regions.try_collect()?;
        let (registered, reg) = gate.phase(|| {
            regions
                .iter_mut()
                .zip(0..)
                .try_for_each(|(region, own)| region.register_untimed(own * self.threads))
        })?;
        // A thread that failed has kept its regions until now, so that the other threads meet the same limit.
        let (released, dereg) =
            gate.phase(|| regions.iter_mut().try_for_each(Region::deregister_untimed))?;
        registered.and(released).map(|()| [reg, dereg])
    }
}
