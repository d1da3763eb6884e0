//! Registration together with the faults that on-demand paging puts off.
//!
//! The region under test receives. As the sender, untouched memory would only be read, and the
//! kernel would serve that from its one shared page of zeros.

use super::bench::prove_fresh;
use super::transfer::{self, Loopback};
use super::{Bench, Case, timed};
use crate::device::Link;
use crate::error::Result;
use crate::memory::Mapping;
use crate::mode::Mode;
use crate::results::Sheet;

pub fn ops(mode: Mode) -> Vec<&'static str> {
    let mut ops = vec!["reg", "prefetch", "first", "warm", "dereg", "total"];
    ops.retain(|&op| op != "prefetch" || mode == Mode::OdpPrefetch);
    ops
}

pub fn measure(
    bench: &Bench,
    case: &Case,
    link: &Link,
    touched: bool,
    sheet: &mut Sheet,
) -> Result<()> {
    let device = bench.device(case.mode)?;
    device.info.check_traffic(case.mode)?;
    let loopback = Loopback::new(device, link)?;
    transfer::with_counterpart(device, case.size, |source| {
        let buffer = if touched {
            bench.buffer(case, sheet)?
        } else {
            Mapping::untouched(case.mode.backing(), case.span())?
        };
        let target = bench.target(device, case, &buffer)?;
        let data = buffer.extent(case.offset, case.size);
        for index in bench.settings.pace.iterations() {
            let (region, reg) = timed::register_only(&target, 0)?;
            let prefetch = timed::prefetch(&region, &target)?;
            let deliver = |seed| {
                source.1.fill(seed);
                let ns = loopback.transfer(source, (&region, data))?;
                transfer::check(data, seed).map(|()| ns)
            };
            let (first, warm) = (deliver(2 * index)?, deliver(2 * index + 1)?);
            let dereg = timed::deregister(region)?;
            if !touched {
                prove_fresh(&buffer, case, index, sheet)?;
                buffer.renew()?;
            }
            sheet.add_with_total([
                ("reg", reg),
                ("prefetch", prefetch),
                ("first", first),
                ("warm", warm),
                ("dereg", dereg),
            ]);
        }
        Ok(())
    })
}
