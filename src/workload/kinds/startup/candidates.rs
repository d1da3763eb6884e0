//! Which recipes are tried, and on how large a sample.

use super::Question;
use super::recipe::Recipe;
use crate::device;
use crate::memory::{self, Headroom, Mapping, Memory, Options, Reach};
use crate::model::units::{GIB, MIB, rough_size};
use crate::model::{Mode, Registration, Result};
use crate::sys::pages::{self, page_size};
use crate::sys::process::Memlock;
use crate::sys::{limits, stopwatch};
use crate::workload::shares::check_chunk;
use crate::workload::{Case, Faults};
use itertools::{Itertools, iproduct};
use std::sync::Arc;

const SMALLEST_SAMPLE: u64 = 4 * MIB;
const PILOT: u64 = 32 * MIB;

pub struct Candidates<'a> {
    pub question: &'a Question,
    pub options: &'a Options,
    pub attaches: bool,
    /// The numbers of threads to try, in rising order. There is at least one.
    pub threads: Vec<u64>,
    pub chunks: Vec<u64>,
    /// The devices that the user named. The buffer is to be registered on all of them.
    pub devices: &'a [String],
}

/// A recipe, before it is fitted to a sample.
#[derive(Clone, PartialEq)]
struct Choice {
    mode: Mode,
    faults: Faults,
    threads: u64,
    /// None for one region to a thread.
    chunk: Option<u64>,
}

/// The largest sample up to `most` that is a power of two, that the host can spare, and that this process may pin.
pub fn bounded_sample(most: u64) -> u64 {
    limits::raise_memlock();
    let may_pin = limits::memlock().unwrap_or(u64::MAX);
    let most = most.min(may_pin / 2).min(Headroom::now().largest() / 2);
    1 << most.clamp(SMALLEST_SAMPLE, GIB).ilog2()
}

impl Candidates<'_> {
    /// Estimates a round's seconds for each byte of the sample, by faulting in and freeing a little memory. It allows
    /// for two tries of each recipe, and for filling memory before it is attached.
    pub fn cost_per_byte(&self) -> Result<f64> {
        let (pilot, ns) =
            stopwatch::time(|| Mapping::touched(Memory::reference(), PILOT).map(drop));
        let each = if self.attaches { 3.0 } else { 2.0 } * ns as f64 * 1e-9 / PILOT as f64;
        pilot.map(|()| each * self.choices().len() as f64)
    }

    pub fn cases(&self, sample: u64) -> Result<Vec<Case>> {
        for &chunk in &self.chunks {
            check_chunk(sample, chunk.max(page_size()))?;
        }
        let mut cases = Vec::new();
        for choice in self.choices() {
            cases.extend(self.fit(&choice, sample)?);
        }
        let key = |case: &Case| {
            (
                case.workload.declaration().name,
                case.mode.clone(),
                case.size,
                case.threads,
                case.held,
            )
        };
        Ok(cases.into_iter().unique_by(key).collect())
    }

    fn present(&self) -> impl Iterator<Item = Choice> {
        self.question.modes.iter().map(|mode| Choice {
            mode: mode.clone(),
            faults: self.question.faults,
            threads: 1,
            chunk: None,
        })
    }

    /// The recipes to try. The user's present recipe comes first.
    fn choices(&self) -> Vec<Choice> {
        let most = self.threads[self.threads.len() - 1];
        let mut choices = self.present().collect_vec();
        for source in memory::ALL {
            let is_present = self
                .question
                .modes
                .iter()
                .any(|mode| mode.memory == source.name());
            let can_serve = source.reach() == Reach::Shared
                || (source.reach() == Reach::Private && !self.attaches)
                || (is_present && source.can_be_attached());
            if !can_serve || !(is_present || source.is_alternative(self.options)) {
                continue;
            }
            let choice = |registration, faults, threads, chunk| Choice {
                mode: Mode {
                    registration,
                    ..Mode::pinned(source.name())
                },
                faults,
                threads,
                chunk,
            };
            let pinned = Registration::Pinned;
            if source.backings(self.options).is_err() {
                // Keep one recipe for this memory, so that a row says why it is not available.
                choices.push(choice(pinned, Faults::Touch, 1, None));
                continue;
            }
            let ways = [Faults::Touch, Faults::Populate, Faults::Registration];
            choices.extend(
                iproduct!(ways, &self.threads)
                    .map(|(faults, &threads)| choice(pinned, faults, threads, None)),
            );
            choices.extend(
                self.chunks
                    .iter()
                    .map(|&chunk| choice(pinned, Faults::Populate, most, Some(chunk))),
            );
            if is_present {
                choices.extend([
                    choice(Registration::Odp, Faults::Registration, 1, None),
                    choice(Registration::Odp, Faults::Populate, most, None),
                    choice(Registration::OdpPrefetch, Faults::Registration, most, None),
                ]);
            }
        }
        choices
    }

    /// How many times the buffer counts against memlock.
    fn pinnings(&self) -> u64 {
        let is_charged = |name: &&String| {
            let mut backends = device::ALL.iter();
            backends
                .any(|backend| backend.answers_to(name) && backend.memlock_charge(1, 1).is_some())
        };
        self.devices
            .iter()
            .unique()
            .filter(is_charged)
            .count()
            .max(1) as u64
    }

    /// Explains why the full size would not get transparent huge pages, even though the sample may.
    fn lack_of_blocks(&self, memory: Memory) -> Option<String> {
        let is_transparent = memory.is_huge() && memory.supply().ok()?.is_none() && !self.attaches;
        let free = pages::free_in_huge_blocks()
            .filter(|&free| is_transparent && free < self.question.full_size)?;
        Some(format!(
            "only {} is free in blocks of {}, so the rest must be compacted first, or gets base pages",
            rough_size(free),
            rough_size(pages::thp_size())
        ))
    }

    /// Makes the case for a recipe. The sample is rounded to whole chunks, each of whole pages. Returns `None` if it is too small for that.
    fn fit(&self, choice: &Choice, mut sample: u64) -> Result<Option<Case>> {
        let memory = Memory::of(&choice.mode, self.options)?;
        let page = memory.real_page_size().unwrap_or(page_size());
        if let Ok(Some(supply)) = memory.supply() {
            sample = sample.min(supply.free_bytes.max(SMALLEST_SAMPLE));
        }
        let sample = sample.max(page);
        let chunk = choice.chunk.unwrap_or(sample / choice.threads) / page * page;
        let Some(regions) = sample
            .checked_div(chunk)
            .filter(|&regions| regions >= choice.threads)
        else {
            return Ok(None);
        };
        let regions = regions - regions % choice.threads;
        let recipe = Recipe {
            faults: choice.faults,
            full_size: self.question.full_size,
            is_present: self.present().contains(choice),
            lack_of_room: memory
                .check_room(self.question.full_size)
                .err()
                .map(|error| error.one_line())
                .or_else(|| self.lack_of_blocks(memory)),
            memlock: limits::inherited_memlock().filter(Memlock::applies),
            pinnings: self.pinnings(),
        };
        Ok(Some(Case {
            workload: Arc::new(recipe),
            mode: choice.mode.clone(),
            size: chunk * regions,
            offset: 0,
            threads: choice.threads,
            held: regions,
        }))
    }
}
