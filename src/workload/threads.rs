//! One large buffer, touched and registered in chunks by several threads at once.

use super::bench::{prove, prove_fresh};
use super::timed::{self, Moment};
use super::{Bench, Case};
use crate::device::Device;
use crate::error::{Context, Error, Result};
use crate::host::cpus;
use crate::memory::{Extent, Mapping};
use crate::results::Sheet;
use crate::units;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, OnceLock};
use std::thread;

/// When one thread began and ended a phase.
type Span = (Moment, Moment);

pub fn measure(bench: &Bench, case: &Case, chunk: u64, sheet: &mut Sheet) -> Result<()> {
    let device = bench.device(case.mode)?;
    let buffer = Mapping::untouched(case.mode.backing(), case.span())?;
    let chunks: Vec<_> = bench.region(case, &buffer).pieces(chunk).collect();
    let count = case.threads as usize;
    if chunks.len() < count {
        return Err(Error::unsupported(format!(
            "{count} threads cannot share {} chunks",
            chunks.len()
        ))
        .hint("choose a smaller --chunk"));
    }
    let shares = (0..count)
        .map(|index| &chunks[index * chunks.len() / count..(index + 1) * chunks.len() / count]);
    let team = Team {
        shares: shares.collect(),
        cpus: cpus::allowed()?,
    };
    sheet.note(format!("--chunk {}", units::size(chunk).replace(' ', "")));
    if count > team.cpus.len() {
        sheet.note(format!("{count} threads share {} CPUs", team.cpus.len()));
    }
    if !bench.settings.cold {
        let [touch] = team.run(vec![(); count], |(), share, gate| {
            Ok([gate
                .phase(|| share.iter().for_each(|chunk| chunk.touch()))
                .1])
        })?;
        prove(&buffer, case, sheet)?;
        sheet.add_once("touch", touch);
    }
    let (mode, access) = (case.mode, &bench.settings.access);
    for index in bench.settings.pace.iterations() {
        let lanes = (0..count).map(|_| device.lane()).collect();
        let [reg, dereg] = team.run(lanes, |lane: Device, share, gate| {
            let targets: Result<Vec<_>> = share
                .iter()
                .map(|&chunk| lane.prepare(chunk, mode, access))
                .collect();
            let mut regions = Vec::with_capacity(share.len());
            // A thread that has failed still passes both gates, or the others would wait for ever.
            let (registered, reg) = gate.phase(|| {
                targets
                    .as_ref()
                    .map_err(Error::clone)?
                    .iter()
                    .try_for_each(|target| {
                        timed::register(target, (regions.len() * count) as u64)
                            .map(|(region, _)| regions.push(region))
                    })
            });
            let (released, dereg) =
                gate.phase(|| regions.drain(..).try_for_each(|region| region.deregister()));
            registered
                .and(released.tried("deregister a region"))
                .map(|()| [reg, dereg])
        })?;
        if bench.settings.cold {
            prove_fresh(&buffer, case, index, sheet)?;
            buffer.renew()?;
        }
        sheet.add([("reg", reg), ("dereg", dereg)]);
    }
    Ok(())
}

struct Team<'a> {
    /// Each thread's chunks, which lie next to each other.
    shares: Vec<&'a [Extent<'a>]>,
    cpus: Vec<usize>,
}

impl<'a> Team<'a> {
    /// Runs `work` on a pinned thread for each share. Returns each phase's wall time, from the
    /// first thread's start to the last one's end.
    fn run<T: Send, const PHASES: usize>(
        &self,
        tools: Vec<T>,
        work: impl Fn(T, &'a [Extent<'a>], &Gate) -> Result<[Span; PHASES]> + Sync,
    ) -> Result<[u64; PHASES]> {
        let gate = Gate {
            barrier: Barrier::new(self.shares.len()),
            awake: AtomicUsize::new(0),
            threads: self.shares.len(),
        };
        let all_started = OnceLock::new();
        let spans = thread::scope(|scope| {
            let spawn = |((tool, &share), &cpu)| {
                let (work, gate, all_started) = (&work, &gate, &all_started);
                thread::Builder::new().spawn_scoped(scope, move || {
                    let pinned = cpus::pin(&[cpu]);
                    if *all_started.wait() {
                        pinned.and(work(tool, share, gate))
                    } else {
                        Err(Error::new("not started"))
                    }
                })
            };
            let threads: std::io::Result<Vec<_>> = tools
                .into_iter()
                .zip(&self.shares)
                .zip(self.cpus.iter().cycle())
                .map(spawn)
                .collect();
            all_started.get_or_init(|| threads.is_ok());
            let join = |thread: thread::ScopedJoinHandle<_>| {
                thread
                    .join()
                    .unwrap_or_else(|_| Err(Error::new("a thread crashed")))
            };
            threads
                .tried("start the threads")?
                .into_iter()
                .map(join)
                .collect::<Result<Vec<_>>>()
        })?;
        Ok(std::array::from_fn(|phase| {
            let whole = spans
                .iter()
                .map(|spans| spans[phase])
                .reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
            whole.map_or(0, |(start, end)| end.since(start))
        }))
    }
}

struct Gate {
    barrier: Barrier,
    awake: AtomicUsize,
    threads: usize,
}

impl Gate {
    /// Runs `phase` once every thread is here. A barrier wakes its sleepers one by one, so they then spin
    /// until all are awake.
    fn phase<T>(&self, phase: impl FnOnce() -> T) -> (T, Span) {
        self.barrier.wait();
        let all = (self.awake.fetch_add(1, Ordering::AcqRel) + 1).next_multiple_of(self.threads);
        while self.awake.load(Ordering::Acquire) < all {
            thread::yield_now();
        }
        let start = timed::now();
        let result = phase();
        (result, (start, timed::now()))
    }
}
