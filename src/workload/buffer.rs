//! A case's memory: its mapping, where the data lies in it, and what is to be registered.

use super::bench::Bench;
use super::case::Case;
use super::counted;
use crate::device::Region;
use crate::device::verbs::{ReceiveBuffer, Segment};
use crate::memory::{Extent, Mapping, Memory, frames, pattern, placement};
use crate::model::{Clock, Error, Layout, Measurement, Mode, Result, State};
use crate::sys::host;
use crate::sys::pages::page_size;

pub struct Buffer {
    pub mapping: Mapping,
    /// The range of the case's size that starts at its offset.
    pub data: Extent,
    /// The range to register. It starts at the page boundary below the data, or at the data with `--unaligned`.
    pub to_register: Extent,
    mode: Mode,
    /// The state in which the buffer was made, and to which [`Self::restore`] returns it.
    state: State,
}

/// Resident pages that one case has left for the next.
pub struct Leftover(Buffer);

impl Leftover {
    fn cut_to(self, mode: &Mode, length: u64) -> Option<Mapping> {
        let mut mapping = self.0.mapping;
        let fits = self.0.mode.memory == mode.memory && length <= mapping.extent().length;
        (fits && mapping.truncate(length).is_ok()).then_some(mapping)
    }
}

/// Resident pages in the fixed layout. Emulated times are not for comparing, so they go without, which is much faster.
fn laid_out(memory: Memory, length: u64) -> Result<Mapping> {
    match host::clock() {
        Clock::Emulated => Mapping::touched(memory, length),
        _ => counted::touched(memory, length),
    }
}

impl Buffer {
    /// Makes a buffer in the state that `--state` asks for. Call [`Self::restore`] after each use.
    pub fn in_state(bench: &Bench, case: &Case, out: &mut Measurement) -> Result<Self> {
        let state = bench.settings.state;
        bench.settings.memory(&case.mode)?.check_state(state)?;
        match state {
            State::Touched => {
                case.remark_on_idle_prefetch(out);
                Self::touched(bench, case, out)
            }
            State::Cold => Self::untouched(bench, case),
            State::Attached => {
                let mut buffer = Self::touched(bench, case, out)?;
                buffer.mapping.reattach()?;
                if !case.mode.registration.is_on_demand() {
                    out.remark("the pages are not mapped yet, so pinning takes its slow path");
                }
                Ok(Self { state, ..buffer })
            }
        }
    }

    /// Makes a resident buffer, checks its backing, and records that in `out`.
    pub fn touched(bench: &Bench, case: &Case, out: &mut Measurement) -> Result<Self> {
        let mut buffer = Self::of_case(bench, case, State::Touched, |memory, length| {
            let leftover = bench.leftover.take();
            match leftover.and_then(|leftover| leftover.cut_to(&case.mode, length)) {
                Some(mapping) => Ok(mapping),
                None if case.workload.declaration().predicts => Mapping::touched(memory, length),
                None => laid_out(memory, length),
            }
        })?;
        let huge_percent = buffer.mapping.take_proof()?;
        buffer.describe(huge_percent, out);
        out.layout = out.layout.max(buffer.mapping.layout());
        if out.layout == Some(Layout::Natural) {
            out.remark("the fixed layout needs free transparent huge pages, so these pages lie as they came, and their cost may change with a reboot");
        }
        if let Some(state) = counted::merging_state(&buffer.mapping) {
            out.note(state);
        }
        Ok(buffer)
    }

    /// Keeps the buffer for the next case, if the case shares buffers.
    pub fn hand_on(self, bench: &Bench, case: &Case) {
        if case.shares_buffer(&bench.settings) {
            bench.leftover.set(Some(Leftover(self)));
        }
    }

    pub fn untouched(bench: &Bench, case: &Case) -> Result<Self> {
        Self::of_case(bench, case, State::Cold, Mapping::untouched)
    }

    /// Makes a resident buffer of plain memory, for something other than the measured region.
    pub fn scratch(size: u64) -> Result<Self> {
        let mapping = laid_out(Memory::reference(), size)?;
        let data = mapping.extent().part(0, size);
        Ok(Self {
            mapping,
            data,
            to_register: data,
            mode: Mode::REFERENCE,
            state: State::Touched,
        })
    }

    fn of_case(
        bench: &Bench,
        case: &Case,
        state: State,
        map: impl Fn(Memory, u64) -> Result<Mapping>,
    ) -> Result<Self> {
        let memory = bench.settings.memory(&case.mode)?;
        if case.workload.declaration().moves_data {
            memory.require_host()?;
        }
        if state != State::Touched && memory.places_its_pages() {
            return Err(Error::unsupported(format!(
                "{} memory must be touched by mrbench, outside of what is timed",
                memory.name()
            ))
            .hint("leave out --cold and --state"));
        }
        let mapping = map(memory, case.span())?;
        let data = mapping.extent().part(case.offset, case.size);
        let to_register = if bench.settings.unaligned {
            data
        } else {
            let length = case.region_bytes();
            mapping.extent().part(case.span() - length, length)
        };
        Ok(Self {
            mapping,
            data,
            to_register,
            mode: case.mode.clone(),
            state,
        })
    }

    /// Call this after each registration of the buffer. It checks the pages that the registration faulted in, and
    /// returns the buffer to its first state.
    pub fn restore(&mut self, iteration: u64, out: &mut Measurement) -> Result<()> {
        if self.state == State::Touched {
            return Ok(());
        }
        self.prove_registered(iteration, out)?;
        match self.state {
            State::Attached => self.mapping.reattach(),
            _ => self.mapping.renew(),
        }
    }

    /// Like [`Self::prove_fresh`], for a registration that may not have faulted the pages in, as with ODP.
    pub fn prove_registered(&mut self, iteration: u64, out: &mut Measurement) -> Result<()> {
        if self.mode.registration.defers_faults() && self.is_huge() {
            // This checks the pages that the first access would get.
            self.mapping.populate(self.used_pages())?;
        }
        self.prove_fresh(iteration, out)
    }

    /// Checks the backing of a buffer that is only partly resident, without faulting the rest in.
    pub fn prove_with_gaps(&mut self) -> Result<()> {
        if self.state != State::Touched && self.is_huge() {
            self.mapping.populate(self.used_pages())?;
            self.mapping.prove_first(self.used_pages().length)?;
        }
        Ok(())
    }

    /// The mapping without the whole pages that the offset skips. Those are resident only in a touched buffer.
    fn used_pages(&self) -> Extent {
        let all = self.mapping.extent();
        let offset = self.data.address - all.address;
        let skipped = offset - offset % self.mapping.page_size();
        all.part(skipped, all.length - skipped)
    }

    fn is_huge(&self) -> bool {
        self.mapping.page_size() > page_size()
    }

    /// Checks the backing of pages that are resident, and puts it in `out`.
    pub fn prove(&self, out: &mut Measurement) -> Result<()> {
        self.mapping
            .prove_first(self.used_pages().length)
            .map(|huge_percent| self.describe(huge_percent, out))
    }

    fn describe(&self, huge_percent: f64, out: &mut Measurement) {
        if self.mapping.is_on_host() {
            out.huge_percent = Some(huge_percent);
            out.segments = out
                .segments
                .or_else(|| Some(frames::segments(&frames::of(self.to_register)?)));
            out.page_nodes.extend(placement::nodes_of(0, self.data));
        }
        if let Some(remark) = self.mapping.remark() {
            out.remark(remark);
        }
    }

    /// Like [`Self::prove`], for pages that are mapped afresh in each iteration.
    pub fn prove_fresh(&self, iteration: u64, out: &mut Measurement) -> Result<()> {
        if iteration == 0 || self.is_huge() {
            self.prove(out)
        } else {
            Ok(())
        }
    }

    /// The data, to be sent through `region`.
    pub fn segment<'a>(&'a self, region: &'a Region) -> Result<Segment<'a>> {
        Segment::new(region, self.bytes())
    }

    /// The data's range, as a receive buffer in `region`.
    pub fn receive_buffer<'a>(&'a mut self, region: &'a Region) -> Result<ReceiveBuffer<'a>> {
        ReceiveBuffer::new(region, self.bytes_mut())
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
}
