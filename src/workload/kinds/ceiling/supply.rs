//! The memory that a search registers: touched and proven as it is needed, while the host can spare it.

use super::search::Stop;
use crate::memory::{Extent, Headroom, Mapping, Memory, placement};
use crate::model::units::MIB;
use crate::model::{Error, Measurement, Result};
use crate::sys::signals;

pub const GUARD: &str = "mrbench's memory guard";
/// Memory is touched in steps of this size, so that its backing is not checked again for each small chunk.
const STEP: u64 = 64 * MIB;

pub struct Supply {
    mapping: Mapping,
    is_huge: bool,
    touched: u64,
    /// The most to touch before it is needed. It shrinks as memory runs out.
    most_ahead: u64,
    /// The search stops if the host's available memory falls below this, even through other processes.
    floor: u64,
}

impl Supply {
    pub fn new(memory: Memory, most: u64, floor: u64) -> Result<Self> {
        Ok(Self {
            mapping: Mapping::untouched(memory, most)?,
            is_huge: memory.is_huge(),
            touched: 0,
            most_ahead: u64::MAX,
            floor,
        })
    }

    /// Returns a range that is resident, and whose backing has been checked. `held` is the number of regions so far.
    pub fn part(&mut self, start: u64, size: u64, held: u64) -> Result<Extent, Stop> {
        // The kernel's own records of many small regions take memory too.
        if held.is_multiple_of(1024) {
            self.leave_room(0)?;
        }
        let needed = self.rounded(start + size);
        while self.touched < needed {
            // Each check of the backing walks the page tables of all touched memory. Growing by half each time keeps the total linear.
            let ahead = (self.touched / 2).min(self.most_ahead);
            let end = self.rounded(self.touched + ahead).max(needed);
            match self.touch_up_to(end) {
                Err(Stop::Limit { .. }) if end > needed => self.most_ahead = ahead / 2,
                other => other?,
            }
        }
        Ok(self.mapping.extent().part(start, size))
    }

    pub fn describe(&self, out: &mut Measurement) {
        if self.touched > 0 {
            out.huge_percent = self.mapping.prove_first(self.touched).ok();
            out.page_nodes = placement::nodes_of(0, self.mapping.extent().part(0, self.touched));
        }
    }

    fn rounded(&self, end: u64) -> u64 {
        end.next_multiple_of(STEP.max(self.mapping.page_size()))
            .min(self.mapping.extent().length)
    }

    fn leave_room(&self, more: u64) -> Result<(), Stop> {
        let from_host = if self.mapping.is_from_pool() { 0 } else { more };
        Headroom::now()
            .check(self.floor + from_host)
            .map_err(|error| limit(GUARD, error))
    }

    /// Makes the buffer resident up to `end`. If that fails, the new pages are freed again.
    fn touch_up_to(&mut self, end: u64) -> Result<(), Stop> {
        let more = self.mapping.extent().part(self.touched, end - self.touched);
        self.leave_room(more.length)?;
        let pages = if self.is_huge {
            "the supply of huge pages"
        } else {
            "base pages"
        };
        let filled = self
            .mapping
            .populate(more)
            .map_err(|error| limit(GUARD, error));
        let proven = filled.and_then(|()| {
            self.mapping
                .prove_first(end)
                .map_err(|error| limit(pages, error))
        });
        match proven {
            Ok(_) => self.touched = end,
            // Old kernels cannot discard hugetlb pages. Leaving those does not affect the check of the backing.
            Err(_) => drop(self.mapping.free_part(more)),
        }
        proven.map(drop)
    }
}

/// Turns an error into the limit `name`, unless the error is an interruption.
fn limit(name: &str, error: Error) -> Stop {
    if signals::checkpoint().is_err() {
        Stop::Fault(error)
    } else {
        Stop::Limit {
            name: name.into(),
            error,
        }
    }
}
