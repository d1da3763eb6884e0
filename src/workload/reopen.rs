//! A program's start and end: open the device, make a domain, register once, and undo it all.
//!
//! The device is closed between iterations, so it can be removed and added meanwhile.

use super::transfer::{self, Loopback};
use super::{Bench, Case, timed};
use crate::device::{self, Device, Found, Info, Link};
use crate::error::{Context, Error, Result};
use crate::memory::Mapping;
use crate::mode::Mode;
use crate::results::Sheet;
use crate::signals;
use std::time::{Duration, Instant};

pub fn ops(device: &Info) -> Vec<&'static str> {
    let mut ops = vec![
        "open",
        "alloc-pd",
        "reg",
        "dereg",
        "dealloc-pd",
        "close",
        "total",
    ];
    ops.retain(|op| device.is_verbs() || !op.ends_with("-pd"));
    ops
}

pub fn measure(
    bench: &Bench,
    case: &Case,
    link: &Link,
    pause: Duration,
    sheet: &mut Sheet,
) -> Result<()> {
    let name = &bench.name;
    // The kernel gives a device that is added again a new index.
    let mut index = patiently(link.timeout, || present(name))?;
    let device = Device::open(name)?;
    device.check_mode(case.mode)?;
    let info = device.info.clone();
    let buffer = bench.buffer(case, sheet)?;
    let carried = match device
        .info
        .check_traffic(Mode::Plain)
        .and_then(|()| Loopback::new(&device, link).map(drop))
    {
        Ok(()) => carry(&device, link).map(|()| true)?,
        Err(why) => {
            sheet.note(format!("no transfer was checked: {}", why.lines[0]));
            false
        }
    };
    drop(device);

    for _ in bench.settings.pace.iterations() {
        loop {
            let now = patiently(link.timeout, || present(name))?;
            if now != index {
                if carried {
                    patiently(link.timeout, || carry(&Device::open(name)?, link))?;
                }
                sheet.note(if carried {
                    "the device was re-registered, and carried a checked transfer again"
                } else {
                    "the device was re-registered"
                });
                index = now;
            }
            match cycle(bench, case, &info, &buffer) {
                Ok(times) => break sheet.add_with_total(times),
                // A failure is forgiven only if the device turns out to have been going away.
                Err(error) => patiently(Duration::from_secs(1), || {
                    if present(name) == Ok(index) {
                        Err(error.clone())
                    } else {
                        Ok(())
                    }
                })?,
            }
        }
        signals::sleep(pause);
    }
    Ok(())
}

fn present(name: &str) -> Result<i32> {
    if name == device::IO_URING {
        return Ok(0);
    }
    device::verbs_index(name).ok_or_else(|| {
        Error::new(format!("{name} has gone and not come back")).hint("--timeout waits longer")
    })
}

/// Tries until `attempt` works, or gives its last error once `limit` has passed.
fn patiently<T>(limit: Duration, attempt: impl Fn() -> Result<T>) -> Result<T> {
    let started = Instant::now();
    loop {
        match attempt() {
            Err(_) if started.elapsed() < limit && !signals::interrupted() => {
                signals::sleep(Duration::from_millis(50))
            }
            done => return done,
        }
    }
}

/// One checked transfer, which is not timed.
fn carry(device: &Device, link: &Link) -> Result<()> {
    let loopback = Loopback::new(device, link)?;
    transfer::with_counterpart(device, 4096, |from| {
        transfer::with_counterpart(device, 4096, |to| {
            from.1.fill(0);
            loopback
                .transfer(from, to)
                .and_then(|_| transfer::check(to.1, 0))
        })
    })
}

fn cycle(
    bench: &Bench,
    case: &Case,
    info: &Info,
    buffer: &Mapping,
) -> Result<[(&'static str, u64); 6]> {
    let register = |device: &Device| timed::pair(&bench.target(device, case, buffer)?, 0);
    if !info.is_verbs() {
        let (device, open) = timed::time(|| Device::open(&info.name));
        let device = device?;
        let [reg, dereg] = register(&device)?;
        return Ok([
            ("open", open),
            ("alloc-pd", 0),
            reg,
            dereg,
            ("dealloc-pd", 0),
            ("close", timed::time(|| drop(device)).1),
        ]);
    }
    let found = Found::by_name(&info.name)?;
    let (context, open) = timed::time(|| found.open());
    let context = context.tried("open the device")?;
    let (domain, alloc) = timed::time(|| context.alloc_pd());
    let (times, domain) = Device::lend(
        domain.tried("allocate a protection domain")?,
        info,
        register,
    );
    let [reg, dereg] = times?;
    let (context, dealloc) = timed::time(|| domain.dealloc());
    let context = context.tried("free the protection domain")?;
    let close = timed::step("close the device", || context.close())?;
    Ok([
        ("open", open),
        ("alloc-pd", alloc),
        reg,
        dereg,
        ("dealloc-pd", dealloc),
        ("close", close),
    ])
}
