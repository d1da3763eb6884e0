//! One more registration, while many regions stay registered.

use super::{Bench, Case, timed};
use crate::error::Result;
use crate::host::limits::Room;
use crate::memory::{Mapping, page_size};
use crate::results::Sheet;
use crate::{signals, units};

pub fn measure(bench: &Bench, case: &Case, each: u64, sheet: &mut Sheet) -> Result<()> {
    let device = bench.device(case.mode)?.lane();
    sheet.note(format!(
        "--held-size {}",
        units::size(each).replace(' ', "")
    ));
    // No two regions share a page.
    let stride = each.next_multiple_of(page_size());
    let pool = Mapping::touched(case.mode.backing(), stride * case.held.max(1))?;
    let mut regions = Vec::with_capacity(case.held as usize);
    for index in 0..case.held {
        if index % 4096 == 0 {
            // The kernel's own record of a region takes up to about a page.
            signals::check().and_then(|()| Room::now().check(4096 * page_size()))?;
        }
        let target = device.prepare(
            pool.extent(index * stride, each),
            case.mode,
            &bench.settings.access,
        )?;
        regions.push(
            timed::register(&target, index)
                .map_err(|error| error.after(format!("with {index} held")))?
                .0,
        );
    }
    let buffer = bench.buffer(case, sheet)?;
    let target = bench.target(&device, case, &buffer)?;
    for _ in bench.settings.pace.iterations() {
        sheet.add(timed::pair(&target, case.held)?);
    }
    regions
        .into_iter()
        .try_for_each(|region| timed::deregister(region).map(drop))
}
