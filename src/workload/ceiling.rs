//! The largest region and the largest total that can be registered, and what sets each.
//!
//! The case's size is the most to try. The cell's size is what was reached, and its note the limit.

use super::{Bench, Case, timed};
use crate::device::{Device, Region};
use crate::error::{Error, Result};
use crate::host::limits::Room;
use crate::memory::{Backing, Mapping, page_size};
use crate::results::Sheet;
use crate::signals;
use crate::units::{self, MIB};

const GUARD: &str = "mrbench's memory guard";
/// Memory is touched this far ahead, so that small chunks do not each pay for a proof.
const STEP: u64 = 64 * MIB;

/// The most that a search may touch: three quarters of what is available.
pub fn guard() -> u64 {
    Room::now().largest() / 4 * 3 / MIB * MIB
}

/// Why a registration did not happen.
enum Stop {
    /// The limit's name, and the error to give if nothing at all could be registered.
    Limit(String, Error),
    Fault(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Fault(error)
    }
}

struct Search<'a> {
    bench: &'a Bench,
    case: &'a Case,
    device: &'a Device,
    buffer: &'a Mapping,
    touched: u64,
    /// Available memory must not fall below this, whoever is taking it.
    floor: u64,
}

/// `chunk` is the size of the regions that make up a total. Without it, one region is grown.
pub fn measure(
    bench: &Bench,
    case: &Case,
    chunk: Option<u64>,
    asked: bool,
    sheet: &mut Sheet,
) -> Result<()> {
    let device = bench.device(case.mode)?.lane();
    let backing = case.mode.backing();
    let memory = backing
        .pool_capacity()?
        .map_or((guard(), GUARD), |free| (free, "the hugetlb pool"));
    let (most, bound) = memory.min((case.size, if asked { "the size asked for" } else { GUARD }));
    let buffer = Mapping::untouched(backing, most.max(1))?;
    let mut search = Search {
        bench,
        case,
        device: &device,
        buffer: &buffer,
        touched: 0,
        floor: guard() / 6,
    };
    let (found, stop) = match chunk {
        Some(chunk) => search.total(most, chunk),
        None => search.single(most),
    };
    let limit = match stop {
        Some(Stop::Fault(error)) => return Err(error),
        Some(Stop::Limit(_, error)) if found.bytes == 0 => return Err(error),
        Some(Stop::Limit(limit, _)) => limit,
        None => format!("{bound}, {}", units::rough_size(most)),
    };
    sheet.note(format!("limit: {limit}"));
    sheet.huge_percent = buffer
        .prove_first(search.touched)
        .ok()
        .filter(|_| search.touched > 0);
    let series = &mut sheet.series[0];
    (series.cell.size, series.cell.held) = (found.bytes, found.regions);
    series.repeated.add(found.ns);
    Ok(())
}

#[derive(Default)]
struct Found {
    bytes: u64,
    regions: u64,
    /// The time to register all of it.
    ns: u64,
}

impl<'a> Search<'a> {
    /// Doubles until something stops it, then bisects to the page.
    fn single(&mut self, most: u64) -> (Found, Option<Stop>) {
        let (mut best, mut stop, mut refused) = (Found::default(), None, None);
        loop {
            let size = match refused {
                None => (2 * best.bytes).max(page_size()).min(most),
                Some(refused) => best.bytes.midpoint(refused) / page_size() * page_size(),
            };
            if size <= best.bytes {
                return (best, stop);
            }
            match self
                .register(0, size, 0)
                .and_then(|(region, ns)| Ok(timed::deregister(region).map(|_| ns)?))
            {
                Ok(ns) => {
                    best = Found {
                        bytes: size,
                        regions: 1,
                        ns,
                    }
                }
                Err(fault @ Stop::Fault(_)) => return (best, Some(fault)),
                Err(limit) => (stop, refused) = (Some(limit), Some(size)),
            }
        }
    }

    /// Adds regions until something stops it, then fills what is left with ever smaller ones.
    fn total(&mut self, most: u64, mut chunk: u64) -> (Found, Option<Stop>) {
        let (mut found, mut regions) = (Found::default(), Vec::new());
        while found.bytes < most {
            let size = chunk.min(most - found.bytes);
            match self.register(found.bytes, size, found.regions) {
                Ok((region, ns)) => {
                    regions.push(region);
                    found = Found {
                        bytes: found.bytes + size,
                        regions: found.regions + 1,
                        ns: found.ns + ns,
                    };
                }
                Err(Stop::Limit(..)) if size > page_size() => {
                    chunk = (size / 2).next_multiple_of(page_size())
                }
                Err(stop) => return (found, Some(stop)),
            }
        }
        (found, None)
    }

    fn register(&mut self, start: u64, size: u64, held: u64) -> Result<(Region<'a>, u64), Stop> {
        signals::check()?;
        self.make_room(start + size, held)?;
        let target = self.device.prepare(
            self.buffer.extent(start, size),
            self.case.mode,
            &self.bench.settings.access,
        );
        let target = target.map_err(|error| Stop::Limit(error.lines[0].clone(), error))?;
        let (result, ns) = timed::time(|| target.register());
        let region = result.map_err(|cause| {
            let refusal = target.refusal(cause, held);
            Stop::Limit(refusal.limit_name(), refusal.error())
        })?;
        let prefetch = timed::prefetch(&region, &target)?;
        Ok((region, ns + prefetch))
    }

    /// Touches the buffer up to `end`, if the host can spare that.
    fn make_room(&mut self, end: u64, held: u64) -> Result<(), Stop> {
        let backing = self.case.mode.backing();
        let wanted = end
            .next_multiple_of(STEP.max(backing.page()))
            .min(self.buffer.whole().length());
        let more = wanted.saturating_sub(self.touched);
        let limit = |name: &str| {
            let name = name.to_owned();
            move |error| {
                if signals::interrupted() {
                    Stop::Fault(error)
                } else {
                    Stop::Limit(name, error)
                }
            }
        };
        // The kernel's own records of many small regions take memory too.
        if more > 0 || held.is_multiple_of(1024) {
            Room::now()
                .check(
                    self.floor
                        + if self.buffer.pool_page().is_some() {
                            0
                        } else {
                            more
                        },
                )
                .map_err(limit(GUARD))?;
        }
        if more > 0 {
            self.buffer
                .populate(self.buffer.extent(self.touched, more))
                .map_err(limit(GUARD))?;
            self.buffer
                .prove_first(wanted)
                .map_err(limit(if backing == Backing::Base {
                    "base pages"
                } else {
                    "the supply of huge pages"
                }))?;
            self.touched = wanted;
        }
        Ok(())
    }
}
