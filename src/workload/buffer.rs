//! A case's memory: its mapping, where the data lies in it, and what is to be registered.

use super::bench::Bench;
use super::case::Case;
use super::counted;
use crate::memory::{self, Extent, Mapping, Source, pattern, placement};
use crate::model::{Measurement, Mode, Result};

pub struct Buffer {
    pub mapping: Mapping,
    /// The case's size, from its offset.
    pub data: Extent,
    /// From the page's boundary to the end of the data or, if unaligned, the data alone.
    pub to_register: Extent,
    source: &'static dyn Source,
}

/// Resident pages that one case has left for the next.
pub struct Leftover {
    mapping: Mapping,
    source: &'static dyn Source,
}

impl Leftover {
    fn cut_to(mut self, source: &dyn Source, length: u64) -> Option<Mapping> {
        let fits = self.source.name() == source.name() && length <= self.mapping.extent().length;
        (fits && self.mapping.truncate(length).is_ok()).then_some(self.mapping)
    }
}

impl Buffer {
    /// Resident, with the proof of its backing put in `out`.
    pub fn touched(bench: &Bench, case: &Case, out: &mut Measurement) -> Result<Self> {
        let mut buffer = Self::of_case(bench, case, |source, length| {
            let leftover = bench.leftover.take();
            match leftover.and_then(|leftover| leftover.cut_to(source, length)) {
                Some(mapping) => Ok(mapping),
                None => counted::touched(source, length),
            }
        })?;
        let huge_percent = buffer.mapping.take_proof()?;
        buffer.describe(huge_percent, out);
        if let Some(state) = counted::layout_state(&buffer.mapping) {
            out.note(state);
        }
        Ok(buffer)
    }

    /// Keeps the pages for the next case, if this one shares them.
    pub fn hand_on(self, bench: &Bench, case: &Case) {
        if case.shares_buffer(&bench.settings) {
            let Self {
                mapping, source, ..
            } = self;
            bench.leftover.set(Some(Leftover { mapping, source }));
        }
    }

    pub fn untouched(bench: &Bench, case: &Case) -> Result<Self> {
        Self::of_case(bench, case, Mapping::untouched)
    }

    /// Resident reference memory, which is no case's subject.
    pub fn scratch(size: u64) -> Result<Self> {
        let source = memory::source_of(&Mode::REFERENCE)?;
        let mapping = counted::touched(source, size)?;
        let data = mapping.extent().part(0, size);
        Ok(Self {
            mapping,
            data,
            to_register: data,
            source,
        })
    }

    fn of_case(
        bench: &Bench,
        case: &Case,
        map: impl Fn(&dyn Source, u64) -> Result<Mapping>,
    ) -> Result<Self> {
        let source = memory::source_of(&case.mode)?;
        let mapping = map(source, case.span())?;
        let data = mapping.extent().part(case.offset, case.size);
        let to_register = if bench.settings.unaligned {
            data
        } else {
            mapping.extent().part(0, case.span())
        };
        Ok(Self {
            mapping,
            data,
            to_register,
            source,
        })
    }

    /// Checks the backing of pages that are resident, and puts it in `out`.
    pub fn prove(&self, out: &mut Measurement) -> Result<()> {
        self.mapping
            .prove()
            .map(|huge_percent| self.describe(huge_percent, out))
    }

    fn describe(&self, huge_percent: f64, out: &mut Measurement) {
        out.huge_percent = Some(huge_percent);
        out.page_nodes.extend(placement::nodes_of(self.data));
        if let Some(remark) = self.mapping.remark() {
            out.remark(remark);
        }
    }

    /// As `prove`, for pages that are mapped afresh in each iteration.
    pub fn prove_fresh(&self, iteration: u64, out: &mut Measurement) -> Result<()> {
        if iteration == 0 || self.source.is_huge() {
            self.prove(out)
        } else {
            Ok(())
        }
    }

    pub fn bytes(&self) -> &[u8] {
        self.mapping.bytes(self.data)
    }

    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.mapping.bytes_mut(self.data)
    }

    pub fn fill(&mut self, seed: u64) {
        pattern::fill(self.bytes_mut(), seed);
    }

    /// The offset of the first byte that `fill(seed)` would not have written.
    pub fn first_mismatch(&self, seed: u64) -> Option<usize> {
        pattern::first_mismatch(self.bytes(), seed)
    }
}
